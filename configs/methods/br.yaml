# Binary relevance. For photos, give an M-Head checkpoint as --model.features_from.
model:
  class_path: mdc_lightning.modules.ClassicalBaseline
  init_args:
    method: br
