"""From the lines under a header to the cells of each column."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.tables.cells import text_frame, tidy
from mdc_lightning.tables.headers import Line, is_filled, reach
from mdc_lightning.tables.limits import MAX_BLANK_LINES, PIECE_BYTES, check_columns

# A spreadsheet runs a cell that starts so. We write such cells behind an apostrophe, and take it off here.
FORMULA = r"'*[=+\-@]"
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_FEWEST_ROWS = 16  # A piece costs time for each column, so a very wide table is not taken row by row.


def under_header(
    path: Path, header: Line, lines: Iterator[Line], chunk_cells: int, delimited: bool
) -> Iterator[pd.DataFrame]:
    """Give the rows under a header in pieces.

    A row of empty cells stays, so that answers line up with the user's rows. A blank line is no row.

    Args:
        path: For messages.
        header: Its number and cells.
        lines: The same, for each line under it.
        chunk_cells: About how many cells a piece has.
        delimited: Whether the lines are delimited text, in which alone a cell can slip sideways.
    """
    number, cells = header
    names = [tidy(_unescape(cell.strip())) for cell in cells[: reach(cells)]]
    check(any(names), f"{path} has no column with a name.")
    check_columns(len(names), path)
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    check(
        not repeated,
        f"{path}, row {number}: the header repeats {listed(repeated)}. Give each column its own name; or if that row "
        "is no header, give the header's number in --data.header_row, or 0 for none.",
    )
    for chunk in _pieces(path, lines, len(names), max(_FEWEST_ROWS, chunk_cells // len(names))):
        if delimited:
            _refuse_slipped(path, names, chunk)
        yield _frame(path, names, chunk)


def _pieces(path: Path, lines: Iterator[Line], width: int, most_rows: int) -> Iterator[list[Line]]:
    """The lines under a header that are rows, a few megabytes at a time."""
    piece: list[Line] = []
    blank, size = 0, 0
    for position, (number, cells) in enumerate(lines):
        text = "".join(cells)
        size += len(text) + len(cells)
        if len(cells) < min(2, width) and not text.strip():
            blank += 1
            if blank > MAX_BLANK_LINES:
                raise InputError(f"{path}, row {number}: the limit for a run of blank lines is {MAX_BLANK_LINES:,}.")
            continue
        if "-" in text and not is_filled(cells) and (position == 0 or any("--" in cell for cell in cells)):
            continue
        # In a table of one column, a blank line between rows is an empty cell.
        for skipped in range(number - blank, number) if width == 1 else ():
            piece.append((skipped, [""]))
            if len(piece) >= most_rows:
                yield piece
                piece = []
        piece.append((number, cells))
        blank = 0
        if len(piece) >= most_rows or size > PIECE_BYTES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


def _refuse_slipped(path: Path, header: list[str], chunk: list[Line]) -> None:
    """A row may leave off its last, empty cells, unless a cell could as well be missing from its middle."""

    def kind(cell: str) -> str:
        return "0.0" if _FRACTION.fullmatch(cell := cell.strip()) else cell

    @cache
    def kinds(position: int) -> set[str]:
        return {kind(cells[position]) for _, cells in chunk if position < len(cells)}

    for number, cells in chunk:
        if (lacking := len(header) - len(cells)) > 0 and reach(cells):
            last = reach(cells) - 1
            for later in range(last + 1, last + 1 + lacking):
                if kind(cells[last]) in kinds(later):
                    raise InputError(
                        f"{path}, row {number}: {len(cells)} cells under a header of {len(header)}, so "
                        f"{cells[last]!r} could be its {header[last]!r} or its {header[later]!r}. "
                        "Give the row a separator for each empty cell."
                    )


def _unescape(cell: str) -> str:
    return cell[1:] if re.match(f"'{FORMULA}", cell) else cell


def _frame(path: Path, header: list[str], chunk: list[Line]) -> pd.DataFrame:
    width = len(header)
    for number, cells in chunk:
        if len(cells) != width:
            check(
                reach(cells) <= width,
                f"{path}, row {number}: {reach(cells)} cells under a header of {width}. Name every column, and put "
                "a cell that holds the separator in quotation marks; or give --data.separator or --data.header_row.",
            )
            cells[:] = (cells + [""] * width)[:width]
    values = pc.utf8_trim_whitespace(pa.array([cells for _, cells in chunk], pa.list_(pa.large_string())).values)
    if pc.any(pc.starts_with(values, "'")).as_py():
        values = pc.replace_substring_regex(values, f"^'({FORMULA})", r"\1")
    frame = text_frame(values, header, [number for number, _ in chunk])
    if "" in header:
        frame = _without_unnamed(path, frame)
    header_again = frame.iloc[:, 0] == frame.columns[0]
    if not header_again.any():
        return frame
    header_again[header_again] = (frame[header_again] == frame.columns).all(axis=1)
    return frame[~header_again]


def _without_unnamed(path: Path, frame: pd.DataFrame) -> pd.DataFrame:
    """Such a column must be empty; but pandas and R write their row numbers first, with no name."""
    header = list(frame)
    for position in (position for position, name in enumerate(header) if not name):
        column = frame.iloc[:, position]
        check(
            (column == "").all() or (position == 0 and column.str.fullmatch(r"\d*").all()),
            f"{path}: column {position + 1} has values but no name in the header, which is taken to be "
            f"{listed(header, 4)}. Name the column; or if that row is a title, give the header's number in "
            "--data.header_row.",
        )
    return frame.drop(columns="")
