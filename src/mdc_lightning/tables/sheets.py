"""The cells of an ``.xlsx`` sheet, as its author sees them."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from mdc_lightning.errors import InputError, note
from mdc_lightning.tables.cells import spell
from mdc_lightning.tables.layout import Line

# openpyxl's streaming mode tells neither which cells are merged, nor an empty cell from a formula with no result.
_MERGED = re.compile(rb'[<:]mergeCell ref="(\w+:\w+)"')
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')


def sheet_lines(path: Path) -> Iterator[Line]:
    """The rows of the first visible sheet. A cell that is merged down several rows stands in each of them."""
    from openpyxl import load_workbook
    from openpyxl.utils import range_boundaries

    book = load_workbook(path, read_only=True, data_only=True)
    try:
        sheet, *others = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        if others:
            note(f"{path}: reading the first of {len(others) + 1} sheets, {sheet.title!r}.")
        xml = _sheet_xml(path, sheet.title)
        if found := _NO_RESULT.search(xml):
            raise InputError(
                f"{path}: the formula in {found[1].decode()} has no stored result. Open and save it in a spreadsheet."
            )
        continued: dict[int, list[int]] = {}
        for left, top, _, bottom in (range_boundaries(span.decode()) for span in _MERGED.findall(xml)):
            for number in range(top + 1, bottom + 1):
                continued.setdefault(number, []).append(left - 1)
        del xml
        sheet.reset_dimensions()  # Some writers state too small a range.
        above: list[str] = []
        empty: list[Line] = []  # Empty rows count only between others: at the end, nobody sees them.
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_shown(cell) for cell in row]
            for column in continued.get(number, []):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = above[column] if column < len(above) else ""
            above = cells.copy()
            if any(cells):
                yield from empty
                empty.clear()
                yield number, cells
            else:
                empty.append((number, ["", ""]))
    finally:
        book.close()


def _sheet_xml(path: Path, title: str) -> bytes:
    """Follow the file's relationships from its workbook to a sheet."""
    with ZipFile(path) as archive:

        def follow(part: str, attribute: str, value: str) -> str:
            folder, name = posixpath.split(part)
            links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
            targets = {link.attrib[attribute].rpartition("/")[2]: link.attrib["Target"] for link in links}
            return posixpath.normpath(posixpath.join("/", folder, targets[value])).lstrip("/")

        workbook = follow("", "Type", "officeDocument")
        sheets = ElementTree.fromstring(archive.read(workbook)).iterfind(".//{*}sheet")
        (sheet,) = (sheet for sheet in sheets if sheet.get("name") == title)
        (link,) = (value for key, value in sheet.attrib.items() if key.endswith("}id"))
        return archive.read(follow(workbook, "Id", link))


def _shown(cell: Any) -> str:
    """An id in the format ``000`` keeps its zeros."""
    text = spell(cell.value)
    return text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text
