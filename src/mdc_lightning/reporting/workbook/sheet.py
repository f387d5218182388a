"""The sheet that holds the table: a new one, or the person's own, in which no cell ever moves."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Self

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell import Cell, MergedCell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.dimensions import ColumnDimension
from openpyxl.worksheet.table import Table as ExcelTable
from openpyxl.worksheet.table import TableColumn
from openpyxl.worksheet.worksheet import Worksheet

from mdc_lightning.errors import InputError, check
from mdc_lightning.reporting.workbook.keeping import open_workbook
from mdc_lightning.reporting.workbook.values import GENERAL, TEXT, Value, Values, as_texts
from mdc_lightning.tables.cells import tidy
from mdc_lightning.tables.layout import FORMULA
from mdc_lightning.tables.sheets import sheet_lines, table_sheets

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
_WIDTHS = 10, 45  # In characters.
_ROOM_FOR_ARROW = 4
_HEADER_FILL = PatternFill("solid", start_color="FFE7E6E6")
_WRAPPED = Alignment(vertical="center", wrap_text=True)
_CENTRED = Alignment(vertical="center", horizontal="center")
_TRUTH_FORMULAS = ("=TRUE()", "=FALSE()")  # As LibreOffice saves a truth value.
_MEND = "Or write CSV or Parquet."


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that no spreadsheet could open."""
    check(rows < MAX_ROWS, f"A workbook holds at most {MAX_ROWS - 1:,} rows. Split the input. {_MEND}")
    check(columns <= MAX_COLUMNS, f"A workbook holds at most {MAX_COLUMNS:,} columns, not {columns:,}. {_MEND}")


def put(cell: Cell, value: Value | None) -> None:
    """Set a cell. Its text is never taken for a formula or an error, and a format that it has stays."""
    cell.value = value and value.content
    if value and value.format == TEXT:
        cell.data_type = "s"
    if value and value.format != GENERAL and cell.number_format == GENERAL:
        cell.number_format = value.format


@dataclass
class Sheet:
    """A worksheet, and where the table lies in it.

    Attributes:
        worksheet: In its workbook.
        cells: What it held when it was opened, as text. The index holds the rows' numbers in the sheet.
        headers: The numbers of the header's row, and of its repeats.
        columns: By name, each column's number.
        original: The workbook that it came from, if any.
    """

    worksheet: Worksheet
    cells: pd.DataFrame
    headers: list[int]
    columns: dict[str, int]
    original: Path | None = None

    @classmethod
    def new(cls, rows: int) -> Self:
        """An empty one, for so many rows under a header."""
        worksheet = Workbook().active
        worksheet.title = "Table"
        worksheet.row_dimensions[1].height = 32
        return cls(worksheet, pd.DataFrame(index=range(2, rows + 2)), [1], {})

    @classmethod
    def open(cls, path: Path, cells: pd.DataFrame) -> Self:
        """The sheet from which ``read_table`` read these cells."""
        names, headers, columns = list(cells), [], {}
        lines = takewhile(lambda line: line[0] <= cells.index[-1], sheet_lines(path.absolute()))
        for number, row in (line for line in lines if line[0] not in cells.index):
            found = {tidy(re.sub(f"^'(?={FORMULA})", "", cell)): column for column, cell in enumerate(row, 1) if cell}
            if list(found) == names:
                headers.append(number)
                columns = found
        return cls(table_sheets(open_workbook(path))[0], cells, headers, columns, path)

    @property
    def rows(self) -> pd.Index:
        return self.cells.index

    def letter(self, name: str) -> str:
        return get_column_letter(self.columns[name])

    def span(self, name: str) -> str:
        """The address of a column's cells under the header."""
        return f"{self.letter(name)}{self.rows[0]}:{self.letter(name)}{self.rows[-1]}"

    def column(self, name: str) -> Iterator[Cell]:
        return (self.worksheet.cell(row, self.columns[name]) for row in self.rows)

    def holds_text(self, name: str) -> bool:
        """Whether the person's own column has text in it, even text that looks like a number."""
        return name in self.cells and any(cell.data_type == "s" for cell in self.column(name))

    def write(self, name: str, texts: pd.Series, values: Values) -> None:
        """Add a column after the last; or in one that is there, set the cells that differ."""
        for position, length in enumerate(texts.str.len()):
            if length > MAX_CHARACTERS // 7 and len(str(values[texts.iloc[position]].content)) > MAX_CHARACTERS:
                raise InputError(
                    f"Row {self.rows[position]} of {name!r} has {length:,} characters, and a workbook's cell holds "
                    f"at most {MAX_CHARACTERS:,}. Shorten it. {_MEND}"
                )
        is_new = name not in self.columns
        if is_new:
            self._add_column(name, texts)
        before = [""] * len(texts) if is_new else self.cells[name]
        for cell, old, new in zip(self.column(name), before, texts, strict=True):
            if new != old:
                self._refuse_to_overwrite(cell)
                put(cell, values.get(new))
            if is_new and new:
                cell.alignment = _WRAPPED if cell.data_type == "s" else _CENTRED

    def _refuse_to_overwrite(self, cell: Cell) -> None:
        place = f"{self.original}: the cell {cell.coordinate} is to be filled, but"
        check(not isinstance(cell, MergedCell), f"{place} is merged with another. Unmerge it. {_MEND}")
        is_formula = cell.data_type == "f" and cell.value not in _TRUTH_FORMULAS
        check(not is_formula, f"{place} holds a formula. Replace that column's formulas with their values. {_MEND}")

    def _add_column(self, name: str, texts: pd.Series) -> None:
        last = max(self.columns.values(), default=0)
        check_size(self.rows[-1] - 1, last + 1)
        self.columns[name] = last + 1
        for row in self.headers:
            cell = self.worksheet.cell(row, last + 1)
            self._refuse_to_overwrite(cell)
            if self.original:
                neighbour = self.worksheet.cell(row, last)
                cell.font, cell.fill, cell.border = copy(neighbour.font), copy(neighbour.fill), copy(neighbour.border)
            else:
                cell.font, cell.fill = Font(name="Calibri", size=11, bold=True), _HEADER_FILL
            put(cell, as_texts(pd.Series([name]))[name])
            cell.alignment = _WRAPPED
        usual_length = texts.str.len().quantile(0.95, interpolation="higher")
        width = max(usual_length + 2, len(name) + _ROOM_FOR_ARROW, _WIDTHS[0])
        self.dimension(name).width, self.dimension(name).hidden = min(width, _WIDTHS[1]), False

    def dimension(self, name: str) -> ColumnDimension:
        """A column's width and so on. A file may state them for a range of columns, which is then split."""
        dimensions, own = self.worksheet.column_dimensions, self.columns[name]
        for shared in list(dimensions.values()) if self.original else []:
            if shared.min and shared.min <= own <= shared.max and shared.min < shared.max:
                for first, last in ((shared.min, own - 1), (own, own), (own + 1, shared.max)):
                    if first <= last:
                        part = copy(shared)
                        part.index, part.min, part.max = get_column_letter(first), first, last
                        dimensions[part.index] = part
        return dimensions[self.letter(name)]

    def freeze(self, columns: int) -> None:
        """Keep the header and the first columns in view, unless the person has chosen what to freeze."""
        if not self.worksheet.freeze_panes:
            self.worksheet.freeze_panes = f"{get_column_letter(columns + 1)}{self.headers[0] + 1}"

    def filter_all_columns(self) -> None:
        """Put every column under the header's arrows. A sort that left one behind would pair the wrong cells."""
        first, last = min(self.columns.values()), max(self.columns.values())
        whole = CellRange(None, first, self.headers[0], last, self.rows[-1])
        tables = [table for table in self.worksheet.tables.values() if not whole.isdisjoint(CellRange(table.ref))]
        check(len(tables) < 2, f"{self.original} has several tables in one sheet. Convert them to ranges. {_MEND}")
        if tables:
            self._widen(tables[0], last)
            return
        own = self.worksheet.auto_filter
        if own.ref:  # Its conditions count columns from its first.
            for condition in own.filterColumn:
                condition.colId += CellRange(own.ref).min_col - first
        own.ref, own.sortState = whole.coord, None

    def _widen(self, table: ExcelTable, last: int) -> None:
        area = CellRange(table.ref)
        for column in range(area.max_col + 1, last + 1):
            name = self.worksheet.cell(area.min_row, column).value
            check(
                isinstance(name, str),
                f"{self.original}: the table {table.name!r} cannot take more columns. Convert it to a range. {_MEND}",
            )
            table.tableColumns.append(TableColumn(id=max(own.id for own in table.tableColumns) + 1, name=name))
        added = max(0, last - area.max_col)
        for part in filter(None, (table, table.autoFilter)):
            wider = CellRange(part.ref)
            wider.expand(right=added)
            part.ref, part.sortState = wider.coord, None
