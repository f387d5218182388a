"""Cells that hold several values, as in ``White, pine`` or ``['White', 'pine']``."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pandas as pd

from mdc_lightning.tables.cells import spell
from mdc_lightning.tables.spellings import spelling_key

# In a column with two of these, the later may be part of a name.
SEPARATORS = "|;,"
_LIST = re.compile(r"\[.*\]", re.DOTALL)
_HALF_SIZE = re.compile(r"\d+,(0|00|25|5|50|75)")


@dataclass(frozen=True)
class Notation:
    """How a column writes several values.

    Attributes:
        joint: What stands between two values, with its spaces.
        quote: In a list between square brackets, what stands round each value, if anything. None where it is no list.
    """

    joint: str = ","
    quote: str | None = None

    @classmethod
    def of(cls, column: pd.Series, separators: str) -> Self | None:
        """The commonest notation among the cells that show one."""
        tally = Counter[Self]()
        for cell, rows in column.value_counts().items():
            if _LIST.fullmatch(cell):
                if quote := re.search(r"^\[\s*(['\"]?)[^]]", cell):
                    tally[cls(", ", quote[1])] += rows
            elif separators and (joint := re.search(rf" ?[{re.escape(separators)}] ?", cell)):
                tally[cls(joint[0])] += rows
        return tally.most_common(1)[0][0] if tally else None

    def write(self, values: Sequence[str]) -> str:
        """One cell."""
        if self.quote == '"':
            return json.dumps(list(values), ensure_ascii=False)
        if self.quote == "'":
            return str(list(values))
        return self.joint.join(values) if self.quote is None else f"[{self.joint.join(values)}]"


def find_separators(column: pd.Series, known: Collection[str] = ()) -> str:
    """The characters that part a column's values. None of them is in the name of a ``known`` value."""
    separators, cells = "", list(column.unique())
    for mark in SEPARATORS:
        if any(mark in value for value in known) or not any(mark in cell for cell in cells):
            continue
        if not separators or _parted_cell(cells, mark):
            separators += mark
            cells = list(dict.fromkeys(part for cell in cells for part in split_cell(cell, mark)))
    return separators


def split_cell(cell: str, separators: str) -> list[str]:
    """A cell's values, as they are written."""
    if _LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if cell.lstrip("[ ").startswith(("'", '"')):
                return [text for value in _quoted_values(cell) if (text := spell(value))]
        cell, separators = cell[1:-1], SEPARATORS
    parts = re.split(f"[{re.escape(separators)}]", cell) if separators else [cell]
    return [part.strip() for part in parts if part.strip()]


def _quoted_values(cell: str) -> list[object]:
    with suppress(ValueError):
        return json.loads(cell)
    # NumPy prints a list with no commas, which Python would read as one text.
    return list(ast.literal_eval(re.sub(r"(?<=['\"])\s+(?=['\"])", ", ", cell)))


def sign_of_several(column: pd.Series) -> str | None:
    """A cell which suggests that a column holds several values, rather than classes with commas in their names."""
    cells = [cell for cell in column.unique() if not _HALF_SIZE.fullmatch(cell)]
    if lists := [cell for cell in cells if _LIST.fullmatch(cell) and cell.startswith(("['", '["'))]:
        return lists[0]
    separators = find_separators(pd.Series(cells, dtype="str"))
    return _parted_cell(cells, separators) if separators else None


def _parted_cell(cells: Sequence[str], separators: str) -> str | None:
    """A cell whose every part also stands alone, or comes first in one cell and later in another."""
    parts_of = {cell: [spelling_key(part) for part in split_cell(cell, separators)] for cell in cells}
    places = defaultdict(set)
    for parts in parts_of.values():
        for place, part in enumerate(parts):
            places[part].add("alone" if len(parts) == 1 else "later" if place else "first")
    for cell, parts in parts_of.items():
        if len(parts) > 1 and all(len(places[part]) > 1 for part in parts):
            return cell
    return None
