"""The classes that a model misses, parted into those that lack rows and those that it mixes up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.metrics import Predictions
from mdc_lightning.reporting.findings import class_counts, confusions
from mdc_lightning.reporting.shares import Share

# A class with fewer training rows is called small.
ENOUGH_ROWS = 50
# A class is weak if the model finds less of it than this.
WEAK_RECALL = 0.8
# A mistake is a habit, rather than a slip, if it befalls this many of a class's rows, and this share of them.
_HABIT_ROWS, _HABIT_SHARE = 3, 0.1
_FEWEST_TO_COMPARE = 10


@dataclass(frozen=True)
class ScoredClass:
    """A class, or one value of a column with several, and how many of its scored rows the model ``found``."""

    column: str
    name: str
    train_rows: int
    found: Share

    @property
    def is_small(self) -> bool:
        return self.train_rows < ENOUGH_ROWS


@dataclass(frozen=True)
class MixUp:
    """A wrong ``answer`` that the model gives to some ``rows`` of a class."""

    label: ScoredClass
    answer: str
    rows: Share


@dataclass(frozen=True)
class ColumnClasses:
    """A column's classes, and what the scored rows show of their sizes.

    Attributes:
        column: The model's.
        classes: In the model's order.
        small: How many rows of the small classes were found.
        large: The same for the others.
        unseen_rows: The scored rows whose class no training row has.
    """

    column: Column
    classes: Sequence[ScoredClass]
    small: Share
    large: Share
    unseen_rows: int

    @classmethod
    def of(cls, predictions: Predictions, target: Tensor, labels: LabelSpace, column: Column) -> Self:
        """From the scored rows' predictions and ``(rows, dimensions)`` targets."""
        hits, _, support = class_counts(predictions, target, labels, column).tolist()
        classes = [
            ScoredClass(column.name, name, train_rows, Share(found, rows))
            for name, train_rows, found, rows in zip(column.classes, column.counts, hits, support, strict=True)
        ]
        small = sum((own.found for own in classes if own.is_small), Share(0, 0))
        large = sum((own.found for own in classes if not own.is_small), Share(0, 0))
        sizes = target.new_tensor([len(labels.classes[j]) for j in column.dimensions])
        return cls(column, classes, small, large, int((target[:, column.dimensions] == sizes).any(1).sum()))

    @property
    def size_matters(self) -> bool:
        """Whether the small classes are clearly found less often than the others."""
        return self.small.is_clearly_below(self.large)

    @property
    def is_comparable(self) -> bool:
        """Whether both kinds of class have enough scored rows for a lack of difference to mean anything."""
        return self.size_matters or min(self.small.total, self.large.total) >= _FEWEST_TO_COMPARE

    @property
    def small_and_weak(self) -> list[ScoredClass]:
        return [own for own in self.classes if own.is_small and own.found.value < WEAK_RECALL]

    @property
    def small_and_unscored(self) -> list[ScoredClass]:
        return [own for own in self.classes if own.is_small and not own.found.total]

    @property
    def may_lack_rows(self) -> list[ScoredClass]:
        """The small, weak classes, unless the column's small classes fare about as well as its large ones."""
        return self.small_and_weak if self.size_matters or not self.is_comparable else []

    def usual_mistake(self, own: ScoredClass, predictions: Predictions, target: Tensor, labels: LabelSpace) -> str:
        """The commonest wrong answer to the rows of a class that was missed."""
        cells = confusions(predictions, target, labels, self.column).to_numpy().tolist()
        return next((answer for actual, answer, _ in cells if actual == own.name != answer), "")

    def mix_ups(self, predictions: Predictions, target: Tensor, labels: LabelSpace) -> list[MixUp]:
        """The habitual mistakes that nothing puts down to a lack of rows."""
        lacking = set(self.may_lack_rows)
        suspects = {
            own.name: own
            for own in self.classes
            if own.found.total - own.found.count >= _HABIT_ROWS and own not in lacking
        }
        if not suspects:
            return []
        cells = confusions(predictions, target, labels, self.column)
        found = [
            MixUp(suspects[actual], answer, Share(rows, suspects[actual].found.total))
            for actual, answer, rows in cells.to_numpy().tolist()
            if rows >= _HABIT_ROWS and actual in suspects and actual != answer
        ]
        return [own for own in found if own.rows.value >= _HABIT_SHARE]
