"""The cells of CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode

from mdc_lightning.errors import InputError, check
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.formats import open_text, text_lines
from mdc_lightning.tables.headers import FILE, SAMPLE_ROWS, Line
from mdc_lightning.tables.limits import MAX_CELL_CHARACTERS, PIECE_BYTES, check_columns

_MOST_TITLES = 3
_SEPARATORS = "\t;,|"
_TYPED = re.compile(rf"^[+-]?\d[\d.,]*$|{FILE.pattern}")
# Excel takes such a first line as the separator, so some programs write one.
_HINT = re.compile(r'"?sep=([^"\r\n\0])"?\s*', re.IGNORECASE)
_FENCE = re.compile(r"```\w*\s*")  # It stands round a table that was copied from Markdown.


def delimited_lines(path: Path, dialect: Dialect) -> Iterator[Line]:
    """Each row's cells, from the header's row on if that is given."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    number = dialect.header_row or 1
    with open_text(path, dialect.encoding) as file:
        rest = islice(text_lines(file, path), number - 1, None)
        sample = _sample(rest)
        for row, line in enumerate(sample, number):
            check(
                "\0" not in line,
                f"{path}, row {row}: it holds a NUL character, which no text has. Delete that; or if the file is "
                "UTF-16, give --data.encoding utf-16-le.",
            )
        if hint := _HINT.fullmatch(sample[0]) if sample else None:
            sample, number = sample[1:], number + 1
        separator = dialect.delimiter or (hint[1] if hint else find_separator(sample))
        usual_width = mode([line.count(separator) + 1 for line in sample if line.strip()] or [1])
        yield from _parse(path, chain(sample, rest), number, separator, usual_width)


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        size += len(line)
        if len(sample) == SAMPLE_ROWS or size > PIECE_BYTES:
            break
    return sample


def _parse(path: Path, lines: Iterator[str], number: int, separator: str, usual_width: int) -> Iterator[Line]:
    consumed: list[str] = []
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            consumed.append(line)
            if len(line) > MAX_CELL_CHARACTERS and '"' not in line:  # Before its cells are made.
                check_columns(line.count(separator) + 1, path)
            yield line
        ended = True

    try:
        for row in csv.reader(watched(), delimiter=separator, skipinitialspace=True):
            if ended:
                raise csv.Error("it runs to the end of the file")
            if len(consumed) > 1:
                _refuse_stray_quotes(path, number, consumed, separator, max(len(row), usual_width))
            if len(row) != 1 or not _FENCE.fullmatch(row[0]):
                yield number, row
            number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        too_long = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters"
        if ended:
            raise InputError(f"{path}, row {number}: a quotation mark is never closed ({error}).") from error
        doubt = ", or a quotation mark is never closed" if len(consumed) > 1 else ""
        raise InputError(f"{path}, row {number}: {too_long}{doubt}.") from error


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


def _refuse_stray_quotes(path: Path, number: int, lines: list[str], separator: str, width: int) -> None:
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
