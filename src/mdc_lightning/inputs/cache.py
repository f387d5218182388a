"""Photos decoded once into a memory-mapped uint8 file, which all processes of a node share."""

import io
import mmap
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from mdc_lightning.errors import InputError, note
from mdc_lightning.files import PARTIAL, atomic, cache_home, digest
from mdc_lightning.inputs import sketches
from mdc_lightning.inputs.images import Photo, load_images
from mdc_lightning.inputs.levels import Levels

_VERSION = 2
_CHUNK_BYTES = 8 << 20
_MOST_IN_MEMORY = 2e9
_MOST_RESIDENT = 1e9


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
        mapping: The file behind ``pixels``, where that is too large for the pages that were read to stay in memory.
    """

    files: Sequence[Photo]
    size: int
    levels: Levels | None = None
    pixels: np.ndarray | None = None
    errors: dict[int, str] = field(default_factory=dict)
    digests: np.ndarray | None = None
    sketches: np.ndarray | None = None
    mapping: mmap.mmap | None = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.pixels is not None:
            pixels = self.pixels[rows]
            if self.mapping:  # The system may still cache the pages, but they no longer count as this process's.
                self.mapping.madvise(mmap.MADV_DONTNEED)
            return pixels
        pixels, errors = load_images([self.files[row] for row in rows], self.size, self.levels)
        for position, reason in errors.items():
            raise InputError(
                f"{self.files[rows[position]]!s} can no longer be read: {reason}. Put it back and repeat the command."
            )
        return pixels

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
    """Decode the photos unless that has been done. A changed file or size starts afresh."""
    if not photos.files:
        sketched = np.empty((0, sketches.WIDTH), dtype=np.int16)
        return replace(photos, digests=np.empty(0, dtype=np.uint64), sketches=sketched)
    folder = cache_home() / f"{digest(repr((photos.size, list(photos.files))).encode()):016x}"
    state = [_VERSION, photos.levels, photos.nbytes <= max_bytes, *map(_stamp, map(str, photos.files))]
    index = folder / f"{digest(repr(state).encode()):016x}.npz"
    try:
        if not index.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not index.exists():
                    _build(photos, index, max_bytes)
        return _open(photos, index)
    except (OSError, InputError):
        note(
            f"Cannot write to the cache {cache_home()}, so the photos are decoded for this run only. See MDC_CACHE_DIR."
        )
    if photos.nbytes > min(max_bytes, _MOST_IN_MEMORY):
        return _decode(photos, None)
    memory = io.BytesIO()
    decoded = _decode(photos, memory)
    return replace(decoded, pixels=np.frombuffer(memory.getbuffer(), np.uint8).reshape(photos.shape))


def _stamp(path: str) -> tuple[int, int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _build(photos: Photos, index: Path, max_bytes: float) -> None:
    folder = index.parent
    for stale in (*folder.glob("*.npz"), *folder.glob("*.pixels"), *folder.glob(f"{PARTIAL}*")):
        stale.unlink(missing_ok=True)
    if photos.nbytes <= min(max_bytes, 0.8 * shutil.disk_usage(folder).free):
        with atomic(index.with_suffix(".pixels")) as scratch, scratch.open("wb") as file:
            photos = _decode(photos, file)
    else:
        note(f"A cache of {photos.nbytes / 1e9:.2g} GB is too large, so photos are read from their files.")
        photos = _decode(photos, None)
    assert photos.digests is not None and photos.sketches is not None
    with atomic(index) as scratch:
        rows, reasons = list(photos.errors), list(photos.errors.values())
        np.savez(scratch, digests=photos.digests, sketches=photos.sketches, rows=rows, reasons=reasons)


def _open(photos: Photos, index: Path) -> Photos:
    if (path := index.with_suffix(".pixels")).exists():
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        releases = photos.nbytes > _MOST_RESIDENT and hasattr(mapping, "madvise")
        pixels = np.frombuffer(mapping, np.uint8).reshape(photos.shape)
        photos = replace(photos, pixels=pixels, mapping=mapping if releases else None)
    with np.load(index) as saved:
        errors = dict(zip(saved["rows"].tolist(), saved["reasons"].tolist(), strict=True))
        return replace(photos, errors=errors, digests=saved["digests"], sketches=saved["sketches"])


def _decode(photos: Photos, file: BinaryIO | None) -> Photos:
    """Fingerprint every photo, and write its pixels to ``file``."""
    digests, sketched, errors = [], [], dict[int, str]()
    step = min(512, max(32, _CHUNK_BYTES // (3 * photos.size**2)))
    with tqdm(total=len(photos.files), desc="Decoding", unit="photo", leave=False, delay=0.5) as bar:
        for start in range(0, len(photos.files), step):
            pixels, failed = load_images(photos.files[start : start + step], photos.size, photos.levels)
            digests.append(digests_of(pixels))
            sketched.append(sketches.sketch(pixels))
            errors |= {start + position: reason for position, reason in failed.items()}
            if file:
                file.write(pixels.data)
            bar.update(len(pixels))
    return replace(photos, errors=errors, digests=np.concatenate(digests), sketches=np.concatenate(sketched))
