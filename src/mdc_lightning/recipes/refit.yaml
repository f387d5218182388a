# The default with --init_from a model of the `fast` recipe, which supplies any encoder and the rows that it remembers.
images:
  data: {image_size: null}
stages:
  heads:
    model: {class_path: FrozenHeads, favour: balanced}
