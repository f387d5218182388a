"""Which rows a model, and each of its ancestors, trained on or held out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import note
from mdc_lightning.files import digest
from mdc_lightning.inputs.fingerprints import ABSENT, Fingerprints, align, pack, unpack
from mdc_lightning.tables.sides import DOUBT, OPEN, TEST, TRAIN, UNUSED, VAL

# Gives the split that the table's own settings draw when copies are ignored.
Redraw = Callable[[], np.ndarray]

_STRAGGLERS = 0.02


@dataclass(frozen=True)
class Recall:
    """What a model knows of a table's rows.

    Attributes:
        side: ``(rows,)``: where the model had each row. ``OPEN`` is a row that it has never seen.
        sure: ``(rows,)``: false where a row only has the same coarse inputs as a known one, and may be new.
    """

    side: np.ndarray
    sure: np.ndarray

    @classmethod
    def of(cls, split: np.ndarray) -> Self:
        """Of the model's own table."""
        return cls(split, np.ones(len(split), dtype=bool))

    @classmethod
    def nothing(cls, rows: int) -> Self:
        """Of a table in which every row is new."""
        return cls(np.full(rows, OPEN), np.zeros(rows, dtype=bool))


def identify_rows(digests: np.ndarray) -> str:
    """One name for a set of rows, in any order."""
    return f"rows-{digest(np.sort(digests).data):016x}"


@dataclass(frozen=True, eq=False)
class Generation:
    """The table of one model.

    Attributes:
        rows: In the table's order.
        split: ``(rows,)``: the side of each.
        train_id: Identifies the training rows.
        train_rows: How many there were.
        complete: False for a checkpoint of format 1, whose ``rows`` are only the held-out ones.
        learned_val: Whether the final model was fitted on the validation rows too.
    """

    rows: Fingerprints
    split: np.ndarray
    train_id: str
    train_rows: int
    complete: bool = True
    learned_val: bool = False

    @classmethod
    def of(cls, rows: Fingerprints, split: np.ndarray) -> Self:
        """Record a table with its split."""
        return cls(rows, split, identify_rows(rows.digests[split == TRAIN]), int((split == TRAIN).sum()))

    def recall(self, rows: Fingerprints, redraw: Redraw) -> Recall:
        """Recognise this table's rows in another."""
        if not self.complete:
            return self._recall_by_held_out_rows(rows, redraw)
        if self._matches_only_by_chance(rows):
            return self._with_copies(Recall.nothing(len(rows.digests)), rows)
        positions = align(self.rows, rows)
        placed = positions != ABSENT
        unclaimed = np.setdiff1d(np.arange(len(self.split)), positions)
        side = _look_up(rows.digests, self.rows.digests[unclaimed], self.split[unclaimed])
        side[placed] = self.split[positions[placed]]
        unchanged = placed & (self.rows.digests[positions] == rows.digests)
        return self._with_copies(Recall(side, placed), rows, settled=unchanged)

    def _matches_only_by_chance(self, rows: Fingerprints) -> bool:
        """Whether a table has coarse rows like ours, but next to none of the distinctive ones that would come along."""
        matched = np.isin(self.rows.digests, rows.digests)
        expected = self.rows.distinctive.mean() * matched.sum()
        return bool(expected >= 10 and (matched & self.rows.distinctive).sum() <= expected / 20)

    def _with_copies(self, recall: Recall, rows: Fingerprints, settled: np.ndarray | bool = False) -> Recall:
        """Give the copies and the group of a known row its side, unless they are ``settled``. Training comes first."""
        side, sure = recall.side.copy(), recall.sure.copy()
        found = original = np.empty(0, dtype=int)
        if rows.photos and self.rows.photos and not np.all(settled):
            found, original = rows.photos.shared_with(self.rows.photos)
        for own_side in (TEST, VAL, TRAIN):
            known = (self.split == own_side) & self.rows.distinctive
            copied = np.isin(rows.digests, self.rows.digests[known])
            copied[found[self.split[original] == own_side]] = True
            if rows.groups is not None and self.rows.groups is not None:
                copied |= (rows.groups > 0) & np.isin(rows.groups, self.rows.groups[self.split == own_side])
            # An edited training row stays one, even if it now looks like a held-out row.
            copied &= np.logical_not(settled) & ~(sure & (side == TRAIN))
            side[copied], sure[copied] = own_side, True
        return Recall(side, sure)

    def _recall_by_held_out_rows(self, rows: Fingerprints, redraw: Redraw) -> Recall:
        """A table with some of the held-out rows may hold training rows too, so all its others count as such."""
        side = _look_up(rows.digests, self.rows.digests, self.split)
        stragglers = (side != OPEN).sum() <= _STRAGGLERS * min(len(side), len(self.split))
        if stragglers and identify_rows(rows.digests) != self.train_id:
            note(
                "A model of format 1 does not record its training rows. This table has next to none of the rows that "
                "it held out, so it counts as new; if the model did train on some, its scores will be too high."
            )
            return Recall(side, side != OPEN)
        here, recorded = pd.Series(rows.digests).value_counts(), pd.Series(self.rows.digests).value_counts()
        surplus = here.index[here > recorded.reindex(here.index, fill_value=0)]
        side[np.isin(rows.digests, surplus) & (side != OPEN)] = DOUBT
        side[(side == OPEN) | ((side == DOUBT) & rows.distinctive)] = TRAIN
        if DOUBT in side and identify_rows(rows.digests[(drawn := redraw()) == TRAIN]) == self.train_id:
            side = drawn
        return type(self).of(rows, side)._with_copies(Recall(side, side != DOUBT), rows)

    def to_dict(self) -> dict[str, Any]:
        """Built-in types only."""
        return {
            "train_id": self.train_id,
            "train_rows": self.train_rows,
            "complete": self.complete,
            "learned_val": self.learned_val,
            "rows": self.rows.to_dict(),
            "split": pack(self.split, "u1"),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The reverse of :meth:`to_dict`."""
        arrays: dict[str, Any] = {
            "rows": Fingerprints.from_dict(stored["rows"]),
            "split": unpack(stored["split"], "u1"),
        }
        return cls(**stored | arrays)


@dataclass(frozen=True, eq=False)
class Provenance:
    """The rows that a model has seen. Every split, test and score asks it.

    Attributes:
        generations: The model's own table, then its parent's, and so on.
    """

    generations: tuple[Generation, ...] = ()

    @property
    def own(self) -> Generation:
        return self.generations[0]

    @property
    def ancestors(self) -> Self:
        return type(self)(self.generations[1:])

    def joined(self, other: Self) -> Self:
        """Add the generations of a model that this one learns from."""
        known = {generation.train_id for generation in self.generations}
        return type(self)((*self.generations, *(own for own in other.generations if own.train_id not in known)))

    def recall(self, rows: Fingerprints, redraw: Redraw) -> Recall:
        """Say where the model had each of a table's rows. Each generation's split respected those before it."""
        recall = Recall.nothing(len(rows.digests))
        for generation in self.generations:
            if recall.sure.all() and UNUSED not in recall.side:
                break
            older = generation.recall(rows, redraw)
            undecided = ~recall.sure | (recall.side == UNUSED)
            taken = (recall.side == OPEN) | (undecided & older.sure & (older.side == TRAIN))
            recall = Recall(np.where(taken, older.side, recall.side), np.where(taken, older.sure, recall.sure))
        return recall

    def to_list(self) -> list[dict[str, Any]]:
        """Built-in types only."""
        return [generation.to_dict() for generation in self.generations]

    @classmethod
    def from_list(cls, stored: list[dict[str, Any]]) -> Self:
        """The reverse of :meth:`to_list`."""
        return cls(tuple(map(Generation.from_dict, stored)))


def _look_up(digests: np.ndarray, known: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Each digest's side among the known ones: ``OPEN`` if it has none, and ``DOUBT`` if it has several."""
    found = np.full(len(digests), OPEN)
    for side in (TRAIN, VAL, TEST):
        matched = np.isin(digests, known[sides == side])
        found[matched] = np.where(found[matched] == OPEN, side, DOUBT)
    return found
