"""A column in which a row may have no photo, or several."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import note
from mdc_lightning.inputs.cache import Photos
from mdc_lightning.inputs.copies import combine
from mdc_lightning.inputs.finding import find_photos
from mdc_lightning.inputs.images import Absent, Photo
from mdc_lightning.inputs.paths import choose_pattern, listed_photos, pattern_columns
from mdc_lightning.inputs.photo import NAME, PhotoInput, own_photos
from mdc_lightning.inputs.sketches import Sketches
from mdc_lightning.tables.table import Table

MAX_SLOTS = 8
_NONE = -1


@dataclass(frozen=True)
class Album:
    """Each row's photos. Indexing by rows gives their pixels, which are all 0 where there is no photo.

    Attributes:
        photos: Of all the rows.
        positions: ``(rows,)`` or ``(rows, slots)``: where a row's are among them, or -1.
    """

    photos: Photos
    positions: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        positions = self.positions[rows]
        pixels = np.zeros((*positions.shape, *self.photos.shape[1:]), dtype=np.uint8)
        pixels[positions != _NONE] = self.photos[positions[positions != _NONE]]
        return pixels

    @property
    def is_streamed(self) -> bool:
        return getattr(self.photos, "is_streamed", False)  # They may be a plain array.

    @property
    def owners(self) -> np.ndarray:
        """``(photos,)``: the row of each."""
        return np.nonzero(self.positions != _NONE)[0]

    @property
    def slots(self) -> list["Album"]:
        """Each row's first photo, each row's second, and so on."""
        return [replace(self, positions=own) for own in self.positions.reshape(len(self.positions), -1).T]


def single_photos(encoded: Any) -> list[Any]:
    """An encoded photo input, as one or several that each give ``(rows, size, size, 3)``."""
    return encoded.slots if isinstance(encoded, Album) else [encoded]


@dataclass(frozen=True)
class AlbumInput(PhotoInput):
    """Photos beside other inputs, or in cells that list several. An empty cell is a row with no photo.

    Attributes:
        slots: The most photos that are read of one cell.
        beside: For the main photo, the names of the model's other inputs.
    """

    slots: int = 1
    beside: Sequence[str] | None = field(default=None, compare=False)

    kind: ClassVar = "photos"
    may_be_absent: ClassVar = True

    @property
    def entry(self) -> str:
        return NAME if self.name == NAME else f"{NAME}.{self.name}"

    @property
    def shape(self) -> tuple[int, ...]:
        return super().shape if self.slots == 1 else (self.slots, *super().shape)

    def pattern_for(self, table: Table) -> str:
        return choose_pattern(table, self.pattern, self.beside)

    def columns(self, table: Table) -> list[str]:
        return pattern_columns(self.pattern_for(table)) if self.name == NAME else [self.name]

    def cells(self, table: Table) -> pd.Series:
        names = super().cells(table) if self.name == NAME else table.column(self.name)
        is_whole = np.all([table.column(name) != "" for name in self.columns(table)], axis=0)
        return names.where(is_whole, "")

    def names(self, table: Table) -> list[str]:
        return [name for cell in self.cells(table).tolist() for name in listed_photos(cell)[:MAX_SLOTS]]

    def suited_to(self, table: Table, size: int | None, min_size: int, max_size: int) -> Self:
        fullest = max(len(listed_photos(cell)) for cell in self.cells(table))
        return replace(super().suited_to(table, size, min_size, max_size), slots=min(max(fullest, 1), MAX_SLOTS))

    def _files(self, table: Table) -> list[list[Photo]]:
        """Each row's photos."""
        if table.photos is not None and self.name == NAME:
            return [[own] for own in own_photos(table)]
        names = [listed_photos(cell) for cell in self.cells(table).tolist()]
        if any(len(own) > self.slots for own in names):
            note(f"{table.source}: of the photos in a cell of {self.name!r}, the model takes {self.slots}.")
        names = [own[: self.slots] for own in names]
        found = iter(find_photos(chain.from_iterable(names), table))
        return [list(islice(found, len(own))) for own in names]

    def read(self, table: Table) -> Album:
        files = self._files(table)
        is_filled = np.arange(self.slots) < np.array([len(own) for own in files])[:, None]
        positions = np.where(is_filled, is_filled.cumsum().reshape(is_filled.shape) - 1, _NONE)
        photos = self.decode(list(chain.from_iterable(files)), table)
        return Album(photos, positions if self.slots > 1 else positions[:, 0])

    def encode(self, values: Album, table: Table) -> Any:
        is_one_each = self.slots == 1 and _NONE not in values.positions
        return super().encode(values.photos, table) if is_one_each else values

    def identify(self, values: Album) -> np.ndarray:
        digests = np.append(super().identify(values.photos), np.uint64(0))
        return combine(digests[own.positions] for own in values.slots)

    def sketch(self, values: Album) -> Sketches | None:
        sketches = super().sketch(values.photos)
        return sketches and sketches._replace(rows=values.owners)

    def errors(self, values: Album) -> dict[int, str]:
        owners, files = values.owners, values.photos.files
        is_plain = self.name == NAME and self.slots == 1
        errors = {}
        for position, reason in values.photos.errors.items():
            name = files[position] if isinstance(files[position], str | Path | Absent) else self.name
            errors[int(owners[position])] = reason if is_plain else f"{name!s}: {reason}"
        return errors

    def picture(self, values: Album, row: int) -> np.ndarray | None:
        first = values.slots[0].positions[row]
        return None if first == _NONE else super().picture(values.photos, first)

    def describe(self) -> dict[str, Any]:
        own = super().describe()
        return own if self.name == NAME else {self.entry: own}
