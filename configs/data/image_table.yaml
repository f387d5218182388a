# Any table of photos and labels.
data:
  class_path: mdc_lightning.data.ImageTableDataModule
  init_args:
    table: data/labels.csv
