# M-Head: shared features, and a linear head per dimension.
model:
  class_path: mdc_lightning.modules.MultiHead
