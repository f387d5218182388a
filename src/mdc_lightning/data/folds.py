"""Which rows heads learn from, and which they hold out, so that a held-out row is as hard as a fresh one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.data.series import with_series
from mdc_lightning.data.splits import Splitter
from mdc_lightning.inputs.copies import Pairs
from mdc_lightning.tables.sides import VAL

_FOLDS = 5
# Validation rows guide the fit alone from this many; from fewer if the table names them on purpose.
_ENOUGH_DRAWN, _ENOUGH_GIVEN = 500, 100
_MOST_VALIDATION_ROWS, _MOST_FOR_FOLDS = 5000, 10_000


class Folds(NamedTuple):
    """For each of some rows, the fold in which it is held out or -1, and whether it is then as hard as a fresh row."""

    numbers: np.ndarray
    like_fresh: np.ndarray


def rows_to_learn(table: PreparedTable, seed: int) -> np.ndarray:
    """The labelled training and validation rows, in random order. Of very many validation rows, some groups do."""
    rng, val = np.random.default_rng(seed), table.labelled_rows("val")
    if len(val) > _MOST_VALIDATION_ROWS:
        groups = np.unique(table.groups[val])
        chosen = rng.permutation(groups)[: 1 + len(groups) * _MOST_VALIDATION_ROWS // len(val)]
        val = val[np.isin(table.groups[val], chosen)]
    return rng.permutation(np.union1d(table.labelled_rows("train"), val))


def choose_folds(table: PreparedTable, rows: np.ndarray, relatives: Callable[[np.ndarray], Pairs], seed: int) -> Folds:
    """Hold out the validation rows if they are enough, and otherwise every row in turn.

    Args:
        table: Holds the rows.
        rows: From :func:`rows_to_learn`.
        relatives: Given some positions in ``rows``, pairs each with those of the rows that give its labels away, or
            with -1 for such a row of a parent model's.
        seed: Of the folds.
    """
    positions, is_val = np.arange(len(rows)), table.split[rows] == VAL
    everywhere = np.ones(len(rows), dtype=bool)
    if VAL in table.given and is_val.sum() >= _ENOUGH_GIVEN:
        return Folds(np.where(is_val, 0, -1), everywhere)
    if is_val.sum() >= _ENOUGH_DRAWN:
        first, second = relatives(positions[is_val])
        like_fresh = ~np.isin(positions, first[(second < 0) | ~is_val[second]])
        if (is_val & like_fresh).sum() >= _ENOUGH_GIVEN:
            return Folds(np.where(is_val, 0, -1), like_fresh)
    is_large = len(rows) > _MOST_FOR_FOLDS
    asked = positions[: min(_MOST_VALIDATION_ROWS, len(rows) // _FOLDS)] if is_large else positions
    target, (first, second) = table.target[rows].numpy(), relatives(asked)
    groups = with_series(table.groups[rows], (first[second >= 0], second[second >= 0]), target)
    like_fresh = np.isin(positions, np.setdiff1d(asked, first[second < 0]))
    if is_large:  # One fold is enough. Its rows' groups come along.
        return Folds(np.where(np.isin(groups, groups[asked]), 0, -1), like_fresh)
    return Folds(Splitter(target, groups, seed).deal(_FOLDS), like_fresh)
