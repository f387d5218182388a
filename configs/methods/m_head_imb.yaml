# M-Head_Imb. Set γ with --model.strength: one number, or a mapping by dimension.
model:
  class_path: mdc_lightning.modules.MultiHead
  init_args:
    imbalance: cdt
