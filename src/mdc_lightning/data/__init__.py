"""The DataModules, and the splits, batches and augmentation that they are made of."""

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.batches import Batch
from mdc_lightning.data.dataset import DatasetDataModule
from mdc_lightning.data.feature_table import FeatureTableDataModule
from mdc_lightning.data.image_table import ImageDataModule, ImageTableDataModule
from mdc_lightning.data.sets.letter import LetterDataModule
from mdc_lightning.data.sets.private import CalligraphyDataModule, MedDataModule
from mdc_lightning.data.sets.zappos import ZapposDataModule

__all__ = [
    "Batch",
    "CalligraphyDataModule",
    "DatasetDataModule",
    "FeatureTableDataModule",
    "ImageDataModule",
    "ImageTableDataModule",
    "LetterDataModule",
    "MedDataModule",
    "TableDataModule",
    "ZapposDataModule",
]
