"""A table's label columns as classes: one spelling for each, and the rare ones merged."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, listed, note
from mdc_lightning.multi_valued import OTHER, MultiValued
from mdc_lightning.tables.limits import check_labels
from mdc_lightning.tables.several import sign_of_several
from mdc_lightning.tables.spellings import respell
from mdc_lightning.tables.table import Table

MAX_CLASSES = 10_000
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def label_cells(
    table: Table,
    columns: Mapping[str, str],
    known: Mapping[str, Collection[str]],
    exact: bool,
    multi_valued: Sequence[MultiValued] = (),
) -> pd.DataFrame:
    """Each dimension's cells.

    Args:
        table: Where they are.
        columns: By the name that a model gives it, each label column.
        known: By dimension, classes whose spelling is settled.
        exact: Take every label as written.
        multi_valued: The columns that make a dimension of each of their values.
    """
    groups, cells = {own.name: own for own in multi_valued}, {}
    for name, column in columns.items():
        written = table.label_column(column)
        if name in groups:
            cells.update(groups[name].expand(written, exact, table.source).items())
        else:
            check_labels(written, table.source)
            cells[name] = respell(written, known.get(name, ()), exact, table.source)
    return pd.DataFrame(cells, index=table.cells.index)


def ask_about_several_values(table: Table, columns: Collection[str], answered: bool) -> None:
    """Stop at any of some label columns that seems to hold several values in a cell.

    A user who has named other such columns has ``answered`` already, and only gets a note.
    """
    for column in columns:
        if example := sign_of_several(table.label_column(column)):
            check(
                answered,
                f"{table.source}: does a cell of {column!r} hold several values, as in {example!r}? If so, give "
                f"--data.multi_valued {column!r}. If each cell is one class, give --data.exact_labels true.",
            )
            note(f"{table.source}: {example!r} is one class, as --data.multi_valued does not name {column!r}.")


def check_classes(cells: pd.DataFrame, source: object) -> None:
    """Refuse to train on a spreadsheet's errors, or on more classes than the limit."""
    for name, column in cells.items():
        classes = set(column.unique()) - {""}
        faults = sorted(classes & _SPREADSHEET_ERRORS)
        check(
            not faults,
            f"{source}: column {name!r} holds a spreadsheet's error, {listed(faults)}. Mend it, or declare it a gap "
            "with --data.missing.",
        )
        check(
            len(classes) <= MAX_CLASSES,
            f"{source}: column {name!r} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.",
        )


def rare_classes(cells: pd.DataFrame, least: int) -> dict[str, list[str]]:
    """By dimension, the classes with fewer than ``least`` rows."""
    tallies = {name: column[column != ""].value_counts() for name, column in cells.items()}
    return {name: sorted(tally.index[tally < least]) for name, tally in tallies.items() if (tally < least).any()}


def merge_classes(cells: pd.DataFrame, merged: dict[str, list[str]]) -> pd.DataFrame:
    """Rename the given classes to ``other``."""
    return cells.mask(cells.isin(merged), OTHER) if merged else cells


def class_codes(cells: pd.DataFrame) -> np.ndarray:
    """``(rows, dimensions)``: a number for each class, and -1 for an empty cell. There is at least one dimension."""
    codes = np.zeros((len(cells), max(1, cells.shape[1])), dtype=int)
    for j, (_, column) in enumerate(cells.items()):
        codes[:, j] = pd.factorize(column.mask(column == ""), sort=True)[0]
    return codes
