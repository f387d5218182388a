"""From a table's feature columns to the floats that a model takes.

The encoding is a list with one plain dict per column, so that it can travel in a checkpoint:
``{"name", "mean", "std", "gaps"}`` for numbers, ``{"name", "categories"}`` for anything else.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.data.numbers import Decimal, parse_numbers
from mdc_lightning.data.tables import need_column
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.labels import likeness, lookalikes

Column = dict[str, Any]

MAX_CATEGORIES = 256
LIMIT = 1e4


def looks_unique(column: pd.Series) -> bool:
    """Whether a column's values hardly repeat, as those of an identifier or of free text."""
    filled = column[column != ""]
    distinct = filled.nunique()
    return distinct == len(filled) >= 10 or distinct > max(30, len(filled) / 2)


def named_like_id(name: str) -> bool:
    return bool(re.search(r"(?i:^(id|index|row|unnamed: 0)$|[_ -]id$)|[a-z]I[dD]$", name))


def _holds_dates(column: pd.Series) -> bool:
    """Whether a column has more dates than could serve as categories."""
    return _mostly(column, r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([ T].*)?")


def _holds_quantities(column: pd.Series) -> bool:
    """The same for the likes of ``$12``, ``40%`` and ``3.5 kg``."""
    return _mostly(column, r"\W{0,3}\d[\d.,' ]*(\W{0,3}| [a-zA-Z]{1,3})")


def _mostly(column: pd.Series, pattern: str) -> bool:
    values = column[column != ""].drop_duplicates()
    return (len(values) > 30 or looks_unique(column)) and values.str.fullmatch(pattern).mean() >= 0.5


def fit_encoding(
    table: pd.DataFrame, train: np.ndarray, decimal: Decimal, categorical: Collection[str], source: object
) -> list[Column]:
    """Tell numbers from categories on all rows; take means, spreads and categories from the rows ``train``."""
    encoding = []
    for name in table:
        column = table[name]
        values, bad = parse_numbers(column, decimal)
        declared = name in categorical
        numeric = not declared and bad.sum() <= np.isfinite(values).sum()
        if not declared and not numeric and _holds_dates(column):
            note(f"{source}: column {name!r} holds dates, so it is no feature. Derive columns such as the month.")
        elif not declared and not numeric and _holds_quantities(column):
            raise InputError(
                f"{source}: column {name!r} holds numbers among signs, units or words, such as "
                f"{column[bad].iloc[0]!r} in row {column.index[bad][0]}. Leave the bare numbers, declare a gap with "
                "--data.missing, or name the column in --data.categorical."
            )
        elif not declared and (named_like_id(name) or not numeric) and looks_unique(column):
            note(f"{source}: column {name!r} looks like an identifier or free text, so it is no feature.")
        elif numeric:
            _refuse_text(column, bad, source, ", or name the column in --data.categorical")
            seen = values[train][np.isfinite(values[train])]
            mean, std = (seen.mean(), seen.std()) if len(seen) else (0.0, 0.0)
            std = std if std > 1e-12 * abs(mean) else 1.0
            encoding.append({"name": name, "mean": float(mean), "std": float(std), "gaps": len(seen) < len(train)})
        else:
            tally = column.iloc[train].str.normalize("NFC").value_counts().sort_index()
            commonest = tally.drop("", errors="ignore").nlargest(MAX_CATEGORIES)
            encoding.append({"name": name, "categories": sorted(commonest.index)})
    check(sum(map(width_of, encoding)), f"{source} has no feature column beside its labels.")
    return encoding


def width_of(column: Column) -> int:
    """How many floats a column becomes: one per category, or its value and perhaps a flag for gaps."""
    return len(column["categories"]) if "categories" in column else 1 + column["gaps"]


def encode(table: pd.DataFrame, encoding: Sequence[Column], decimal: Decimal, source: object) -> np.ndarray:
    """``(rows, width)`` float32. A gap takes the training mean, and an unknown category is all zeros."""
    encoded = np.zeros((len(table), sum(map(width_of, encoding))), dtype=np.float32)
    start = 0
    for entry in encoding:
        name = entry["name"]
        column = table[name if name in table else need_column(table.columns, name, source)]
        if "categories" in entry:
            found = _find_categories(column, entry["categories"], source)
            encoded[found >= 0, start + found[found >= 0]] = 1
        else:
            values, bad = parse_numbers(column, decimal)
            _refuse_text(column, bad, source)
            if not entry["gaps"] and np.isnan(values).any():
                note(f"{source}: {name!r} has gaps, which no training row had. They take its mean.")
            encoded[:, start] = np.nan_to_num((values - entry["mean"]) / entry["std"]).clip(-LIMIT, LIMIT)
            if entry["gaps"]:
                encoded[:, start + 1] = np.isnan(values)
        start += width_of(entry)
    return encoded


def _find_categories(column: pd.Series, categories: list[str], source: object) -> np.ndarray:
    """Each cell's category, or -1. A new spelling, such as ``North`` for ``north``, finds the only one like it."""
    doubtful = {name for group in lookalikes(categories) for name in group}
    alike = {likeness(name): k for k, name in enumerate(categories) if name not in doubtful and likeness(name)}
    exact = {name: k for k, name in enumerate(categories)}
    codes, values = pd.factorize(column)
    found = np.array([exact.get(value, alike.get(likeness(value), -1)) for value in values.str.normalize("NFC")], int)
    if len(categories) < MAX_CATEGORIES and len(unknown := values[(found < 0) & (values != "")]):
        note(f"{source}: {column.name!r} has values that no training row had, which count as gaps: {listed(unknown)}.")
    return found[codes]


def _refuse_text(column: pd.Series, bad: np.ndarray, source: object, other_mend: str = "") -> None:
    if bad.any():
        raise InputError(
            f"{source}, row {column.index[bad][0]}: {column[bad].iloc[0]!r} in the numeric column {column.name!r} "
            f"is not a finite number. Mend it, or declare it a gap with --data.missing{other_mend}."
        )
