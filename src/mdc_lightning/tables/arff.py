"""Weka's ARFF, dense or sparse.

The libraries fall short of it: SciPy's reads no sparse rows and no text, and liac-arff no weights, tabs or dates.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa

from mdc_lightning.addresses import start_of
from mdc_lightning.errors import InputError, check, note
from mdc_lightning.tables.cells import text_frame, tidy
from mdc_lightning.tables.formats import count_lines, open_text, text_lines
from mdc_lightning.tables.limits import MAX_ROWS, check_cells, check_columns, check_whole
from mdc_lightning.tables.reading import CHUNK_CELLS

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# A quotation mark counts only at the start of a value, so that `o'clock` is one.
_PROTECTED = rf"(?<![^\s,{{])(?:{_QUOTED})"
_BETWEEN_COMMAS, _BETWEEN_TABS, _BETWEEN_SPACES = (
    re.compile(rf"(?:{_PROTECTED}|[^{marks}])++") for marks in (",", r",\t", r",\s")
)
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_VALUES = re.compile(rf"\{{((?:{_PROTECTED}|[^}}])*+)\}}")
_COMMENT, _SPACED_COMMENT = (re.compile(rf"{_PROTECTED}|(?P<comment>{mark})") for mark in ("%", r"(?<=[\s}'\"])%"))
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*[\d.eE+-]+\s*\}$")
_ENTRY = re.compile(r"(\d{1,9})\s+(.+)", re.ASCII)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

_Lines = Iterator[tuple[int, str]]


@dataclass
class ArffHeader:
    """What stands above ``@data``.

    Attributes:
        relation: Its whole line.
        absent: By attribute, the value that a sparse row means by leaving it out.
        nominal: By nominal attribute, its values.
        has_text: Whether a value could hold a ``%`` that starts no comment, as in ``50%``.
    """

    relation: str = ""
    absent: dict[str, str] = field(default_factory=dict)
    nominal: dict[str, list[str]] = field(default_factory=dict)
    has_text: bool = False

    def declare(self, line: str, place: str) -> None:
        """Take on one ``@attribute``."""
        match = _ATTRIBUTE.match(line)
        if not match:
            raise InputError(
                f"{place}: {start_of(line, 40)!r} declares no attribute, and @data does not stand above it."
            )
        name, kind = tidy(_unquote(match[1])), match[2]
        check(name not in self.absent, f"{place}: the attribute {name!r} is declared twice.")
        check(not kind.lower().startswith("relational"), f"{place}: {name!r} is relational, so it is no one column.")
        if kind.startswith("{"):
            closed = _VALUES.match(kind)
            if not closed:
                raise InputError(f"{place}: the values of {name!r} are not closed by a brace.")
            cells = _split(closed[1], _BETWEEN_COMMAS)
            self.nominal[name] = list(map(_unquote, cells if len(cells) > 1 else _split(closed[1], _BETWEEN_TABS)))
        values = self.nominal.get(name) or ["0"]
        self.absent[name] = values[0]  # A nominal attribute's first value need not be "0".
        self.has_text |= kind.lower().startswith("string") or any("%" in value for value in values)


def read_arff(path: Path, encoding: str | None) -> tuple[ArffHeader, pd.DataFrame]:
    """The header, and the cells by line number."""
    check_whole(count_lines(path, MAX_ROWS), 1, path)
    with open_text(path, encoding) as file:
        numbered = enumerate(map(str.strip, text_lines(file, path)), 1)
        lines = ((number, line) for number, line in numbered if line and not line.startswith("%"))
        header, rows = _header(path, lines), list(lines)
    check(rows and header.absent, f"{path} has no rows under @data.")
    check_whole(len(rows), len(header.absent), path)
    step = max(1, CHUNK_CELLS // len(header.absent))
    table = pd.concat(_frame(path, header, rows[start : start + step]) for start in range(0, len(rows), step))
    check_cells(table, path)
    return header, table


def _header(path: Path, lines: _Lines) -> ArffHeader:
    header = ArffHeader()
    for number, line in lines:
        keyword = line[:9].lower()
        if keyword.startswith("@data"):
            break
        if keyword == "@relation":
            header.relation = line
        elif keyword == "@attribut" or not line.startswith("@"):  # KEEL's files add keywords of their own.
            header.declare(line, f"{path}, row {number}")
            check_columns(len(header.absent), path)
    return header


def _frame(path: Path, header: ArffHeader, rows: list[tuple[int, str]]) -> pd.DataFrame:
    absent, cells = list(header.absent.values()), list[str]()
    for number, line in rows:
        line = _without_comment(line, _SPACED_COMMENT if header.has_text else _COMMENT) if "%" in line else line
        if line.endswith("}") and (weight := _WEIGHT.search(line)):
            note(f"{path}: its rows have weights, which are not used.")
            line = line[: weight.start()].rstrip(", \t")
        place = f"{path}, row {number}"
        cells += _sparse(line, absent, place) if line.startswith("{") else _dense(line, len(absent), place)
    return text_frame(pa.array(cells, pa.large_string()), list(header.absent), [number for number, _ in rows])


def _without_comment(line: str, pattern: re.Pattern[str]) -> str:
    start = next((found.start() for found in pattern.finditer(line) if found["comment"]), len(line))
    return line[:start].rstrip()


def _split(text: str, pattern: re.Pattern[str]) -> list[str]:
    is_plain = pattern is _BETWEEN_COMMAS and "'" not in text and '"' not in text
    return [cell for cell in map(str.strip, text.split(",") if is_plain else pattern.findall(text)) if cell]


def _dense(line: str, width: int, place: str) -> list[str]:
    """Weka parts values by any space, but many files leave a value with a space in it unquoted."""
    cells = _split(line, _BETWEEN_COMMAS)
    has_commas = len(cells) > 1
    if len(cells) != width:
        cells = _split(line, _BETWEEN_TABS)
    if len(cells) != width and not has_commas:
        cells = _split(line, _BETWEEN_SPACES)
    check(len(cells) == width, f"{place}: {len(cells)} values for {width} attributes.")
    return list(map(_unquote, cells))


def _sparse(line: str, absent: list[str], place: str) -> list[str]:
    check(line.endswith("}"), f"{place}: this sparse row is not closed by a brace.")
    cells = absent.copy()
    for entry in _split(line[1:-1], _BETWEEN_COMMAS):
        match = _ENTRY.fullmatch(entry)
        if not match or int(match[1]) >= len(cells):
            raise InputError(f"{place}: {start_of(entry, 40)!r} is not an attribute's index and a value.")
        cells[int(match[1])] = _unquote(match[2])
    return cells


def _unquote(cell: str) -> str:
    if len(cell) > 1 and cell[0] in "'\"" and cell[-1] == cell[0]:
        return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), cell[1:-1])
    return "" if cell == "?" else cell
