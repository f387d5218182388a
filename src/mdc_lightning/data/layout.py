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

# A spreadsheet runs a cell that starts so. We write such cells behind an apostrophe, and take it off here.
FORMULA = r"'*[=+\-@]"
SAMPLE_ROWS = 200
_SEPARATORS = "\t;,|"
_FILE = re.compile(r"\.[a-zA-Z]{3,4}\s*$")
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
        divided = [(count, width) for width, count in widths.items() if width > 1]
        return max(divided) if divided and 2 * widths[1] <= widths.total() + 3 * (widths[1] < 4) else (0, 0)

    return max(_SEPARATORS, key=agreement)


def _reach(cells: list[str]) -> int:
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


def under_header(path: Path, lines: Iterator[Line], chunk_cells: int, delimited: bool) -> Iterator[pd.DataFrame]:
    """Find the header, and give the rows under it in pieces. Only in ``delimited`` text can a cell slip sideways."""
    # A row of nothing but dashes is a rule, or says that there are no units.
    filled = ((number, cells) for number, cells in lines if "".join(cells).replace("-", "").strip())
    sample = list(islice(filled, SAMPLE_ROWS))
    check(sample, f"{path} is empty.")
    titles = _count_titles([cells for _, cells in sample])
    number, cells = sample[titles]
    if titles:
        note(f"{path}: taking row {number} as the header, and what stands above it as a title.")
    header = [tidy(_unescape(cell.strip())) for cell in cells[: _reach(cells)]]
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    check(
        not repeated,
        f"{path}, row {number}: the header repeats {listed(repeated)}. Give each column its own name.",
    )
    rest = chain(sample[titles + 1 :], filled)
    while chunk := list(islice(rest, max(1, chunk_cells // len(header)))):
        if delimited:
            _refuse_slipped(path, header, chunk)
        yield _frame(path, header, chunk)


def _refuse_slipped(path: Path, header: list[str], chunk: list[Line]) -> None:
    """A row may leave off its last, empty cells, unless a cell could as well be missing from its middle."""

    def kind(cell: str) -> str:
        return "0.0" if _FRACTION.fullmatch(cell := cell.strip()) else cell

    @cache
    def kinds(position: int) -> set[str]:
        return {kind(cells[position]) for _, cells in chunk if position < len(cells)}

    for number, cells in chunk:
        if (lacking := len(header) - len(cells)) > 0:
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
