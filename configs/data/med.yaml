# Not public: supply root/labels.csv as docs/data.md describes.
data:
  class_path: mdc_lightning.data.MedDataModule
  init_args:
    root: data/med
