"""Imbalance and distillation losses. Each is for one dimension and masks its missing labels."""

from mdc_lightning.losses.distillation import classifier_distillation, embedding_distillation
from mdc_lightning.losses.imbalance import Imbalance, ImbalanceLoss, masked_cross_entropy, prior_shift
from mdc_lightning.losses.neighbours import best_modality, modality_hinge

__all__ = [
    "Imbalance",
    "ImbalanceLoss",
    "best_modality",
    "classifier_distillation",
    "embedding_distillation",
    "masked_cross_entropy",
    "modality_hinge",
    "prior_shift",
]
