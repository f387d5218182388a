# What `mdc audit` fits on each fold: the heads of `fast`, with no lean, and a perceptron in place of its network.
fallback: scratch
data: {text: terms}
stages:
  heads:
    model: {class_path: FrozenHeads, perceptron: true}

images:
  data: {image_size: null, max_image_size: 224, max_megapixels: 400}

gpu:
  data: {max_megapixels: null}
