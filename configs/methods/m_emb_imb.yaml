# M-Emb_Imb. Set γ with --model.strength: one number, or a mapping by dimension.
model:
  class_path: mdc_lightning.modules.MultiEmbedding
  init_args:
    imbalance: cdt
