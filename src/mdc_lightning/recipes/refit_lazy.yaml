# The default with --init_from a model of the `mcc` recipe on photos, which also supplies its costs and limits.
images:
  data: {image_size: null}
stages:
  heads:
    model: {class_path: LazyHeads, favour: balanced}
