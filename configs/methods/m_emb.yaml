# M-Emb: an embedding space per dimension.
model:
  class_path: mdc_lightning.modules.MultiEmbedding
