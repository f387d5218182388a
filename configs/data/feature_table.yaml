# Any table of features. Name its labels with --data.labels, unless the file does.
data:
  class_path: mdc_lightning.data.FeatureTableDataModule
  init_args:
    table: data/features.csv
