"""What the models of MCC share: limits on what is read, and answers that say what was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from mdc_lightning.decisions.spending import PredictAt, threshold_for_cost, threshold_for_score
from mdc_lightning.errors import check
from mdc_lightning.inference.backend import Scores
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions

CURVE_THRESHOLDS = (0.0, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)


@dataclass(frozen=True)
class Spending:
    """A model's own settings for how much it reads.

    Attributes:
        costs: Of each modality.
        budget: The most that may be spent.
        confidence: The probability above which reading stops, if the user has fixed it.
        share: Of the total cost, to spend on average, if the user has fixed it.
    """

    costs: Sequence[float]
    budget: float | None
    confidence: float | None
    share: float | None

    def __post_init__(self) -> None:
        check(self.share is None or 0 < self.share <= 1, f"spend is {self.share}; it must be over 0 and at most 1.")
        self.limits(None, None, threshold=1.0)

    def limits(self, budget: float | None, confidence: float | None, threshold: float) -> tuple[float, float]:
        """A request's budget and confidence; or else the model's own; or else no budget, and the fitted threshold."""
        budget = next(x for x in (budget, self.budget, math.inf) if x is not None)
        confidence = next(x for x in (confidence, self.confidence, threshold) if x is not None)
        cheapest = min(self.costs)
        check(budget >= cheapest, f"budget is {budget}; it must be at least the cheapest modality's cost, {cheapest}.")
        check(0 <= confidence <= 1, f"confidence is {confidence}; it must be from 0 to 1.")
        return budget, confidence

    def choose_threshold(
        self, predict_at: PredictAt, target: Tensor, labels: LabelSpace, standard_errors: float = 0.0
    ) -> float:
        """On some held-out rows, of which ``predict_at`` gives the predictions under a threshold."""
        if self.share is None:
            return threshold_for_score(predict_at, target, labels, standard_errors)
        return 1.0 if self.share == 1 else threshold_for_cost(predict_at, self.share * sum(self.costs))


def refuse_cost_columns(labels: LabelSpace) -> None:
    """A label column cannot have the name of one that :func:`with_costs` adds."""
    for name in {"cost", "modalities"} & set(labels.names):
        check(False, f"MCC's answers have their own column {name!r}. Rename the label column.")


def with_costs(scores: Scores, predictions: Predictions, modalities: Sequence[str]) -> Scores:
    """Add the columns ``modalities`` and ``cost`` to the scores of some predictions."""
    names, extras = np.array(modalities), predictions.cpu().extras
    read = np.array(["+".join(names[own]) for own in extras["read"].numpy()])
    return replace(scores, columns={"modalities": read, "cost": extras["paid_cost"].double().numpy().round(6)})
