"""Putting a table, with the columns of a model's answers or of an audit, into a workbook."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mdc_lightning.errors import note
from mdc_lightning.files import atomic
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.labels import Column
from mdc_lightning.reporting.workbook import guidance
from mdc_lightning.reporting.workbook.guidance import Instruction
from mdc_lightning.reporting.workbook.keeping import losses, save_with_results
from mdc_lightning.reporting.workbook.sheet import Sheet, check_size
from mdc_lightning.reporting.workbook.thumbnails import add_thumbnails, photo_columns
from mdc_lightning.reporting.workbook.values import GENERAL, Value, Values, as_found, as_names, as_numbers, as_texts
from mdc_lightning.schema import Schema
from mdc_lightning.tables.guesses import CONFIDENCE, GUESS, SUGGESTION, answered_columns, companion_columns
from mdc_lightning.tables.sheets import is_workbook, record_photo_root
from mdc_lightning.tables.spellings import in_style_of, natural_order
from mdc_lightning.tables.table import Table

_BESIDE_LABEL = (CONFIDENCE, SUGGESTION, SUGGESTION + CONFIDENCE)
_MOST_FROZEN_COLUMNS = 2
_CLOSING = (
    Instruction(
        "Sort and filter",
        "Use the arrows in the header, which keep each row and its photo together. Do not delete, rename or sort "
        "single columns: the added ones tell the model's answers from yours.",
    ),
    Instruction(
        "When you are done", "Save as .xlsx. Give it to `mdc run` in place of the first table, with the same options."
    ),
)


def write_workbook(
    table: Table,
    cells: pd.DataFrame,
    schema: Schema,
    path: Path,
    *,
    doubtful: Mapping[str, np.ndarray],
    order: np.ndarray,
    instructions: Sequence[Instruction],
) -> None:
    """Write a workbook to review. If the table came from one, this is a copy of it with more columns.

    Args:
        table: The person's whole table as it was read, or one with no columns if the workbook is to hold none.
        cells: The same rows as they are to be, as text.
        schema: The model's.
        path: The file, which appears only when it is whole.
        doubtful: By column, ``(rows,)``: true for the cells to colour.
        order: The rows' positions, the most doubtful first.
        instructions: For the reviewer.
    """
    check_size(*cells.shape)
    shown = replace(table, cells=cells)
    labels = {name: own for own in schema.labels.columns if (name := shown.find(own.name))}
    source = table.source
    sheet = Sheet.open(source, table.cells) if isinstance(source, Path) and is_workbook(source) else None
    if sheet and sheet.headers:  # A sheet that was read with no header has no row for the new columns' names.
        # A column that is gone, such as an earlier fill's `error`, is emptied, so that no cell moves.
        cells = cells.assign(**{name: "" for name in table.cells if name not in cells})
    else:
        sheet, cells = Sheet.new(len(cells)), cells[_with_evidence_beside(list(cells), labels)]
    choices = _write_cells(sheet, replace(table, cells=cells), schema, labels)
    guidance.add_drop_downs(sheet, choices)
    guidance.show_progress(sheet, list(labels))
    for name, rows in doubtful.items():
        guidance.colour_doubtful(sheet, name, rows.tolist())
    photos = photo_columns(shown, schema.photos)
    if photos:
        add_thumbnails(sheet, shown, schema.photos, order)
        files = (Path(file).absolute() for file in next(iter(photos.values())) if isinstance(file, str))
        root = table.root.absolute()
        names = (file.relative_to(root).as_posix() for file in files if file.is_relative_to(root))
        record_photo_root(sheet.worksheet.parent, path, table.root, names)
    first_photo = min((sheet.columns[name] for name in photos), default=0)
    sheet.freeze(first_photo if first_photo <= _MOST_FROZEN_COLUMNS else 0)
    sheet.filter_all_columns()
    guidance.add_instructions(sheet, [*instructions, *_CLOSING, *_admit_losses(sheet.original, path)])
    _save(sheet, path)


def _with_evidence_beside(names: list[str], labels: Collection[str]) -> list[str]:
    """The columns, with those that a reviewer reads beside a label moved there."""
    beside = {label: [label + suffix for suffix in _BESIDE_LABEL if label + suffix in names] for label in labels}
    moved = {name for own in beside.values() for name in own}
    return [name for first in names if first not in moved for name in (first, *beside.get(first, []))]


def _write_cells(sheet: Sheet, table: Table, schema: Schema, labels: Mapping[str, Column]) -> dict[str, list[Value]]:
    """Returns what each label column's drop-down offers."""
    cells, declared = table.cells, _declared_text(table.source)
    ours = companion_columns(list(cells), answered_columns(cells, labels, table.source))
    inputs = {table.find(name): own for name, own in schema.inputs.items()}
    names = {*inputs, *photo_columns(table, schema.photos), schema.group}
    choices, of_labels = {}, dict[str, Values]()
    for name, own in labels.items():
        classes = _classes(own, table.label_column(name), schema)
        kin = [name + suffix for suffix in ("", GUESS, SUGGESTION) if name + suffix in cells]
        every = pd.concat([pd.Series(classes, dtype="str"), *(cells[column] for column in kin)])
        values = as_texts(every) if name in declared or sheet.holds_text(name) else as_names(every)
        choices[name] = [values[label] for label in classes]
        of_labels |= dict.fromkeys(kin, values)

    def values_of(name: str) -> Values:
        if name in ours and name.endswith(CONFIDENCE):
            return {cell: _as_percentage(value) for cell, value in as_found(cells[name]).items()}
        if name in declared:
            return as_texts(cells[name])
        if isinstance(inputs.get(name), NumberInput):
            return as_numbers(cells[name], table.decimal or ".")
        return as_names(cells[name]) if name in names else as_found(cells[name], table.decimal)

    for name in cells:
        if name not in sheet.cells or (cells[name].to_numpy() != sheet.cells[name].to_numpy()).any():
            sheet.write(name, cells[name], of_labels.get(name) or values_of(name))
    return choices


def _as_percentage(value: Value) -> Value:
    return Value(value.content, "0%") if value.format == GENERAL or value.format.startswith("0") else value


def _classes(column: Column, written: pd.Series, schema: Schema) -> list[str]:
    """The model's classes as the table spells them, and the table's own: with several values, its combinations."""
    merged = column.several.merged if column.several else schema.merged.get(column.name, [])
    known = [*column.classes, *merged]
    style = in_style_of(written, known)
    singles = {style.get(name, name) for name in known}
    others = set(written.unique()) - singles - {""}
    if column.several:
        return _in_order(singles) + _in_order(others)
    return _in_order(singles | others)


def _in_order(classes: set[str]) -> list[str]:
    return sorted(classes, key=lambda name: (natural_order(name.casefold()), name))


def _declared_text(source: object) -> set[str]:
    """The columns that a file with types of its own holds as text, even if they look like numbers."""
    if not isinstance(source, Path):
        return set()
    if source.suffix.lower() == ".parquet":
        return {field.name for field in pq.read_schema(source) if field.type in (pa.string(), pa.large_string())}
    if source.suffix.lower() == ".jsonl":
        with source.open(encoding="utf-8-sig", errors="replace") as file:
            records = (dict(json.loads(line)) for line in file if line.strip())
            return {name for record in records for name, value in record.items() if isinstance(value, str) and value}
    return set()


def _admit_losses(original: Path | None, path: Path) -> list[Instruction]:
    if not original or not (lost := "; ".join(losses(original))):
        return []
    note(f"{path} lacks these of {original}, which is unchanged: {lost}.")
    return [Instruction("Not copied", f"This copy lacks these of the original workbook: {lost}.")]


def _save(sheet: Sheet, path: Path) -> None:
    book = sheet.worksheet.parent
    book.active = sheet.worksheet
    for other in book.worksheets:  # With two sheets selected, Excel would type into both.
        other.sheet_view.tabSelected = other is sheet.worksheet
    with atomic(path) as scratch:
        if sheet.original:
            save_with_results(book, sheet.original, scratch)
        else:
            book.save(scratch)
