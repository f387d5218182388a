"""The names that ``mdc_lightning.data`` offers. They load together, so that a config can name any by its class."""

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.batches import Batch
from mdc_lightning.data.feature_table import FeatureTableDataModule
from mdc_lightning.data.image_table import ImageDataModule, ImageTableDataModule
from mdc_lightning.data.letter import LetterDataModule
from mdc_lightning.data.private import CalligraphyDataModule, MedDataModule
from mdc_lightning.data.zappos import ZapposDataModule

__all__ = [
    "Batch",
    "CalligraphyDataModule",
    "FeatureTableDataModule",
    "ImageDataModule",
    "ImageTableDataModule",
    "LetterDataModule",
    "MedDataModule",
    "TableDataModule",
    "ZapposDataModule",
]
