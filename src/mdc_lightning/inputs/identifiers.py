"""Columns that name or count rows, rather than describe them."""

import re

import numpy as np
import pandas as pd

_ID_WORDS = "id|sku|ean|upc|gtin|isbn|barcode|uuid|guid|serial|timestamp"
_ID_NAME = re.compile(rf"(?i:^(index|row|unnamed: 0)$|(^|[_ -])({_ID_WORDS})$)|[a-z]I[dD]$")
_FEWEST_ROWS = 10
_LONGEST_CYCLE = 60  # Hours, days and minutes go round within this, and are measurements.
_UNIX_TIMES = (1e9, 1e12)  # In seconds and in milliseconds.
# Were the numbers measurements, fewer than one table in a thousand would lack this many ties.
_TELLING_TIES = 7


def looks_unique(column: pd.Series) -> bool:
    """Whether a column's values hardly repeat, as those of an identifier or of free text."""
    filled = column[column != ""]
    distinct = filled.nunique()
    return distinct == len(filled) >= _FEWEST_ROWS or distinct > max(30, len(filled) / 2)


def is_named_identifier(column: pd.Series) -> bool:
    """Whether both its name and its values say that a column is an identifier."""
    return bool(_ID_NAME.search(str(column.name))) and looks_unique(column)


def counts_rows(values: np.ndarray) -> bool:
    """Whether numbers are a running count, even if the rows have since been shuffled and some deleted or added."""
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS:
        return False
    # In the file's order, a count moves by one step. It may stand still on a few rows, or start again.
    steps = np.diff(values)
    moves = steps[steps != 0]
    if len(moves) >= max(_FEWEST_ROWS - 1, len(values) / 4):
        step = np.median(moves)
        regular = (moves == step).mean() >= 0.8 and len(np.unique(values)) >= min(_LONGEST_CYCLE, len(values))
        rising_times = (steps >= 0).all() and any(low <= values[0] < 4 * low for low in _UNIX_TIMES)
        if (regular and step == round(step)) or rising_times:
            return True
    if (values != values.round()).any() or np.abs(values).max() > 2**53:
        return False
    gaps = np.diff(np.unique(values)).astype(np.int64)
    if len(gaps) < _FEWEST_ROWS:
        return False
    # Measurements that lie this close together would often coincide. Numbers that were handed out do not.
    density = np.log(2) * np.gcd.reduce(gaps) / np.median(gaps)
    expected_ties, ties = len(gaps) * density / 2, len(values) - len(gaps) - 1
    return bool(expected_ties >= _TELLING_TIES and ties <= expected_ties / _TELLING_TIES)
