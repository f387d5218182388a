"""From scores to answers: the bias toward rare classes, calibration, and review curves."""

from mdc_lightning.decisions.bias import Favour
from mdc_lightning.decisions.review import review_curve
from mdc_lightning.decisions.rule import DecisionRule

__all__ = ["DecisionRule", "Favour", "review_curve"]
