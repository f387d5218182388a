"""The part of a model that is fitted on validation rows."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from mdc_lightning.decisions.bias import Favour, choose_strength
from mdc_lightning.decisions.calibration import calibrate
from mdc_lightning.decisions.review import POINTS, review_curve
from mdc_lightning.hierarchy import Family
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import JudgedCells, Predictions
from mdc_lightning.multi_valued import NO, YES


class DecisionRule(nn.Module):
    """Turns raw logits into answers and calibrated logits. Until fitted, it changes no logit.

    Args:
        labels: The model's.
        families: Dimensions that are answered together, with the best of the combinations that they allow.

    Attributes:
        strength: ``(dimensions,)``; the answer is ``argmax(logits - strength * log_prior)``.
        calibration: ``(dimensions, 2)``; see :func:`calibrate`.
        curves: ``(dimensions, POINTS, 3)``; see :func:`review_curve`. A column's values all have that of its cells.
    """

    log_prior: Tensor
    strength: Tensor
    calibration: Tensor
    curves: Tensor

    def __init__(self, labels: LabelSpace, families: Sequence[Family] = ()) -> None:
        super().__init__()
        self.labels, self.num_classes, self.families = labels, labels.num_classes, families
        # A class with no training row gets no lean toward it: nothing has been learned that could justify one.
        counts = [torch.tensor([n or max(row) for n in row]) for row in labels.counts]
        self.register_buffer("log_prior", torch.cat([(n / n.sum()).log() for n in counts]))
        self.register_buffer("strength", torch.zeros(len(counts)))
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0]] * len(counts)))
        self.register_buffer("curves", torch.zeros(len(counts), POINTS, 3))

    def reset(self) -> None:
        """Forget the fit."""
        for buffer in (self.strength, self.calibration, self.curves):
            buffer.zero_()
        self.calibration[:, 0] = 1

    def leaning(self, logits: Sequence[Tensor]) -> list[Tensor]:
        """The scores whose largest is the answer, at the calibrated scale."""
        priors = self.log_prior.split(self.num_classes)
        return [self.calibration[j, 0] * (z.float() - self.strength[j] * priors[j]) for j, z in enumerate(logits)]

    def _answers(self, scores: list[Tensor]) -> Tensor:
        answers = [z.argmax(1) for z in scores]
        for family in self.families:
            choices = torch.as_tensor(family.combinations, device=scores[0].device).unbind(1)
            parts = [scores[j][:, classes] for j, classes in zip(family.dimensions, choices, strict=True)]
            best = reduce(torch.add, parts).argmax(1)
            for j, classes in zip(family.dimensions, choices, strict=True):
                answers[j] = classes[best]
        for column in self.labels.columns:
            if column.several and not column.several.may_be_empty:  # The likeliest value is always among the answer's.
                likeliest = torch.stack([scores[j][:, YES] - scores[j][:, NO] for j in column.dimensions], 1).argmax(1)
                for k, j in enumerate(column.dimensions):
                    answers[j] = torch.where(likeliest == k, YES, answers[j])
        return torch.stack(answers, dim=1)

    def forward(self, logits: Sequence[Tensor]) -> Predictions:
        priors = self.log_prior.split(self.num_classes)
        scale, shift = self.calibration.unbind(1)
        answers = self._answers(self.leaning(logits))
        return Predictions(answers, [scale[j] * z.float() + shift[j] * priors[j] for j, z in enumerate(logits)])

    def fit(self, logits: Sequence[Tensor], target: Tensor, favour: Favour) -> None:
        """Fit on validation rows' raw logits and ``(rows, dimensions)`` targets."""
        for j, prior in enumerate(self.log_prior.cpu().split(self.num_classes)):
            known = (target[:, j] >= 0) & (target[:, j] < len(prior))
            z, y = logits[j][known], target[known, j]
            scale, shift = calibrate(z, y, prior)
            self.calibration[j] = torch.tensor([scale, shift])
            # Chosen on calibrated logits, where one unit means the same for every model.
            lean = choose_strength(scale * z, y, prior, favour)
            self.strength[j] = lean / scale
        self.fit_review(logits, target)

    def fit_review(self, logits: Sequence[Tensor], target: Tensor) -> None:
        """Fit only the curves, under the present calibration and lean."""
        decided = self([z.to(self.strength.device) for z in logits]).cpu()
        confidence, cells = decided.cell_confidence(self.labels), JudgedCells.of(decided.answers, target, self.labels)
        for k, column in enumerate(self.labels.columns):
            labelled = cells.labelled[:, k]
            self.curves[column.dimensions] = review_curve(confidence[labelled, k], cells.right[labelled, k]).to(
                self.curves
            )
