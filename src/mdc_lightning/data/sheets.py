"""The cells of an ``.xlsx`` sheet, as its author sees them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mdc_lightning.data.cells import spell
from mdc_lightning.data.layout import Line
from mdc_lightning.errors import InputError, note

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
        with sheet._get_source() as source:
            xml = source.read()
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
        above: dict[int, str] = {}
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = dict(enumerate(map(_shown, row))) | {j: above.get(j, "") for j in continued.get(number, [])}
            yield number, [cells.get(j, "") for j in range(max(cells, default=-1) + 1)]
            above = cells
    finally:
        book.close()


def _shown(cell: Any) -> str:
    """An id in the format ``000`` keeps its zeros."""
    text = spell(cell.value)
    return text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text
