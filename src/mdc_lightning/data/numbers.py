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
    numeric = ~text.str.contains(thousands, regex=False)
    text = text.str.replace(decimal, ".")
    numeric &= text.str.fullmatch(_PLAIN)
    values = _cast(text.where(numeric, ""))
    return values, (~numeric & ~column.str.lower().isin(_GAPS)).to_numpy() | np.isinf(values)


def decimal_mark(table: pd.DataFrame, source: object, usual: Decimal | None = None) -> Decimal:
    """Work out from all the columns whether numbers have a decimal point or a decimal comma.

    Args:
        table: Cells, of which only the mostly numeric columns count.
        source: For messages.
        usual: The mark of the table that a model was trained on.
    """
    if usual != "," and not any(table[name].str.contains(",", regex=False).any() for name in table):
        return "."
    found: dict[str, str] = {}  # The first cell of each kind.
    for name in table:
        column = table[name]
        (by_point, no_point), (by_comma, no_comma) = parse_numbers(column, "."), parse_numbers(column, ",")
        either = np.isfinite(by_point) & np.isfinite(by_comma) & (by_point != by_comma)
        has_comma = column.str.contains(",", regex=False).to_numpy()
        kinds = {".": no_comma & ~no_point, ",": no_point & ~no_comma, "1,234": either & has_comma, "1.234": either}
        for kind, cells in kinds.items():
            if cells.any() and (no_point & no_comma).mean() < 0.5:
                found.setdefault(kind, f"{column[cells].iloc[0]!r} in row {column.index[cells][0]} of {name!r}")
    if "." in found and "," in found:
        raise InputError(f"{source} has both decimal marks: {found['.']}, and {found[',']}. Use one.")
    if "." in found or "," in found:
        return "." if "." in found else ","
    doubtful = found.get("1,234") or (usual == "," and found.get("1.234"))
    if doubtful:
        raise InputError(f"{source}: {doubtful} could mark decimals or thousands. Set --data.decimal to ',' or '.'.")
    return usual or "."
