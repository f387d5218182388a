# CLS-Distill: the second phase alone. Give --model.teachers.
model:
  class_path: mdc_lightning.modules.FusionStudent
  init_args:
    phase: classifier
