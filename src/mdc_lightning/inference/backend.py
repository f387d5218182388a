"""What labelling needs of a trained model, whatever runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from mdc_lightning.errors import check
from mdc_lightning.labels import LabelSpace
from mdc_lightning.schema import Schema

# From a modality and the positions of some rows to their encoded inputs, by entry.
Extract = Callable[[str, np.ndarray], Mapping[str, Any]]


@dataclass(frozen=True)
class Request:
    """What to put in a table of answers; see :meth:`~mdc_lightning.inference.model.Model.classify`."""

    top_k: int = 1
    probabilities: bool = False
    embeddings: bool = False
    min_accuracy: float | None = None
    budget: float | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        check(self.top_k > 0, f"top_k is {self.top_k}; it must be at least 1.")
        if self.min_accuracy is not None:
            check(0 < self.min_accuracy < 1, f"min_accuracy is {self.min_accuracy}; give a fraction, such as 0.95.")
            check(
                not self.sets_limits,
                "min_accuracy was validated at the model's own budget and confidence, and holds at no others.",
            )

    @property
    def sets_limits(self) -> bool:
        """Whether it changes how much an MCC model may read."""
        return self.budget is not None or self.confidence is not None


@dataclass(frozen=True)
class Scores:
    """What a model says about some rows.

    Attributes:
        answers: ``(rows, dimensions)`` class indices.
        probabilities: Per dimension, ``(rows, classes)``, calibrated.
        embeddings: Per dimension, ``(rows, width)`` unit vectors, if they were asked for.
        columns: Further columns for the table of answers.
        lacking: ``(rows,)``: true for those that lack an input, where the model can tell.
        unfamiliar: ``(rows,)``: true for those that are unlike the training rows, where the model can tell.
    """

    answers: np.ndarray
    probabilities: Sequence[np.ndarray]
    embeddings: Sequence[np.ndarray] = ()
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    lacking: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """Join batches of rows."""
        if len(parts) == 1:
            return parts[0]
        lacking = [part.lacking for part in parts if part.lacking is not None]
        unfamiliar = [part.unfamiliar for part in parts if part.unfamiliar is not None]
        return cls(
            answers=np.concatenate([part.answers for part in parts]),
            probabilities=[np.concatenate(own) for own in zip(*(part.probabilities for part in parts), strict=True)],
            embeddings=[np.concatenate(own) for own in zip(*(part.embeddings for part in parts), strict=True)],
            columns={name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
            lacking=np.concatenate(lacking) if lacking else None,
            unfamiliar=np.concatenate(unfamiliar) if unfamiliar else None,
        )


class Backend(Protocol):
    """Gives scores for encoded rows.

    Attributes:
        schema: How rows are encoded for it.
        labels: The dimensions that it answers.
        reads_lazily: Whether even the rows of a table should go through :meth:`score_lazily`.
        takes_raw_features: Whether it standardises numbers and expands categories itself.
    """

    schema: Schema
    labels: LabelSpace
    reads_lazily: bool
    takes_raw_features: bool

    @property
    def review_curves(self) -> np.ndarray:
        """``(dimensions, points, 3)``; see :func:`~mdc_lightning.inference.review.review_threshold`."""

    def check(self, request: Request) -> None:
        """Refuse what this model cannot give."""

    def score(self, inputs: Mapping[str, np.ndarray], request: Request) -> Scores:
        """Score one batch."""

    def modalities(self) -> dict[str, list[str]]:
        """By name, the inputs of each group that the model can do without. It refuses if it needs them all."""

    def score_lazily(self, rows: int, extract: Extract, request: Request) -> Scores:
        """Score rows, asking ``extract(modality, positions)`` for the encoded inputs that each needs."""
