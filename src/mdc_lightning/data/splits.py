"""Dividing rows into training, validation and test rows, by seed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mdc_lightning.tables.sides import OPEN, TEST, TRAIN, UNUSED, VAL

Fold = tuple[int, int]


@dataclass
class Splitter:
    """Draws whole groups, spread evenly over the rare classes.

    Attributes:
        codes: ``(rows, dimensions)`` class codes, -1 where missing.
        groups: ``(rows,)``; rows with one number stay on one side.
        seed: Of the draw.
    """

    codes: np.ndarray
    groups: np.ndarray
    seed: int

    def split(
        self, given: np.ndarray, val: float | Fold, test: float | Fold, inherited: np.ndarray | None = None
    ) -> np.ndarray:
        """Complete a split in which some rows are ``OPEN``.

        Args:
            given: ``(rows,)``. Where it has no validation rows, they come out of its training rows too.
            val: The share of the rows outside the test set, or ``(index, count)`` of a cross-validation fold.
            test: The share of the open rows, or a fold.
            inherited: ``(rows,)``: the side that a parent model settles for a row, which is then never drawn.
        """
        inherited = np.full(len(given), OPEN) if inherited is None else inherited
        settled = np.where(inherited == OPEN, given, inherited)
        split = settled.copy()
        for side in (TRAIN, VAL, TEST):
            split[(split == OPEN) & self._grouped_with(settled == side)] = side

        # Who marks the test rows and nothing else means those and no others.
        if TRAIN in given or TEST not in given:
            split[self._take(split == OPEN, split == TRAIN, test, stream=0)] = TEST

        by_share = isinstance(val, float)
        pool = split == OPEN if VAL in given and by_share else np.isin(split, (OPEN, TRAIN))
        pool &= ~self._grouped_with(inherited != OPEN)
        if not by_share:  # A fold takes the place of the validation rows.
            split[split == VAL] = UNUSED
        if TRAIN in given or VAL not in given or not by_share:
            split[self._take(pool, (split == TRAIN) & ~pool, val, stream=1)] = VAL
        return np.where(split == OPEN, TRAIN, split)

    def deal(self, count: int) -> np.ndarray:
        """``(rows,)``: the fold of each row, of ``count``."""
        order = self._ordered_groups(np.arange(len(self.groups)), np.random.default_rng([self.seed, 2]))
        return pd.Index(order).get_indexer(self.groups) % count

    def _grouped_with(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(self.groups, self.groups[rows])

    def _take(self, pool: np.ndarray, staying: np.ndarray, share: float | Fold, stream: int) -> np.ndarray:
        """Draw from ``pool``. The rest of it, and the rows ``staying``, are left to train on."""
        rng = np.random.default_rng([self.seed, stream])
        order = self._ordered_groups(np.flatnonzero(pool), rng)
        if isinstance(share, float):
            marks = np.floor(np.arange(len(order) + 1) * share + rng.random())
            drawn, needed = order[np.diff(marks) > 0], self.codes
        else:
            # Folds should test every row, so they only keep some label of each dimension, rather than of each class.
            drawn, needed = order[share[0] :: share[1]], np.minimum(self.codes, 0)
        taken = pool & np.isin(self.groups, drawn)
        for codes in needed.T:
            kept = codes[(pool & ~taken) | staying]
            for lost in np.setdiff1d(codes[taken & (codes >= 0)], kept):
                if not (pool & ~taken & (codes == lost)).any():
                    taken &= self.groups != self.groups[taken & (codes == lost)][0]
        return taken

    def _ordered_groups(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The groups among ``rows``, sorted by their rarest class and at random within it."""
        rows = rng.permutation(rows)
        rarity = np.full(len(rows), np.inf)
        for j, codes in enumerate(self.codes[rows].T + 1):
            tally = np.bincount(codes, minlength=1)
            # The fraction keeps classes of equal count apart.
            key = tally[codes] + (j + codes / len(tally)) / self.codes.shape[1]
            rarity = np.minimum(rarity, np.where(codes > 0, key, np.inf))
        return pd.unique(self.groups[rows[np.argsort(rarity, kind="stable")]])
