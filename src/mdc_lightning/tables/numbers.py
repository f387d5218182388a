"""Numbers in a table's text, with a decimal point or a decimal comma."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdc_lightning.errors import InputError

Decimal = Literal[".", ","]

# Among numbers these can only mean a gap. Among class names they are class names.
GAPS = ["", "?", "-", "na", "n/a", "#n/a", "nan", "-nan", "+nan", "null", "none"]
_EMPTY, _NULL = pa.scalar("", pa.large_string()), pa.scalar(None, pa.large_string())
_PLAIN = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"
_GROUPED = "[+-]?[1-9][0-9]{{0,2}}([{0} '\xa0\u202f][0-9]{{3}})+([{1}][0-9]*)?"


def _cast(column: pd.Series) -> np.ndarray:
    text = pa.array(column.array)
    text = pc.if_else(pc.equal(text, _EMPTY), _NULL, text)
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
    numeric = ~text.str.contains(thousands, regex=False)
    text = text.str.replace(decimal, ".")
    numeric &= text.str.fullmatch(_PLAIN)
    values = _cast(text.where(numeric, ""))
    return values, (~numeric & ~column.str.lower().isin(GAPS)).to_numpy() | np.isinf(values)


def is_numeric(column: pd.Series, decimal: Decimal) -> bool:
    """Whether a column holds at least as many numbers as other text."""
    values, bad = parse_numbers(column, decimal)
    return bool(bad.sum() <= np.isfinite(values).sum())


def decimal_mark(columns: Sequence[pd.Series], source: object, usual: Decimal | None = None) -> Decimal:
    """Work out from all the columns whether numbers have a decimal point or a decimal comma.

    Args:
        columns: Cells, of which only the mostly numeric columns count.
        source: For messages.
        usual: The mark of the table that a model was trained on.
    """
    if usual != "," and not any(map(_has_comma, columns)):
        return "."
    evidence: dict[str, str] = {}
    for column in columns:
        evidence = _find_evidence(column) | evidence
    point, comma = evidence.get("needs a point"), evidence.get("needs a comma")
    if point and comma:
        raise InputError(f"{source} has both decimal marks: {point}, and {comma}. Use one.")
    if point or comma:
        return "." if point else ","
    doubtful = evidence.get("1,234") or (usual == "," and evidence.get("1.234"))
    if doubtful:
        raise InputError(f"{source}: {doubtful} could mark decimals or thousands. Set --data.decimal to ',' or '.'.")
    return usual or "."


def _has_comma(column: pd.Series) -> bool:
    return bool(pc.any(pc.match_substring(pa.array(column.array), ",")).as_py())


def _find_evidence(column: pd.Series) -> dict[str, str]:
    """A numeric column's first cell of each sort that bears on the decimal mark."""
    by_point, bad_by_point = parse_numbers(column, ".")
    by_comma, bad_by_comma = parse_numbers(column, ",")
    if (bad_by_point & bad_by_comma).mean() >= 0.5:
        return {}
    two_readings = np.isfinite(by_point) & np.isfinite(by_comma) & (by_point != by_comma)
    sorts = {
        "needs a point": bad_by_comma & ~bad_by_point,
        "needs a comma": bad_by_point & ~bad_by_comma,
        "1,234": two_readings & column.str.contains(",", regex=False).to_numpy(),
        "1.234": two_readings,
    }
    return {
        sort: f"{column[cells].iloc[0]!r} in row {column.index[cells][0]} of {column.name!r}"
        for sort, cells in sorts.items()
        if cells.any()
    }
