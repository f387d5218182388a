"""The part of a model that is fitted on validation rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mdc_lightning.decisions.bias import Favour, choose_strength
from mdc_lightning.decisions.calibration import calibrate
from mdc_lightning.decisions.review import POINTS, review_curve
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions


class DecisionRule(nn.Module):
    """Turns raw logits into answers and calibrated logits. Until fitted, it changes nothing.

    Attributes:
        strength: ``(dimensions,)``; the answer is ``argmax(logits - strength * log_prior)``.
        calibration: ``(dimensions, 2)``; see :func:`calibrate`.
        curves: ``(dimensions, POINTS, 3)``; see :func:`review_curve`.
    """

    log_prior: Tensor
    strength: Tensor
    calibration: Tensor
    curves: Tensor

    def __init__(self, labels: LabelSpace) -> None:
        super().__init__()
        self.num_classes = labels.num_classes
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

    def ranking(self, logits: Sequence[Tensor]) -> list[Tensor]:
        """The scores whose largest is the answer."""
        priors = self.log_prior.split(self.num_classes)
        return [z.float() - self.strength[j] * priors[j] for j, z in enumerate(logits)]

    def leaning(self, logits: Sequence[Tensor]) -> list[Tensor]:
        """The ranking at the calibrated scale: what a student should learn in order to answer alike."""
        return [self.calibration[j, 0] * z for j, z in enumerate(self.ranking(logits))]

    def forward(self, logits: Sequence[Tensor]) -> Predictions:
        priors = self.log_prior.split(self.num_classes)
        scale, shift = self.calibration.unbind(1)
        answers = torch.stack([z.argmax(1) for z in self.ranking(logits)], dim=1)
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
        decided = self([z.to(self.strength.device) for z in logits]).cpu()
        for j, (confidence, answers, y) in enumerate(
            zip(decided.confidence.T, decided.answers.T, target.T, strict=True)
        ):
            self.curves[j] = review_curve(confidence[y >= 0], (answers == y)[y >= 0])
