# IMAM's first phase, or EMB-Distill. Give --model.teachers '[a/model.ckpt, b/model.ckpt]'.
model:
  class_path: mdc_lightning.modules.FusionStudent
  init_args:
    phase: embedding
