"""The files that hold decoded photos, and reading rows that are spread over several of them.

A pack is written once. It holds some photos' pixels, then a record for each, then their number. An index is a pack
without the pixels, for a set that is too large to keep.
"""

import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from mdc_lightning.inputs import sketches

PACK, INDEX = ".pack", ".index"
RECORD = np.dtype([("key", "<u8"), ("digest", "<u8"), ("sketch", "<i2", sketches.WIDTH)])
NOWHERE = -1
_COUNT_BYTES = 8
_FEWEST_MAPPED_BYTES = 4 << 20  # A mapping takes one of a process's few file descriptors.
_MOST_COPIED_BYTES = 256e6
_MOST_RESIDENT = 1e9
_MAIN_SHARE = 0.9


def finish_pack(file: BinaryIO, records: np.ndarray) -> None:
    """Write what follows the pixels."""
    file.write(records.tobytes() + len(records).to_bytes(_COUNT_BYTES, "little"))


@dataclass(frozen=True)
class Pack:
    """One file, whose photos have ``size`` pixels a side."""

    path: Path
    size: int
    records: np.ndarray

    @classmethod
    def read(cls, path: Path, size: int) -> Self | None:
        """None for a file that has just been evicted, or has been cut short."""
        row_bytes = RECORD.itemsize + (3 * size**2 if path.suffix == PACK else 0)
        with suppress(OSError), path.open("rb") as file:
            end = file.seek(-_COUNT_BYTES, os.SEEK_END)
            count = int.from_bytes(file.read(), "little")
            if count * row_bytes == end:
                file.seek(end - count * RECORD.itemsize)
                return cls(path, size, np.frombuffer(file.read(count * RECORD.itemsize), RECORD))
        return None

    def pixels(self) -> tuple[np.ndarray, mmap.mmap | None]:
        """``(photos, size, size, 3)``, and the mapping behind them, which all processes of a node share."""
        shape, length = (-1, self.size, self.size, 3), len(self.records) * 3 * self.size**2
        with self.path.open("rb") as file:
            if length < _FEWEST_MAPPED_BYTES:
                return np.frombuffer(file.read(length), np.uint8).reshape(shape), None
            mapping = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, np.uint8).reshape(shape), mapping


class Scattered:
    """Photos that lie in several packs, or out of order in one. It is indexed as an array of them would be.

    Args:
        packs: At least one.
        pack_of: ``(photos,)``: each one's pack, or ``NOWHERE`` for one that is all 0.
        slots: ``(photos,)``: its place in that pack.
    """

    def __init__(self, packs: Sequence[Pack], pack_of: np.ndarray, slots: np.ndarray) -> None:
        opened, size = [pack.pixels() for pack in packs], packs[0].size
        self._arrays = [*(pixels for pixels, _ in opened), np.zeros((1, size, size, 3), np.uint8)]
        self._mappings = [*(mapping for _, mapping in opened), None]
        self._pack_of, self._slots = np.where(pack_of == NOWHERE, len(packs), pack_of), slots
        self.shape, self.nbytes = (len(slots), size, size, 3), len(slots) * 3 * size**2

    def __getitem__(self, rows: Any) -> np.ndarray:
        pack_of, slots = self._pack_of[rows], self._slots[rows]
        packs, places = pack_of.ravel(), slots.ravel()
        counts = np.bincount(packs, minlength=1)
        main = int(counts.argmax())
        if counts[main] >= _MAIN_SHARE * len(packs):  # One step for most rows costs less than one for each.
            pixels, others = self._arrays[main][places * (packs == main)], np.flatnonzero(packs != main)
        else:
            pixels, others = np.empty((len(packs), *self.shape[1:]), np.uint8), np.arange(len(packs))
        for position, pack, place in zip(others.tolist(), packs[others].tolist(), places[others].tolist(), strict=True):
            pixels[position] = self._arrays[pack][place]
        if self.nbytes > _MOST_RESIDENT and hasattr(mmap, "MADV_DONTNEED"):
            # The system may still cache the pages, but they no longer count as this process's.
            for mapping in filter(None, (self._mappings[pack] for pack in np.flatnonzero(counts))):
                mapping.madvise(mmap.MADV_DONTNEED)
        return pixels.reshape(*slots.shape, *self.shape[1:])

    def simplified(self) -> "np.ndarray | Self":
        """A plain array, if the photos lie in order in one pack, or are few enough to copy."""
        first, count = self._slots[0], len(self._slots)
        is_one_run = not self._pack_of.any() and np.array_equal(self._slots, np.arange(first, first + count))
        if is_one_run and self.nbytes <= _MOST_RESIDENT:
            return self._arrays[0][first : first + count]
        return self[:] if self.nbytes <= _MOST_COPIED_BYTES else self
