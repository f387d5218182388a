# What `mdc audit` fits on each fold: the heads of `fast`, without its trained network, and with no lean.
fallback: scratch
data: {text: terms}
stages:
  heads:
    model: {class_path: FrozenHeads}

images:
  data: {image_size: null, max_image_size: 224, max_megapixels: 400}

gpu:
  data: {max_megapixels: null}
