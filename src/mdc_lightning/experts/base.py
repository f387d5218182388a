"""What every expert does."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Fitted(nn.Module):
    """A module whose tensors get their shapes from its fit, or from a checkpoint.

    Attributes:
        tensors: The names of its buffers.
    """

    tensors: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        super().__init__()
        for name in self.tensors:
            self.register_buffer(name, torch.empty(0))

    def keep(self, **values: Tensor | np.ndarray) -> None:
        """Set some of the buffers, on the module's device."""
        for name, value in values.items():
            setattr(self, name, torch.as_tensor(value).to(self.get_buffer(name).device, copy=True).contiguous())
        self.refresh()

    def refresh(self) -> None:
        """Work out again whatever is derived from the buffers."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self.keep(**{name: state_dict[prefix + name] for name in self.tensors})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Task(NamedTuple):
    """One dimension, as a classifier of scikit-learn gets it.

    Attributes:
        rows: The positions of its labelled rows.
        labels: Their classes.
        first: The position of its class 0, among all the dimensions' classes.
    """

    rows: np.ndarray
    labels: np.ndarray
    first: int


class Expert(Fitted):
    """From ``(rows, width)`` features to ``(rows, classes)`` logits, with all the dimensions' classes side by side.

    The logits need not be calibrated, but a weight of about 1 should suit them.

    Args:
        num_classes: Per dimension.

    Attributes:
        most_rows: It learns from no more than these. The rows that it is given are in random order.
    """

    most_rows: ClassVar[int | None] = None

    def __init__(self, num_classes: Sequence[int]) -> None:
        super().__init__()
        self.num_classes = list(num_classes)

    def fit(self, rows: Tensor, target: Tensor, seed: int) -> None:
        """Learn ``(rows, dimensions)`` targets, which are negative where missing."""
        raise NotImplementedError

    def cross_fit(self, rows: Tensor, target: Tensor, folds: Tensor, seed: int) -> Tensor:
        """Fit on all the rows, and return the logits of those that have a fold, from fits that lacked that fold.

        Args:
            rows: ``(rows, width)``.
            target: ``(rows, dimensions)``.
            folds: ``(rows,)``: the fold in which each row is held out, or -1 for none.
            seed: Of the fits.
        """
        device, held = next(self.buffers()).device, folds >= 0
        logits = torch.zeros(int(held.sum()), sum(self.num_classes))
        for fold in folds[held].unique():
            if len(others := (folds != fold).nonzero()[: self.most_rows, 0]):
                self.fit(rows[others], target[others], seed)
                logits[folds[held] == fold] = self(rows[folds == fold].to(device)).cpu()
        self.fit(rows[: self.most_rows], target[: self.most_rows], seed)
        return logits

    def tasks(self, target: Tensor) -> Iterator[Task]:
        """The dimensions in which some rows have two classes or more."""
        for labels, first in zip(target.numpy().T, accumulate([0, *self.num_classes]), strict=False):
            known = np.flatnonzero(labels >= 0)
            if len(np.unique(labels[known])) > 1:
                yield Task(known, labels[known], first)

    def softened(self, logits: Tensor, doubt: float) -> Tensor:
        """Log-probabilities that give every class a part of ``doubt``, so that no one expert can rule a class out."""
        parts = logits.split(self.num_classes, dim=1)
        return torch.cat([(own.softmax(1) + doubt / own.shape[1]).log() for own in parts], dim=1)
