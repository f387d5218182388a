"""Whether a label column's answers can be used, and how many of them a person must check."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy.special import bdtr
from torch import Tensor

from mdc_lightning.inference.review import review_threshold
from mdc_lightning.labels import Column
from mdc_lightning.reporting.shares import Z_95, Share

WANTED_ACCURACY = 0.95
# With fewer, the interval of an accuracy can be 35 points wide.
FEWEST_CELLS = 30
# A lead over guessing is only unproven while it could still be this large, or could mend half the guess's mistakes.
_WORTHWHILE_LEAD = 0.1
# Sparing a person fewer of the cells than this changes nothing in their work.
_WORTHWHILE_SHARE = 0.1


class Verdict(StrEnum):
    """What the scored rows show of a column, from the best to the worst."""

    READY = "Usable as it is"
    PARTLY = "Usable, with checks"
    SHORT = "Usable, with more checks"
    SUGGESTIONS = "Check every answer"
    UNKNOWN = "Too few rows to tell"
    GUESSING = "No better than guessing"


@dataclass(frozen=True)
class Unchecked:
    """What a review threshold leaves unchecked.

    Attributes:
        cells: Those at or above it, out of all.
        right: Those of them that are right.
    """

    cells: Share
    right: Share


@dataclass(frozen=True)
class ScoredColumn:
    """A column's answers in the scored rows where it has a label.

    Attributes:
        column: The model's.
        confidence: ``(cells,)``, of each answer.
        is_right: ``(cells,)``.
        guess: The commonest cell of the training rows.
        is_guess_right: ``(cells,)``.
        curve: The column's review curve, from the validation rows.
    """

    column: Column
    confidence: Tensor
    is_right: Tensor
    guess: str
    is_guess_right: Tensor
    curve: np.ndarray

    @cached_property
    def right(self) -> Share:
        return Share.of(self.is_right)

    @cached_property
    def guess_right(self) -> Share:
        return Share.of(self.is_guess_right)

    def unchecked(self, min_accuracy: float = WANTED_ACCURACY) -> Unchecked:
        """How the threshold that ``classify`` takes from the validation rows fares on these cells."""
        threshold = review_threshold(self.curve, min_accuracy)
        kept = self.confidence >= (math.inf if threshold is None else threshold)
        return Unchecked(Share.of(kept), Share.of(self.is_right[kept]))

    @cached_property
    def verdict(self) -> Verdict:
        if self.right.total < FEWEST_CELLS:
            return Verdict.UNKNOWN
        if doubt := self._doubt_beside_guessing():
            return doubt
        if self.right.low >= WANTED_ACCURACY:
            return Verdict.READY
        unchecked = self.unchecked()
        if unchecked.cells.value < _WORTHWHILE_SHARE:
            return Verdict.SUGGESTIONS
        if unchecked.right.high < WANTED_ACCURACY:
            return Verdict.SHORT
        return Verdict.PARTLY if unchecked.cells.count >= FEWEST_CELLS else Verdict.SUGGESTIONS

    def _doubt_beside_guessing(self) -> Verdict | None:
        """None if the model beats the guess, by a sign test on the cells that only one of the two gets right."""
        wins = int((self.is_right & ~self.is_guess_right).sum())
        losses = int((self.is_guess_right & ~self.is_right).sum())
        if bdtr(losses, wins + losses, 0.5) < 0.025:
            return None
        # Adding 1 leaves some doubt even where no cell tells the two apart.
        largest_lead = (wins - losses + Z_95 * math.sqrt(wins + losses + 1)) / self.right.total
        worthwhile = min(_WORTHWHILE_LEAD, (1 - self.guess_right.value) / 2)
        return Verdict.UNKNOWN if largest_lead > worthwhile else Verdict.GUESSING
