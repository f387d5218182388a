"""Finding the header among a table's first rows, or seeing that it has none."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain, pairwise
from pathlib import Path
from statistics import median_low

from mdc_lightning.addresses import start_of
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.tables.dialect import NO_HEADER
from mdc_lightning.tables.formats import is_photo_name
from mdc_lightning.tables.limits import PIECE_BYTES, check_columns
from mdc_lightning.tables.numbers import GAPS

SAMPLE_ROWS = 200
FILE = re.compile(r"\.[a-zA-Z]{3,4}\s*$")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_USUAL_NAMES = {"id", "image", "text", "title", "name", "label", "class", "target", "split"}
_MOST_COLUMNS_JUDGED = 500
_FEW_VALUES = 20
_MOST_BLANK_LINES = 100_000

Line = tuple[int, list[str]]


class _Sign(Enum):
    """What one cell of the first row looks like, beside those under it."""

    FILE = auto()
    NAME = auto()
    NUMBER = auto()
    SEEN_VALUE = auto()
    UNSEEN_VALUE = auto()
    UNSEEN_AMONG_FEW = auto()
    NOTHING = auto()


def find_header(path: Path, lines: Iterator[Line], header_row: int | None) -> tuple[Line, Iterator[Line]]:
    """The header, and the lines under it.

    Args:
        path: For messages.
        lines: Each line's number and cells.
        header_row: As in :class:`~mdc_lightning.tables.dialect.Dialect`.
    """
    lines = (line for line in lines if line[0] >= header_row) if header_row else lines
    top = _top(path, lines)
    sample = [line for line in top if is_filled(line[1])]
    if header_row and (not sample or sample[0][0] != header_row):
        raise InputError(f"{path}: --data.header_row is {header_row}, but that row has no names. Count from 1.")
    check(sample, f"{path} is empty.")
    if header_row == NO_HEADER:
        width = max(len(cells) for _, cells in sample)
        header = 0, [f"column_{position}" for position in range(1, width + 1)]
    else:
        header = sample[0] if header_row else _likely_header(path, sample)
    return header, chain((line for line in top if line[0] > header[0]), lines)


def _top(path: Path, lines: Iterator[Line]) -> list[Line]:
    """The first lines, of which enough have values to judge by."""
    top, filled, size = [], 0, 0
    for line in lines:
        check_columns(len(line[1]), path)
        top.append(line)
        filled += is_filled(line[1])
        size += sum(map(len, line[1])) + 8 * len(line[1])
        if filled == SAMPLE_ROWS or size > PIECE_BYTES or len(top) > _MOST_BLANK_LINES:
            break
    return top


def _likely_header(path: Path, sample: list[Line]) -> Line:
    rows = [cells for _, cells in sample]
    titles = _count_titles(rows)
    number, cells = sample[titles]
    if _is_data(cells, rows[titles + 1 :]):
        raise InputError(
            f"{path} seems to have no header: row {number} holds {listed([start_of(cell, 40) for cell in cells], 4)}, "
            f"like the rows under it. Add a row of names; or give --data.header_row {NO_HEADER}, which calls the "
            f"columns column_1, column_2 and so on. If that row is the header, give --data.header_row {number}."
        )
    if titles:
        note(f"{path}: taking row {number} as the header, and what stands above it as a title.")
    return number, cells


def reach(cells: list[str]) -> int:
    """The position, from 1, of the last cell that is not empty."""
    return max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)


def is_filled(cells: list[str]) -> bool:
    """A row of nothing but dashes is a rule, or says that there are no units."""
    return bool("".join(cells).replace("-", "").strip())


def _count_titles(rows: list[list[str]]) -> int:
    """How many rows stand above the header."""
    for i, (cells, below) in enumerate(pairwise(rows[:10])):
        if any(a.strip().lower() == "image" and FILE.search(b) for a, b in zip(cells, below, strict=False)):
            return i
    # A title stops short of the columns that most rows fill; the header does not.
    usual = median_low(map(reach, rows[len(rows) // 2 :]))
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    least = min(2, max(filled))
    return next((i for i, cells in enumerate(rows) if reach(cells) >= usual and filled[i] >= least), 0)


def _is_data(first: list[str], others: list[list[str]]) -> bool:
    """Whether the row that should be the header is only one more row."""
    first = [cell.strip() for cell in first[:_MOST_COLUMNS_JUDGED]]
    rows = [[cell.strip() for cell in row[: len(first)]] for row in others]
    rows = [row for row in rows if row != first]  # Tables that were pasted together repeat their header.
    signs = [_sign(cell, [row[k] for row in rows if k < len(row)]) for k, cell in enumerate(first)]
    tally = Counter(signs)
    if tally[_Sign.FILE] or tally[_Sign.NAME]:
        return bool(tally[_Sign.FILE])
    numbers = [float(cell.replace(",", ".")) for cell, sign in zip(first, signs, strict=True) if sign is _Sign.NUMBER]
    unseen = tally[_Sign.UNSEEN_VALUE] + tally[_Sign.UNSEEN_AMONG_FEW]
    if tally[_Sign.UNSEEN_AMONG_FEW] or _could_name_columns(numbers):
        return tally[_Sign.SEEN_VALUE] > unseen
    return len(numbers) + tally[_Sign.SEEN_VALUE] > unseen


def _could_name_columns(numbers: list[float]) -> bool:
    """Positions, years and wavelengths are names too, and run one way. A few fractions do so by chance."""
    steps = [after - before for before, after in pairwise(numbers)]
    run_one_way = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return run_one_way and (len(numbers) > 5 or all(number.is_integer() for number in numbers))


def _sign(cell: str, below: list[str]) -> _Sign:
    below = [other for other in below if other.lower() not in GAPS]
    if not below or cell.lower() in GAPS:
        return _Sign.NOTHING

    def mostly(count: int) -> bool:
        return count >= 0.8 * len(below)

    if cell.lower() in _USUAL_NAMES:
        return _Sign.NAME
    if mostly(sum(bool(_NUMBER.fullmatch(other)) for other in below)):
        return _Sign.NUMBER if _NUMBER.fullmatch(cell) else _Sign.NAME
    if mostly(len(kinds := [kind for other in below if (kind := _kind_of_file(other))])):
        # A name such as `photo.path` ends like a file too, but neither like these nor like a photo.
        return _Sign.FILE if _kind_of_file(cell) in kinds or is_photo_name(cell) else _Sign.NAME
    distinct = set(below)
    if cell in distinct:  # A column `sale` may hold its own name as a tick, and nothing else.
        return _Sign.SEEN_VALUE if len(distinct) > 1 else _Sign.NOTHING
    if " " not in cell and mostly(sum(other.count(" ") > 1 for other in below)):
        return _Sign.NAME
    if len(distinct) > len(below) / 2:
        return _Sign.NOTHING
    return _Sign.UNSEEN_AMONG_FEW if len(distinct) <= _FEW_VALUES else _Sign.UNSEEN_VALUE


def _kind_of_file(cell: str) -> str | None:
    """An address's scheme, or a file name's ending."""
    found = re.match(r"\w{2,8}://", cell) or FILE.search(cell)
    return found[0].lower() if found else None
