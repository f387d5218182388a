"""From a table's text to a spreadsheet's numbers, dates and text. What might be a code stays text."""

import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError
from mdc_lightning.tables.cells import spell
from mdc_lightning.tables.layout import FORMULA
from mdc_lightning.tables.numbers import Decimal, decimal_mark, parse_numbers
from mdc_lightning.tables.sheets import escape

GENERAL, TEXT = "General", "@"
_MOST_DIGITS = 15  # A spreadsheet turns later digits into zeros.
_DIGITS_SHOWN = 11  # In the general format, a longer number is shown as 1.23E+11.
_NUMBER = r"-?(0|[1-9]\d*)([.,]\d+)?([eE][+-]\d+)?|-?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+,\d+)"
_DATE = r"(\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{4})([ T][\d:]+)?"
_DATE_FORMATS = {
    "%Y-%m-%d": "yyyy-mm-dd",
    "%Y-%m-%d %H:%M": "yyyy-mm-dd hh:mm",
    "%Y-%m-%d %H:%M:%S": "yyyy-mm-dd hh:mm:ss",
    "%Y-%m-%dT%H:%M:%S": 'yyyy-mm-dd"T"hh:mm:ss',
    "%Y/%m/%d": r"yyyy\/mm\/dd",
    "%d.%m.%Y": r"dd\.mm\.yyyy",
    "%d/%m/%Y": r"dd\/mm\/yyyy",
    "%m/%d/%Y": r"mm\/dd\/yyyy",
}
_FIRST_DATE = datetime(1900, 3, 1)  # Spreadsheets disagree on earlier ones.
_TRUTHS = {"True": True, "False": False}


class Value(NamedTuple):
    """What a cell holds, and its number format."""

    content: str | float | bool | datetime
    format: str = GENERAL


Values = dict[str, Value]


def as_texts(cells: pd.Series) -> Values:
    """By each distinct cell that is not empty, its value as text."""
    # Reading takes an apostrophe off before a formula's sign, so one that belongs to the text needs another.
    guarded = {cell: f"'{cell}" if re.match(f"'{FORMULA}", cell) else cell for cell in cells.unique() if cell}
    return {cell: Value(escape(text), TEXT) for cell, text in guarded.items()}


def as_numbers(cells: pd.Series, decimal: Decimal) -> Values:
    """As :func:`as_texts`, for a column that is known to hold numbers. A gap such as ``n/a`` stays text."""
    distinct = pd.Series(cells.unique(), dtype="str")
    numbers, _ = parse_numbers(distinct, decimal)
    is_number = np.isfinite(numbers) & ~_is_too_long(distinct)
    pairs = zip(distinct[is_number], numbers[is_number].tolist(), strict=True)
    return as_texts(distinct[~is_number]) | {cell: Value(number, _format(cell, decimal)) for cell, number in pairs}


def as_found(cells: pd.Series, usual: Decimal | None = None) -> Values:
    """As :func:`as_texts`, but as numbers, dates or truth values if the whole column is such.

    Args:
        cells: A column.
        usual: The decimal mark of the table's other columns, if it is known.
    """
    distinct = pd.Series(cells[cells != ""].unique(), dtype="str")
    if decimal := _decimal_of_numbers(distinct, usual):
        return as_numbers(distinct, decimal)
    return _as_dates(distinct) or _as_truths(distinct) or as_texts(distinct)


def as_names(cells: pd.Series) -> Values:
    """As :func:`as_found`, for classes and the like, each of which must read back exactly as it is spelled."""
    found = as_found(cells)
    is_exact = all(value.format == TEXT or spell(value.content) == cell for cell, value in found.items())
    return found if is_exact else as_texts(cells)


def _is_too_long(cells: pd.Series) -> np.ndarray:
    return cells.str.fullmatch(rf"[+-]?\d{{{_MOST_DIGITS + 1},}}").to_numpy()


def _decimal_of_numbers(distinct: pd.Series, usual: Decimal | None) -> Decimal | None:
    """The decimal mark of a column that holds only numbers and gaps. None for any other, or if it is ambiguous."""
    looks_numeric = distinct.str.fullmatch(_NUMBER).to_numpy()
    if not looks_numeric.any() or _is_too_long(distinct).any():
        return None
    try:
        decimal = decimal_mark([distinct[looks_numeric]], "", usual)
    except InputError:
        return None
    numbers, bad = parse_numbers(distinct, decimal)
    has_codes = (np.isfinite(numbers) & ~looks_numeric).any()  # Such as 007, or +4930123.
    return None if bad.any() or has_codes else decimal


def _format(cell: str, decimal: Decimal) -> str:
    """Show a number as it was written: 12.50 with its zero, and a bar code with all its digits."""
    whole, _, fraction = cell.lstrip("+-").partition(decimal)
    if "e" in cell.lower() or (whole.isdigit() and len(whole) <= _DIGITS_SHOWN and not fraction.endswith("0")):
        return GENERAL
    return ("0" if whole.isdigit() else "#,##0") + ("." + "0" * len(fraction) if fraction else "")


def _as_dates(distinct: pd.Series) -> Values:
    """Nothing, unless exactly one spelling fits every cell: 01/02/2024 alone could be either of two days."""
    if not distinct.str.fullmatch(_DATE).all():
        return {}
    if distinct.str.contains(" ").any():  # A typed table's midnight is spelled as the day alone.
        whole = distinct.where(distinct.str.contains(" "), distinct + " 00:00:00")
    else:
        whole = distinct
    readings = {shown: pd.to_datetime(whole, format=own, errors="coerce") for own, shown in _DATE_FORMATS.items()}
    fitting = [shown for shown, moments in readings.items() if (moments >= _FIRST_DATE).all()]
    if len(fitting) != 1:
        return {}
    moments = readings[fitting[0]].dt.to_pydatetime()
    return {cell: Value(moment, fitting[0]) for cell, moment in zip(distinct, moments, strict=True)}


def _as_truths(distinct: pd.Series) -> Values:
    return {cell: Value(_TRUTHS[cell]) for cell in distinct} if distinct.isin(_TRUTHS).all() else {}
