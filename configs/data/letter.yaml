# Drawn on the spot; nothing is downloaded.
data:
  class_path: mdc_lightning.data.LetterDataModule
