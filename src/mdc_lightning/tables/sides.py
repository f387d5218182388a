"""The sides of a split, and the column in which a table gives them."""

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError

# An OPEN row has no side yet, and an UNUSED one gets none. A row in DOUBT may or may not have been trained on.
TRAIN, VAL, TEST, OPEN, UNUSED, DOUBT = range(6)
NAMES = {"train": TRAIN, "val": VAL, "test": TEST}
SPELLINGS = NAMES | {"training": TRAIN, "valid": VAL, "validation": VAL, "dev": VAL, "testing": TEST, "": OPEN}


def parse_split(column: pd.Series, source: object) -> np.ndarray:
    """Read a split column. An empty cell is ``OPEN``."""
    sides = column.str.lower().map(SPELLINGS)
    if len(unknown := column[sides.isna()]):
        raise InputError(
            f"{source}, row {unknown.index[0]}: the split is {unknown.iloc[0]!r}. "
            "Write train, val or test, or leave it empty."
        )
    return sides.to_numpy(int, copy=True)
