"""Dividing rows into training, validation and test rows, by seed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mdc_lightning.data.encoding import named_like_id
from mdc_lightning.errors import check

TRAIN, VAL, TEST, OPEN, UNUSED = 0, 1, 2, 3, 4
NAMES = {"train": TRAIN, "val": VAL, "test": TEST}
SPELLINGS = NAMES | {
    "training": TRAIN,
    "valid": VAL,
    "validation": VAL,
    "dev": VAL,
    "testing": TEST,
    "": OPEN,
}

Fold = tuple[int, int]


def parse_split(column: pd.Series, source: object) -> np.ndarray:
    """Read a split column. An empty cell is ``OPEN``."""
    codes = column.str.lower().map(SPELLINGS)
    for row, value in column[codes.isna()].head(1).items():
        check(
            False,
            f"{source}, row {row}: the split is {value!r}. Write train, val or test, or leave it empty.",
        )
    return codes.to_numpy(int, copy=True)


def find_copies(features: pd.DataFrame) -> list[np.ndarray]:
    """Codes that rows with the same features share, unless the features are so coarse that rows agree by chance."""
    codes = []
    for name, column in features.items():
        if not named_like_id(name):
            codes.append(pd.factorize(column)[0])
            if codes[-1].max() + 1 == len(column):
                return []
    if len(codes) < 2:
        return []
    rows, kinds = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(codes))), index=False))
    fine = sum(own.max() + 1 > max(30, len(kinds) / 2) for own in codes)
    return [rows] if fine >= 2 else []


def link_rows(rows: int, keys: list[np.ndarray]) -> np.ndarray:
    """``(rows,)`` group numbers: rows that share a code in any of ``keys`` are one group. -1 links nothing."""
    starts, ends = [np.arange(rows)], [np.arange(rows)]
    for codes in keys:
        coded = np.flatnonzero(codes >= 0)
        _, first, inverse = np.unique(codes[coded], return_index=True, return_inverse=True)
        starts.append(coded)
        ends.append(coded[first][inverse])
    edges = np.concatenate(starts), np.concatenate(ends)
    return connected_components(coo_array((np.ones(len(edges[0])), edges), shape=(rows, rows)), directed=False)[1]


@dataclass
class Splitter:
    """Draws whole groups, spread evenly over the rare classes.

    Attributes:
        codes: ``(rows, dimensions)`` class codes, -1 where missing.
        groups: ``(rows,)``, from :func:`link_rows`.
    """

    codes: np.ndarray
    groups: np.ndarray
    seed: int

    def split(self, given: np.ndarray, val: float | Fold, test: float | Fold) -> np.ndarray:
        """Complete a split in which some rows are ``OPEN``.

        Args:
            given: ``(rows,)``. Where it has no validation rows, they come out of its training rows too.
            val: The share of the rows outside the test set, or ``(index, count)`` of a cross-validation fold.
            test: The share of the open rows, or a fold.
        """
        split, used = given.copy(), given != UNUSED
        for side in (TRAIN, VAL, TEST):
            split[(split == OPEN) & np.isin(self.groups, self.groups[given == side])] = side
        # Who marks the test rows and nothing else means those and no others.
        if TRAIN in given or TEST not in given:
            split[self._take(split == OPEN, split == TRAIN, test, 0)] = TEST
        pool = split == OPEN if VAL in given and isinstance(val, float) else np.isin(split, (OPEN, TRAIN))
        if VAL in given and not isinstance(val, float):
            split[split == VAL] = UNUSED
        if TRAIN in given or VAL not in given or not isinstance(val, float):
            split[self._take(pool, (split == TRAIN) & ~pool, val, 1)] = VAL
        return np.where(used & (split == OPEN), TRAIN, split)

    def _take(self, pool: np.ndarray, staying: np.ndarray, share: float | Fold, stream: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, stream])
        order = self._ordered_groups(np.flatnonzero(pool), rng)
        if not isinstance(share, float):
            return pool & np.isin(self.groups, order[share[0] :: share[1]])
        marks = np.floor(np.arange(len(order) + 1) * share + rng.random())
        taken = pool & np.isin(self.groups, order[np.diff(marks) > 0])
        for codes in self.codes.T:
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
