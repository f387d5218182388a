"""From scores to answers: the bias toward rare classes, calibration, and review thresholds."""

from mdc_lightning.decisions.bias import Favour
from mdc_lightning.decisions.review import review_curve, review_threshold
from mdc_lightning.decisions.rule import DecisionRule

__all__ = ["DecisionRule", "Favour", "review_curve", "review_threshold"]
