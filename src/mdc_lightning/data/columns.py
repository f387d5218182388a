"""Which columns are labels, and their cells."""

import pandas as pd

from mdc_lightning.data.encoding import looks_unique
from mdc_lightning.data.tables import need_column
from mdc_lightning.errors import check, listed, note

MAX_DIMENSIONS = 1_000
MAX_CLASSES = 10_000
OTHER = "other"
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def plausible_labels(table: pd.DataFrame, names: list[str], source: object) -> list[str]:
    """Of columns that nobody named as labels, those with something to learn. An identifier is refused."""
    unique = [name for name in names if looks_unique(table[name])]
    constant = [name for name in names if table[name][table[name] != ""].nunique() < 2]
    labels = [name for name in names if name not in unique + constant]
    check(
        not unique,
        f"{source}: the values of {listed(unique)} hardly repeat, as in an identifier or free text. "
        f"Name the label columns with --labels{f', perhaps {listed(labels)}' if labels else ''}.",
    )
    if constant:
        note(f"{source}: leaving out {listed(constant)}, where there is only one class or none.")
    return labels


def label_columns(table: pd.DataFrame, names: list[str], source: object) -> list[str]:
    """Find the label columns, and hold them to the limits."""
    check(names, f"{source} has no label column with two classes or more.")
    check(
        len(names) <= MAX_DIMENSIONS,
        f"{source} has {len(names):,} label columns; the limit is {MAX_DIMENSIONS:,}.",
    )
    columns = list(dict.fromkeys(need_column(table.columns, name, source) for name in names))
    for name in columns:
        values = set(table[name].unique()) - {""}
        classes, faults = len(values), sorted(values & _SPREADSHEET_ERRORS)
        check(
            not faults,
            f"{source}: column {name!r} holds a spreadsheet's error, {listed(faults)}. Mend it, or declare it a gap "
            "with --data.missing.",
        )
        check(
            classes <= MAX_CLASSES,
            f"{source}: column {name!r} has {classes:,} classes; the limit is {MAX_CLASSES:,}.",
        )
        clash = name in ("row", "error") or any(name in (f"{c}_confidence", f"{c}_review") for c in columns)
        check(
            not clash,
            f"{source}: a table of predictions has its own column {name!r}. Rename the label column.",
        )
    return columns


def label_cells(table: pd.DataFrame, columns: dict[str, str]) -> pd.DataFrame:
    """Each dimension's cells, with one spelling for accents and for spaces that look alike."""

    def spell(column: pd.Series) -> pd.Series:
        codes, values = pd.factorize(column)
        return pd.Series(values.str.normalize("NFC").str.replace("\xa0", " ").take(codes), index=column.index)

    return pd.DataFrame({name: spell(table[column]) for name, column in columns.items()}, index=table.index)


def rare_classes(cells: pd.DataFrame, least: int) -> dict[str, list[str]]:
    """By dimension, the classes with fewer than ``least`` rows."""
    tallies = {name: column[column != ""].value_counts() for name, column in cells.items()}
    return {name: sorted(tally.index[tally < least]) for name, tally in tallies.items() if (tally < least).any()}


def merge_classes(cells: pd.DataFrame, merged: dict[str, list[str]]) -> pd.DataFrame:
    """Rename the given classes to ``other``."""
    return cells.mask(cells.isin(merged), OTHER) if merged else cells
