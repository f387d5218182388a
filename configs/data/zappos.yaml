# For non-commercial use. Put its two archives in root, or give --data.download true.
data:
  class_path: mdc_lightning.data.ZapposDataModule
  init_args:
    root: data/zappos
