"""A table's cells, with all that is needed to make sense of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mdc_lightning.tables.markers import Markers, blanked
from mdc_lightning.tables.numbers import Decimal, decimal_mark
from mdc_lightning.tables.reading import ColumnFinder, has_values, is_delimited, need_column


@dataclass(frozen=True)
class Table:
    """Some rows as text, for training and for prediction alike.

    Attributes:
        cells: As written. The index holds the row numbers that messages give.
        source: What messages call the table: its path, if it has one.
        root: The folder that relative paths start from.
        markers: What means "no value".
        decimal: The decimal mark, or None until it is known.
        pattern: What makes a photo's path from a row's cells, where the user has said so.
        photos: The rows' photos themselves, where they did not come as paths in cells.
        cache_bytes: The most that decoded photos may take in the cache. None leaves the cache alone.
        kept: Which of the user's rows these are, if not all of them; see :attr:`positions`.
        attached: The photos that the cells name, by those names. A table that has these opens no file.
        download: Whether the user allows photos to be fetched from the addresses in its cells.
        located: By name, the files that were found for the larger table of which this is a piece.
    """

    cells: pd.DataFrame
    source: object = "The table"
    root: Path = Path()
    markers: Markers = field(default_factory=Markers)
    decimal: Decimal | None = None
    pattern: str | None = None
    photos: Sequence[Any] | None = None
    cache_bytes: float | None = None
    kept: np.ndarray | None = None
    attached: Mapping[str, Any] | None = None
    download: bool = False
    located: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def positions(self) -> np.ndarray:
        """Each row's position, from 0, among the rows of the user's table."""
        return np.arange(len(self)) if self.kept is None else self.kept

    def without_empty_rows(self) -> Self:
        """Leave out the rows in which every cell is empty. The others keep their positions."""
        filled = has_values(self.cells)
        return self if filled.all() else replace(self, cells=self.cells[filled], kept=self.positions[filled])

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows, which keep their positions."""
        photos = None if self.photos is None else [self.photos[row] for row in rows]
        return replace(self, cells=self.cells.iloc[rows], photos=photos, kept=self.positions[rows])

    def find(self, name: str) -> str | None:
        """The column called ``name``, in that letter case or else in any."""
        return self._finder.find(name)

    @cached_property
    def _finder(self) -> ColumnFinder:
        return ColumnFinder(self.cells.columns.tolist())

    def need(self, name: str) -> str:
        """As :meth:`find`, for a column that must be there."""
        return self.find(name) or need_column(self.cells.columns, name, self.source)

    def column(self, name: str) -> pd.Series:
        """A column that is no label, with its markers emptied."""
        return blanked(self.cells[self.need(name)], self.markers.inputs)

    def label_column(self, name: str) -> pd.Series:
        """A column of labels, with its markers emptied."""
        return blanked(self.cells[self.need(name)], self.markers.labels)

    def with_decimal(self, names: Collection[str], usual: Decimal | None = None) -> Self:
        """Work out the decimal mark from some columns, unless it is known.

        Args:
            names: The columns that may hold numbers.
            usual: The mark of the table that a model was trained on. It only bears on text files, whose numbers are
                spelled in their author's locale.
        """
        if self.decimal:
            return self
        localised = isinstance(self.source, Path) and is_delimited(self.source)
        mark = decimal_mark([self.column(name) for name in names], self.source, usual if localised else None)
        return replace(self, decimal=mark)
