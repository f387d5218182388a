# Not public: supply root/labels.csv as docs/data.md describes.
data:
  class_path: mdc_lightning.data.CalligraphyDataModule
  init_args:
    root: data/calligraphy
