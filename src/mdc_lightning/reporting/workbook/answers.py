"""The workbook of ``mdc classify``."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.inputs.described_folders import read_folder
from mdc_lightning.inputs.paths import IMAGE_COLUMN, SUFFIXES, find_images, given_pattern
from mdc_lightning.inputs.photo import NAME
from mdc_lightning.inputs.rows import with_absent_columns
from mdc_lightning.reporting.workbook.guidance import AMBER, BLUE, GREEN, Instruction
from mdc_lightning.reporting.workbook.sheet import check_size
from mdc_lightning.reporting.workbook.writing import write_workbook
from mdc_lightning.schema import Schema
from mdc_lightning.tables.benchmark_formats import is_described, read_described
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.embedded import EMBEDDED, shown_name
from mdc_lightning.tables.guesses import CONFIDENCE, GUESS, REVIEW, UNFAMILIAR, untouched
from mdc_lightning.tables.numbers import parse_numbers
from mdc_lightning.tables.reading import read_chunks
from mdc_lightning.tables.sheets import photo_root
from mdc_lightning.tables.table import Table
from mdc_lightning.tables.writers import spelled_vectors

DOUBTFUL_UNDER = 0.8


def table_to_fill(path: Path, schema: Schema, **options: Any) -> Table:
    """Read the input of ``classify``, and refuse it before any row is labelled if no workbook could hold it.

    Args:
        path: A photo, a folder or a table.
        schema: The model's.
        options: Those of ``Model.classify``.

    Returns:
        With ``fill``, the whole table. Otherwise one with no columns, which only says where the photos are; its
        ``photos`` are the cells of the main photo, if those lie inside the table.
    """
    described = read_folder(path, unlisted=True) if path.is_dir() else None
    if described is None and (not path.is_file() or path.suffix.lower() in SUFFIXES):
        check_size(sum(1 for _ in find_images(path)) if path.is_dir() else 1, 1)
        return Table(pd.DataFrame(), pattern=IMAGE_COLUMN)
    dialect, fill, download = Dialect.of(options), options.get("fill"), bool(options.get("download"))
    pattern = given_pattern(options.get("image_column"), options.get("image_pattern"))
    root, chunks, rows, photos = photo_root(path) if described is None else path, [], 0, list[str]()
    for chunk in _chunks(path, dialect) if described is None else [described]:
        rows += len(chunk)
        check_size(rows, chunk.shape[1] if fill else 1)
        chunks += [chunk] if fill else []
        if schema.photos and not fill:
            own = with_absent_columns(Table(chunk, path, pattern=pattern), schema.inputs)
            photos += [cell for cell in schema.photos[0].cells(own) if cell.startswith(EMBEDDED)]
    if not fill:
        return Table(pd.DataFrame(), root=root, pattern=IMAGE_COLUMN, photos=photos, download=download)
    markers = schema.markers.plus(*map(options.get, ("missing", "missing_labels", "missing_inputs")))
    table = Table(pd.concat(chunks), path, root, markers, options.get("decimal"), pattern, download=download)
    return schema.with_decimal(table)


def _chunks(path: Path, dialect: Dialect) -> Iterable[pd.DataFrame]:
    return [read_described(path, dialect).table] if is_described(path) else read_chunks(path, dialect)


def write_answer_workbook(pieces: Iterable[pd.DataFrame], table: Table, schema: Schema, path: str | Path) -> None:
    """Write a model's answers so that a person can correct and confirm them.

    Args:
        pieces: Of ``Model.stream``.
        table: From :func:`table_to_fill`.
        schema: The model's.
        path: The ``.xlsx`` file.
    """
    cells = _gathered(pieces)
    if table.photos:  # The name of a photo inside another table would not find it.
        cells[NAME] = cells[NAME].map({shown_name(cell): cell for cell in table.photos}).fillna(cells[NAME])
    shown = replace(table, cells=cells)
    labels = [name for name in map(shown.find, schema.labels.column_names) if name and name + CONFIDENCE in cells]
    if table.cells.columns.empty:  # Every label is a guess, and needs a copy by which a correction is seen.
        cells = cells.assign(**{name + GUESS: cells[name] for name in labels})
    doubtful, doubts = {}, np.zeros(len(cells))
    for name in labels:
        is_guess = untouched(cells, name).to_numpy()
        confidence, _ = parse_numbers(cells[name + CONFIDENCE], ".")
        doubtful[name + CONFIDENCE] = doubtful[name] = is_guess & _needs_review(cells, name, confidence)
        doubts = np.fmax(doubts, is_guess * (1 - confidence) + doubtful[name])
    if UNFAMILIAR in cells:
        doubtful[UNFAMILIAR] = _is_true(cells[UNFAMILIAR])
    order = np.argsort(-doubts, kind="stable")
    write_workbook(table, cells, schema, Path(path), doubtful=doubtful, order=order, instructions=_instructions(cells))


def _gathered(pieces: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """All the pieces as text. Too large a table is refused as soon as that shows."""
    texts, rows = [], 0
    for piece in pieces:
        rows += len(piece)
        check_size(rows, piece.shape[1])
        texts.append(as_text(piece.apply(spelled_vectors)))
    return pd.concat(texts, ignore_index=True).fillna("")


def _needs_review(cells: pd.DataFrame, name: str, confidence: np.ndarray) -> np.ndarray:
    """By ``<name>_review`` where a cell has it, and otherwise by its confidence and its row."""
    nothing = pd.Series("", cells.index, dtype="str")
    review = cells.get(name + REVIEW, nothing)
    is_unsure = (confidence < DOUBTFUL_UNDER) | _is_true(cells.get(UNFAMILIAR, nothing))
    return np.where(review == "", is_unsure, _is_true(review))


def _is_true(column: pd.Series) -> np.ndarray:
    return (column.str.lower() == "true").to_numpy()


def _instructions(cells: pd.DataFrame) -> list[Instruction]:
    has_review = any(name.endswith(REVIEW) and _is_true(cells[name]).any() for name in cells)
    reason = (
        "to reach the accuracy that was asked for" if has_review else f"its confidence is under {DOUBTFUL_UNDER:.0%}"
    )
    lines = [
        Instruction("Blue italics", "A model's guess. It is not trained on until you correct or confirm it.", BLUE),
        Instruction("Amber", f"A doubtful guess. Check it first: {reason}.", AMBER),
        Instruction(
            "To correct a guess",
            "Pick a class from the cell's drop-down, or type one. It may be a new class. Where a cell holds several "
            "values, type them as the other cells do.",
        ),
        Instruction(
            "To confirm a guess",
            f"Delete its confidence, in the column ending in {CONFIDENCE}. Select many to confirm them at once.",
        ),
        Instruction("Green", "You have corrected or confirmed it, so it counts as your own label.", GREEN),
    ]
    if UNFAMILIAR in cells:
        lines.append(
            Instruction(UNFAMILIAR, "TRUE (or 1) for a row unlike any that the model learned from: check it all.")
        )
    return lines
