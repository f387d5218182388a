"""The four metrics of multi-dimensional classification, as functions and as torchmetrics classes."""

from mdc_lightning.metrics.classes import HammingAccuracy, InstanceAccuracy, MeanMacroAUC, MeanMacroF1
from mdc_lightning.metrics.functional import (
    hamming_accuracy,
    instance_accuracy,
    mean_macro_auc,
    mean_macro_f1,
)
from mdc_lightning.metrics.summary import HEADLINE, JudgedCells, Predictions, summarise

__all__ = [
    "HEADLINE",
    "HammingAccuracy",
    "InstanceAccuracy",
    "JudgedCells",
    "MeanMacroAUC",
    "MeanMacroF1",
    "Predictions",
    "hamming_accuracy",
    "instance_accuracy",
    "mean_macro_auc",
    "mean_macro_f1",
    "summarise",
]
