# IMAM's second phase. Give --model.teachers, and the first phase's checkpoint as --model.init_from.
model:
  class_path: mdc_lightning.modules.FusionStudent
  init_args:
    phase: classifier
    lr: 0.0125
schedule:
  epochs: 10
