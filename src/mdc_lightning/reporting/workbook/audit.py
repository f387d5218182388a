"""The workbook of ``mdc audit``."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, listed
from mdc_lightning.reporting.workbook.guidance import AMBER, GREEN, Instruction
from mdc_lightning.reporting.workbook.thumbnails import MAX_THUMBNAILS
from mdc_lightning.reporting.workbook.writing import write_workbook
from mdc_lightning.schema import Schema
from mdc_lightning.tables.benchmark_formats import is_described
from mdc_lightning.tables.cells import spell
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.guesses import CONFIDENCE, GUESS, RANK, ROW, SUGGESTION, audit_columns
from mdc_lightning.tables.reading import read_table
from mdc_lightning.tables.sheets import is_workbook
from mdc_lightning.tables.table import Table

_INSTRUCTIONS = (
    Instruction(
        "Worst first",
        f"Click the arrow on {RANK} and sort ascending. Sorting by {ROW} puts the rows back in their order.",
    ),
    Instruction(
        "Amber",
        "A model that never saw this row doubts its label. The model may be the one that is wrong: you decide.",
        AMBER,
    ),
    Instruction("To correct a label", "Pick a class from the cell's drop-down, or type one. It may be a new class."),
    Instruction("To keep a label", f"Leave it. To tick it off, delete its cell in the column ending in {SUGGESTION}."),
    Instruction("Green", "You have taken the suggestion, or deleted it. Only the label columns are trained on.", GREEN),
)


def write_audit_workbook(
    findings: pd.DataFrame, table: Table, schema: Schema, path: str | Path, dialect: Dialect = DETECT
) -> None:
    """Write the person's whole table, with a suggestion for each label that the audit disagrees with.

    Args:
        findings: A line for each labelled cell, worst first, with ``position`` (as in ``Table.positions``),
            ``dimension``, ``label``, ``suggestion``, ``confidence`` (in the suggestion) and ``doubtful``.
        table: As it was read. It may lack rows and a model's guesses: a file is read again for those.
        schema: Of the audit's models.
        path: The ``.xlsx`` file.
        dialect: How the table's file was read.
    """
    table = schema.with_decimal(_whole(table, dialect))
    cells = table.cells.set_axis(table.positions)
    # What an earlier audit said goes, but not its account of the rows' first order.
    added = {name: pd.Series("", cells.index) for name in audit_columns(list(cells)) if name != ROW}
    doubtful = {}
    for dimension, own in findings.groupby("dimension", sort=False):
        name, own = table.need(dimension), own.set_index("position")
        if name + GUESS in cells and name + CONFIDENCE in cells:
            # A corrected guess is confirmed too, or taking a suggestion equal to the guess would undo the label.
            cells[name + CONFIDENCE] = cells[name + CONFIDENCE].mask(cells.index.isin(own.index), "")
        disputed = own[(own["suggestion"] != own["label"]) | own["doubtful"]]
        added[name + SUGGESTION] = disputed["suggestion"]
        added[name + SUGGESTION + CONFIDENCE] = disputed["confidence"].astype(float).round(6)
        doubtful[name + SUGGESTION] = doubtful[name] = cells.index.isin(own.index[own["doubtful"]])
    worst_first = findings["position"].drop_duplicates()
    added[RANK] = pd.Series(np.arange(1, len(worst_first) + 1), worst_first)
    taken = [name for name in added if name in cells and name not in audit_columns(list(cells))]
    check(not taken, f"{table.source} already has {listed(taken)}, which the audit would overwrite. Rename them.")
    if ROW not in cells:
        added[ROW] = pd.Series(np.arange(1, len(cells) + 1), cells.index)
    added = {name: added[name].reindex(cells.index) for name in _in_order(list(added), list(cells))}
    cells = cells.assign(**{name: column.map(spell).astype("str") for name, column in added.items()})
    order = np.argsort(added[RANK].to_numpy(float), kind="stable")
    if schema.photos and len(cells) > MAX_THUMBNAILS and not is_workbook(str(table.source)):
        # Only the rows near the top can have thumbnails, so the worst go there.
        table, cells, doubtful = table.take(order), cells.iloc[order], {n: rows[order] for n, rows in doubtful.items()}
        order = np.arange(len(order))
    write_workbook(table, cells, schema, Path(path), doubtful=doubtful, order=order, instructions=_INSTRUCTIONS)


def _in_order(added: list[str], columns: list[str]) -> list[str]:
    """Suggestions in the order of their label columns, and then the rest."""
    places = {name + SUGGESTION: place for place, name in enumerate(columns)}
    return sorted(added, key=lambda name: places.get(name.removesuffix(CONFIDENCE), len(columns)))


def _whole(table: Table, dialect: Dialect) -> Table:
    """With every row and cell of its file, if its columns are a file's."""
    if not isinstance(table.source, Path) or not table.source.is_file() or is_described(table.source):
        return table
    cells = read_table(table.source, dialect)
    return replace(table, cells=cells, kept=None) if list(cells) == list(table.cells) else table
