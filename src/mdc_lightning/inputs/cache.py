"""Photos decoded once into memory-mapped files, which every table that names them shares."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
from filelock import FileLock
from tqdm import tqdm

from mdc_lightning.errors import InputError, note
from mdc_lightning.files import atomic, cache_home, digest
from mdc_lightning.inputs import sketches
from mdc_lightning.inputs.images import Photo, load_images
from mdc_lightning.inputs.levels import Levels
from mdc_lightning.inputs.packs import INDEX, NOWHERE, PACK, RECORD, Pack, Scattered, finish_pack
from mdc_lightning.store import DEFAULT_LIMIT, HeldFile, Lease, make_room, private_folder, size_limit

_VERSION = 3
_CHUNK_BYTES = 8 << 20
_PACK_BYTES = 1e9
_MOST_IN_MEMORY = 2e9
_LOCKS = 64


@dataclass(frozen=True)
class Photos:
    """Some photos at one size; indexing by rows gives ``(rows, size, size, 3)`` uint8.

    Attributes:
        files: Where each photo comes from.
        size: Of a side, in pixels.
        levels: Black and white, for photos of over 8 bits.
        pixels: All of them, or None where they are streamed from their files.
        errors: By position, why a photo could not be read.
        digests: ``(photos,)`` fingerprints of the pixels, where the photos are for training or scoring.
        sketches: ``(photos, width)``, by which near copies are found.
    """

    files: Sequence[Photo]
    size: int
    levels: Levels | None = None
    pixels: np.ndarray | Scattered | None = None
    errors: dict[int, str] = field(default_factory=dict)
    digests: np.ndarray | None = None
    sketches: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.pixels is not None:
            return self.pixels[rows]
        pixels, errors = load_images([self.files[row] for row in rows], self.size, self.levels)
        for position, reason in errors.items():
            raise InputError(
                f"{self.files[rows[position]]!s} can no longer be read: {reason}. Put it back and repeat the command."
            )
        return pixels

    @property
    def is_streamed(self) -> bool:
        return self.pixels is None

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.files), self.size, self.size, 3

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape))


def digests_of(pixels: np.ndarray) -> np.ndarray:
    """``(photos,)`` fingerprints of decoded photos."""
    return np.array([digest(photo.data) for photo in pixels], dtype=np.uint64)


def cached(photos: Photos, max_bytes: float) -> Photos:
    """Decode those photos that the cache lacks at this size. A set of over ``max_bytes`` is only fingerprinted."""
    if photos.files:
        limit = size_limit(max(DEFAULT_LIMIT, max_bytes))
        try:
            return _Shelf(photos, limit).fetch(with_pixels=photos.nbytes <= min(max_bytes, limit))
        except (OSError, InputError):
            note(
                f"Cannot write to the cache {cache_home()}, so the photos are decoded for this run only. "
                "See MDC_CACHE_DIR."
            )
    fits = 0 < photos.nbytes <= min(max_bytes, _MOST_IN_MEMORY)
    kept = np.empty(photos.shape, np.uint8) if fits else None
    records, errors = np.empty(len(photos.files), RECORD), dict[int, str]()
    for positions, pixels, failed in _decode(photos, np.arange(len(records))):
        records[positions] = _records(pixels)
        errors |= failed
        if kept is not None:
            kept[positions] = pixels
    return _with_records(replace(photos, pixels=kept, errors=errors), records)


class _Shelf:
    """The packs of one size, and where some photos lie among them. A photo that is listed twice is kept once."""

    def __init__(self, photos: Photos, limit: float) -> None:
        self.photos, self.limit, self.lease = photos, limit, Lease()
        self.folder = cache_home() / "decoded" / f"{digest(repr((_VERSION, photos.size, photos.levels)).encode()):016x}"
        self.distinct_of, keys = pd.factorize(np.array([_key(file) for file in photos.files], dtype=np.uint64))
        self.keys, self.first = pd.Index(keys), np.unique(self.distinct_of, return_index=True)[1]
        self.packs: list[Pack] = []
        self.seen: set[Path] = set()
        # These are by distinct photo. One that cannot be read counts as black, and is tried again by the next run.
        self.pack_of, self.slots = np.full(len(keys), NOWHERE), np.zeros(len(keys), dtype=int)
        self.records = _records(np.zeros((1, *photos.shape[1:]), np.uint8)).repeat(len(keys))
        self.errors: dict[int, str] = {}

    @property
    def lacking(self) -> np.ndarray:
        return np.flatnonzero(self.pack_of == NOWHERE)

    def fetch(self, with_pixels: bool) -> Photos:
        self._look(PACK)
        if len(self.lacking):
            with_pixels = self._complete(with_pixels)
        pixels = None
        if with_pixels and self.packs:
            places = self.pack_of[self.distinct_of], self.slots[self.distinct_of]
            pixels = Scattered(self.packs, *places).simplified()
            self.lease.last_as_long_as(pixels)
        failed = np.flatnonzero(np.isin(self.distinct_of, list(self.errors))).tolist()
        errors = {position: self.errors[self.distinct_of[position]] for position in failed}
        return _with_records(replace(self.photos, pixels=pixels, errors=errors), self.records[self.distinct_of])

    def _complete(self, with_pixels: bool) -> bool:
        """Decode what is lacking, and say whether there was room for its pixels."""
        private_folder("decoded", self.folder.name)
        # Jobs on one folder of photos take turns, so that none is decoded twice. Others seldom share their lock.
        place = os.path.dirname(str(self.photos.files[0]))  # noqa: PTH120
        with FileLock(self.folder / f"lock-{digest(os.fsencode(place)) % _LOCKS}"):
            self._look(PACK)
            photo_bytes = 3 * self.photos.size**2
            needed = len(self.lacking) * (photo_bytes + RECORD.itemsize)
            with_pixels = with_pixels and make_room(needed, self.limit)
            with_pixels = with_pixels and needed <= 0.8 * shutil.disk_usage(self.folder).free
            if not with_pixels:
                note(
                    f"The decoded photos would take {self.photos.nbytes / 1e9:.2g} GB, for which the cache has no "
                    "room, so they are read from their files. See --data.max_cache_gb and MDC_CACHE_GB."
                )
                self._look(INDEX)
            lacking, step = self.lacking, max(1, int(_PACK_BYTES // photo_bytes))
            for start in range(0, len(lacking), step):
                self._write(lacking[start : start + step], PACK if with_pixels else INDEX)
        if len(lacking):  # Other jobs may have written meanwhile.
            make_room(0, self.limit)
        return with_pixels

    def _look(self, suffix: str) -> None:
        for path in sorted(self.folder.glob(f"[!.]*{suffix}")):
            if path not in self.seen and len(self.lacking):
                self._take(path)

    def _take(self, path: Path) -> None:
        """Use a pack for those of its photos that are still lacking."""
        self.seen.add(path)
        if (pack := Pack.read(path, self.photos.size)) is None:
            return
        own = self.keys.get_indexer(pack.records["key"])
        slots = np.flatnonzero((own >= 0) & (self.pack_of[own] == NOWHERE))
        if not len(slots):
            return
        self.lease.hold([path])
        if path.exists():
            self.pack_of[own[slots]], self.slots[own[slots]] = len(self.packs), slots
            self.records[own[slots]] = pack.records[slots]
            self.packs.append(pack)

    def _write(self, some: np.ndarray, suffix: str) -> None:
        path, written = self.folder / f"{uuid4().hex}{suffix}", []
        self.lease.hold([path])
        with atomic(path) as scratch, scratch.open("wb") as file:
            for positions, pixels, failed in _decode(self.photos, self.first[some]):
                self.errors |= {int(self.distinct_of[position]): reason for position, reason in failed.items()}
                records, is_read = _records(pixels), ~np.isin(positions, list(failed))
                records["key"] = self.keys[self.distinct_of[positions]]
                written.append(records[is_read])
                if suffix == PACK and is_read.any():
                    file.write((pixels[is_read] if failed else pixels).data)
            finish_pack(file, np.concatenate(written))
        if any(map(len, written)):
            self._take(path)
        else:
            path.unlink()


def _key(file: Photo) -> int:
    """Changes whenever a file does. What is no file gets a key that nothing else has."""
    with suppress(OSError, ValueError):
        if isinstance(file, str | Path):
            status = os.stat(file)  # noqa: PTH116
            changed = 0 if isinstance(file, HeldFile) else status.st_ctime_ns  # Marking it as used changes that.
            path = os.path.abspath(file)  # noqa: PTH100
            return digest(os.fsencode(f"{status.st_size} {status.st_mtime_ns} {changed} {path}"))
    return digest(uuid4().bytes)


def _records(pixels: np.ndarray) -> np.ndarray:
    records = np.zeros(len(pixels), RECORD)
    records["digest"], records["sketch"] = digests_of(pixels), sketches.sketch(pixels)
    return records


def _with_records(photos: Photos, records: np.ndarray) -> Photos:
    return replace(photos, digests=records["digest"].copy(), sketches=records["sketch"].copy())


def _decode(photos: Photos, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, dict[int, str]]]:
    """A few megabytes at a time: some of the positions, their pixels, and by position why a photo is unreadable."""
    step = min(512, max(32, _CHUNK_BYTES // (3 * photos.size**2)))
    with tqdm(total=len(positions), desc="Decoding", unit="photo", leave=False, delay=0.5) as bar:
        for start in range(0, len(positions), step):
            some = positions[start : start + step]
            pixels, failed = load_images([photos.files[own] for own in some], photos.size, photos.levels)
            yield some, pixels, {int(some[own]): reason for own, reason in failed.items()}
            bar.update(len(some))
