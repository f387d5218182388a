"""The row of totals that a spreadsheet's author puts under a table."""

import re

import numpy as np
import pandas as pd

from mdc_lightning.errors import note
from mdc_lightning.tables.numbers import parse_numbers
from mdc_lightning.tables.table import Table

_TOTAL = re.compile(r"((grand )?totals?|totale|totaal|sum|summe|gesamt|итого|合[计計]):?", re.IGNORECASE)
_FEWEST_ROWS = 4


def without_totals(table: Table) -> Table:
    """Leave out the last row, if it says that it is the total and some number in it is the sum of those above."""
    if len(table) < _FEWEST_ROWS or not any(map(_TOTAL.fullmatch, table.cells.iloc[-1])):
        return table
    if not any(_ends_in_its_sum(column) for _, column in table.cells.items()):
        return table
    note(f"{table.source}: leaving out row {table.cells.index[-1]}, which holds the totals.")
    return table.take(np.arange(len(table) - 1))


def _ends_in_its_sum(column: pd.Series) -> bool:
    readings = (parse_numbers(column, ".")[0], parse_numbers(column, ",")[0])
    # The cells may be shown rounded. A single number among zeros would equal their sum by chance.
    return any(
        np.count_nonzero(np.nan_to_num(values[:-1])) > 1 and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3)
        for values in readings
    )
