"""Finding the table in a file's lines: its separator, its header, and the cells of each column."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import median_low

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.tables.dialect import NO_HEADER

# A spreadsheet runs a cell that starts so. We write such cells behind an apostrophe, and take it off here.
FORMULA = r"'*[=+\-@]"
SAMPLE_ROWS = 200
_MOST_TITLES = 3
_SEPARATORS = "\t;,|"
_FILE = re.compile(r"\.[a-zA-Z]{3,4}\s*$")
_TYPED = re.compile(rf"^[+-]?\d[\d.,]*$|{_FILE.pattern}")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")

Line = tuple[int, list[str]]


def tidy(name: str) -> str:
    """One spelling for names that look alike: composed accents, and no spaces round them."""
    return unicodedata.normalize("NFC", name).strip()


def find_separator(sample: list[str]) -> str:
    """The separator that cuts the most lines into equally many cells.

    Decimal commas cut every row alike too, but not the header, so the true separator still wins.
    """

    def agreement(separator: str) -> tuple[int, int]:
        rows = csv.reader((line[:100_000] for line in sample), delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(len(row) for row in rows if "".join(row).strip())
        except csv.Error:
            return 0, 0
        uncut = widths.pop(1, 0)
        # Where most lines stay whole, the table has one column. A few titles above a short table are not "most".
        excused = _MOST_TITLES if uncut <= _MOST_TITLES else 0
        if not widths or uncut - excused > widths.total():
            return 0, 0
        return max((lines, width) for width, lines in widths.items())

    return max(_SEPARATORS, key=agreement)


def _reach(cells: list[str]) -> int:
    """The position, from 1, of the last cell that is not empty."""
    return max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _count_titles(rows: list[list[str]]) -> int:
    """How many rows stand above the header."""
    for i, (cells, below) in enumerate(pairwise(rows[:10])):
        if any(a.strip().lower() == "image" and _FILE.search(b) for a, b in zip(cells, below, strict=False)):
            return i
    # A title stops short of the columns that most rows fill; the header does not.
    reach = median_low(map(_reach, rows[len(rows) // 2 :]))
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    least = min(2, max(filled))
    return next((i for i, cells in enumerate(rows) if _reach(cells) >= reach and filled[i] >= least), 0)


def _has_values(cells: list[str]) -> bool:
    """A row of nothing but dashes is a rule, or says that there are no units."""
    return bool("".join(cells).replace("-", "").strip())


def under_header(
    path: Path, lines: Iterator[Line], chunk_cells: int, delimited: bool, header_row: int | None = None
) -> Iterator[pd.DataFrame]:
    """Find the header, and give the rows under it in pieces.

    A row of empty cells stays, so that answers line up with the user's rows. A blank line is no row.

    Args:
        path: For messages.
        lines: Each line's number and cells.
        chunk_cells: About how many cells a piece has.
        delimited: Whether the lines are delimited text, in which alone a cell can slip sideways.
        header_row: As in :class:`Dialect`.
    """
    lines = (line for line in lines if line[0] >= (header_row or 0))
    top: list[Line] = []
    sample: list[Line] = []
    for line in lines:
        top.append(line)
        if _has_values(line[1]):
            sample.append(line)
        if len(sample) == SAMPLE_ROWS:
            break
    check(sample, f"{path} is empty.")
    titles = _count_titles([cells for _, cells in sample]) if header_row is None else 0
    number, cells = sample[titles]
    if header_row == NO_HEADER:
        number, cells = 0, [f"column_{k + 1}" for k in range(max(_reach(cells) for _, cells in sample))]
    if titles:
        note(f"{path}: taking row {number} as the header, and what stands above it as a title.")
    header = [tidy(_unescape(cell.strip())) for cell in cells[: _reach(cells)]]
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    check(
        not repeated,
        f"{path}, row {number}: the header repeats {listed(repeated)}. Give each column its own name.",
    )
    rest = _rows(chain((line for line in top if line[0] > number), lines), len(header))
    while chunk := list(islice(rest, max(1, chunk_cells // len(header)))):
        if delimited:
            _refuse_slipped(path, header, chunk)
        yield _frame(path, header, chunk)


def _rows(lines: Iterator[Line], width: int) -> Iterator[Line]:
    """The lines under a header that are rows."""
    blank: list[Line] = []
    for position, (number, cells) in enumerate(lines):
        text = "".join(cells).strip()
        is_rule = text and not _has_values(cells) and (position == 0 or any("--" in cell for cell in cells))
        if not text and len(cells) < min(2, width):
            # In a table of one column, a blank line between rows is an empty cell.
            blank += [(number, [""])] if width == 1 else []
        elif not is_rule:
            yield from blank
            blank.clear()
            yield number, cells


def refuse_stray_quotes(path: Path, number: int, lines: list[str], separator: str, width: int) -> None:
    """Stop where a quoted cell runs over lines that look like rows, as when ``"big`` is closed by a later ``12"``.

    Args:
        path: For messages.
        number: Of the first line.
        lines: The lines that were read as one row.
        separator: Between cells.
        width: How many cells the table's rows have.
    """
    rows = [line.rstrip("\r\n").split(separator) for line in lines if line.strip()]
    whole = [row for row in rows if len(row) == width]
    if len(whole) < max(2, 0.8 * len(rows)):
        return
    # Two lines of prose can have the right number of commas by chance, but not numbers or file names in one place.
    typed = any(all(_TYPED.search(cell.strip('" ')) for cell in column) for column in zip(*whole, strict=True))
    if typed or (width > 1 and (len(whole) > 2 or separator == "\t")):
        raise InputError(
            f"{path}, row {number}: a quotation mark opens a cell that swallows the rows down to "
            f'{number + len(lines) - 1}. Remove the mark; or to keep it, write the cell as in """big".'
        )


def _refuse_slipped(path: Path, header: list[str], chunk: list[Line]) -> None:
    """A row may leave off its last, empty cells, unless a cell could as well be missing from its middle."""

    def kind(cell: str) -> str:
        return "0.0" if _FRACTION.fullmatch(cell := cell.strip()) else cell

    @cache
    def kinds(position: int) -> set[str]:
        return {kind(cells[position]) for _, cells in chunk if position < len(cells)}

    for number, cells in chunk:
        if (lacking := len(header) - len(cells)) > 0 and _reach(cells):
            last = _reach(cells) - 1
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
                _reach(cells) <= width,
                f"{path}, row {number}: {_reach(cells)} cells under a header of {width}. "
                "Name every column, and put a cell that holds the separator in quotation marks.",
            )
            cells[:] = (cells + [""] * width)[:width]
    index = pd.Index([number for number, _ in chunk])
    columns = {}
    rows = pa.array([cells for _, cells in chunk], pa.list_(pa.large_string(), width))
    for position, name in enumerate(header):
        column = pd.Series(pc.list_element(rows, position), dtype="str").set_axis(index).str.strip()
        if name:
            escaped = column.str.startswith("'").any()
            columns[name] = column.str.replace(f"^'({FORMULA})", r"\1", regex=True) if escaped else column
        # pandas and R write their row numbers first, with no name.
        elif position or not column.str.fullmatch(r"\d*").all():
            check(
                (column == "").all(),
                f"{path}: column {position + 1} has values but no name in the header, which is taken to be "
                f"{listed(header, 4)}. Name the column; or if that row is a title, delete it.",
            )
    frame = pd.DataFrame(columns)
    header_again = frame.iloc[:, 0] == frame.columns[0]
    header_again[header_again] = (frame[header_again] == frame.columns).all(axis=1)
    return frame[~header_again] if header_again.any() else frame
