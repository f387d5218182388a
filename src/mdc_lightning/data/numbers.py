"""Numbers in a table's text, with a decimal point or a decimal comma."""

from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdc_lightning.errors import InputError

Decimal = Literal[".", ","]

# Among numbers these can only mean a gap. Among class names they are class names.
_GAPS = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}([{0} '\x{{a0}}\x{{202f}}]\d{{3}})+([{1}]\d*)?"


def _cast(column: pd.Series) -> np.ndarray:
    text = pa.array(column.mask(column == ""))
    return np.array(pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False))


def parse_numbers(column: pd.Series, decimal: Decimal) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, NaN for a gap, and a mask of the cells that are neither a finite number nor a gap."""
    if decimal == ".":
        try:
            values = _cast(column)
            return values, np.isinf(values)
        except pa.ArrowInvalid:
            pass
    thousands = "," if decimal == "." else "."
    text = column.str.replace("−", "-")
    grouped = text.str.fullmatch(_GROUPED.format(thousands, decimal))
    text = text.mask(grouped, text.str.replace(f"[{thousands} '\xa0\u202f]", "", regex=True))
    text = text.str.replace(decimal, ".")
    numeric = text.str.fullmatch(_PLAIN)
    values = _cast(text.where(numeric, ""))
    return values, (~numeric & ~column.str.lower().isin(_GAPS)).to_numpy() | np.isinf(values)


def decimal_mark(table: pd.DataFrame, source: object) -> Decimal:
    """Work out from all the columns whether commas in numbers mark decimals or thousands."""
    commas = [name for name in table if table[name].str.contains(",", regex=False).any()]
    either = None
    for name in commas:
        column = table[name]
        as_point, as_comma = (parse_numbers(column, mark)[1] for mark in (".", ","))
        if as_point.sum() != as_comma.sum() and min(as_point.mean(), as_comma.mean()) < 0.5:
            return "." if as_point.sum() < as_comma.sum() else ","
        doubtful = column[column.str.contains(",", regex=False) & ~as_point & ~as_comma]
        if len(doubtful) and as_point.mean() < 0.5:
            either = f"{source}, row {doubtful.index[0]}: {doubtful.iloc[0]!r} in column {name!r}"
    if either:
        raise InputError(f"{either} could have a decimal or a thousands comma. Set --data.decimal to ',' or '.'.")
    return "."
