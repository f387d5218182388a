"""A label column with several values in a cell, which is a group of yes/no dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import check
from mdc_lightning.tables.limits import check_labels
from mdc_lightning.tables.several import Notation, find_separators, split_cell
from mdc_lightning.tables.spellings import natural_order, respell

NO, YES = 0, 1
NO_AND_YES = ["0", "1"]
OTHER = "other"


@dataclass(frozen=True)
class MultiValued:
    """The values that a column's cells may hold. Each is the dimension ``<name>=<value>``, with the classes 0 and 1.

    Attributes:
        name: Of the column.
        values: The commonest first, which is the order in which they are written.
        notation: That of the training table.
        merged: The rare values that count as ``other``.
        may_be_empty: Whether some cell was an empty list. Otherwise every answer has at least one value.
    """

    name: str
    values: Sequence[str] = ()
    notation: Notation = field(default_factory=Notation)
    merged: Sequence[str] = ()
    may_be_empty: bool = False

    @property
    def dimensions(self) -> list[str]:
        return [f"{self.name}={value}" for value in self.values]

    def extended(self, column: pd.Series, exact: bool, source: object, least_rows: int = 1) -> Self:
        """Take on a column's notation and its new values. Those in under ``least_rows`` cells count as ``other``."""
        held = self._held(column, exact, source)
        rows = held.value_counts()
        rows = rows.loc[sorted(rows.index, key=natural_order)].sort_values(ascending=False, kind="stable")
        new = rows.drop(list(self.values), errors="ignore")
        rare, common = new.index[new < least_rows], new.index[new >= least_rows]
        values = list(dict.fromkeys([*self.values, *common, *([OTHER] if len(rare) else [])]))
        check(values, f"{source}: column {self.name!r} has no value in any row. Label some, or leave it out.")
        may_be_empty = self.may_be_empty or bool((column != "").sum() > held.index.nunique())
        merged = [*self.merged, *rare]
        return replace(self.in_notation_of(column), values=values, merged=merged, may_be_empty=may_be_empty)

    def in_notation_of(self, column: pd.Series) -> Self:
        """Write as a column does, if it shows how."""
        return replace(self, notation=Notation.of(column, self._separators(column)) or self.notation)

    def expand(self, column: pd.Series, exact: bool, source: object) -> pd.DataFrame:
        """A column of text for each dimension: ``0``, ``1``, or nothing where the cell is empty."""
        held = self._held(column, exact, source)
        positions = pd.Index(self.values).get_indexer(held)
        cells = np.full((len(column), len(self.values)), NO_AND_YES[NO], dtype=object)
        cells[held.index[positions >= 0], positions[positions >= 0]] = NO_AND_YES[YES]
        # A value that no model could give must make its cell wrong, so it takes the place of a "no".
        for row, value in held[positions < 0].items():
            cells[row, (cells[row] != NO_AND_YES[YES]).argmax()] = f"{self.name}={value}"
        cells[(column == "").to_numpy()] = ""
        return pd.DataFrame(cells, column.index, self.dimensions, dtype="str")

    def write(self, answers: np.ndarray) -> list[str]:
        """From ``(rows, values)`` classes to cells."""
        return [self.notation.write(list(compress(self.values, row == YES))) for row in answers]

    def _separators(self, column: pd.Series) -> str:
        return find_separators(column, [*self.values, *self.merged])

    def _held(self, column: pd.Series, exact: bool, source: object) -> pd.Series:
        """Every value of every cell, once and in its settled spelling, indexed by the cell's position."""
        separators = self._separators(column)
        parts = {cell: split_cell(cell, separators) for cell in column.unique()}
        held = pd.Series([parts[cell] for cell in column], dtype=object).explode().dropna().astype("str")
        check_labels(held.set_axis(column.index[held.index]).rename(self.name), source)
        held = respell(held.rename(self.name), [*self.values, *self.merged], exact, source)
        held = held.mask(held.isin(self.merged), OTHER)
        return held[~pd.MultiIndex.from_arrays([held.index, held]).duplicated()]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The reverse of ``dataclasses.asdict``."""
        return cls(**{**stored, "notation": Notation(**stored["notation"])})
