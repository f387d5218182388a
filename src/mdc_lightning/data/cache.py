"""Photos decoded once into a memory-mapped uint8 file, which all processes of a node share."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from mdc_lightning.data.images import load_images
from mdc_lightning.errors import InputError, note
from mdc_lightning.files import PARTIAL, atomic

_VERSION = 1
_CHUNK_BYTES = 8 << 20


def cache_home() -> Path:
    """``MDC_CACHE_DIR``, or ``mdc_lightning`` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mdc_lightning"
    return Path(os.environ.get("MDC_CACHE_DIR") or default).expanduser()


def digest(data: bytes | np.ndarray) -> int:
    """A 64-bit fingerprint."""
    return int.from_bytes(hashlib.sha256(data.data if isinstance(data, np.ndarray) else data).digest()[:8])


@dataclass
class Photos:
    """Some photos at one size; indexing by rows gives ``(rows, size, size, 3)`` uint8.

    Attributes:
        digests: ``(photos,)`` fingerprints of the pixels.
        errors: By position, why a photo could not be read.
        pixels: All of them, or None where they are streamed from their files.
    """

    paths: Sequence[str]
    size: int
    digests: np.ndarray
    errors: dict[int, str]
    pixels: np.ndarray | None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.pixels is not None:
            return self.pixels[rows]
        pixels, errors = load_images([self.paths[row] for row in rows], self.size)
        for position, reason in errors.items():
            raise InputError(f"{self.paths[rows[position]]} can no longer be read: {reason}.")
        return pixels


def cached_photos(paths: Sequence[str], size: int, max_bytes: float) -> Photos:
    """Decode the photos unless that has been done. A changed file or size starts afresh."""
    folder = cache_home() / f"{digest(repr((_VERSION, size, list(paths))).encode()):016x}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the cache {folder} ({error.strerror}). Set MDC_CACHE_DIR.") from error
    shape = (len(paths), size, size, 3)
    needed = int(np.prod(shape))
    stamp = f"{digest(repr([needed <= max_bytes, *map(_stamp, paths)]).encode()):016x}"
    index, pixels = folder / f"{stamp}.npz", folder / f"{stamp}.pixels"
    with FileLock(folder / "lock"):
        if not index.exists():
            for stale in (*folder.glob("*.npz"), *folder.glob("*.pixels"), *folder.glob(f"{PARTIAL}*")):
                stale.unlink(missing_ok=True)
            if needed <= min(max_bytes, 0.8 * shutil.disk_usage(folder).free):
                with atomic(pixels) as scratch, scratch.open("wb") as file:
                    digests, errors = _decode(paths, size, file)
            else:
                note(f"A cache of {needed / 1e9:.2g} GB is too large, so photos are read from their files.")
                digests, errors = _decode(paths, size, None)
            with atomic(index) as scratch:
                np.savez(scratch, digests=digests, rows=list(errors), reasons=list(errors.values()))
        with np.load(index) as saved:
            errors = dict(zip(saved["rows"].tolist(), saved["reasons"].tolist(), strict=True))
            mapped = np.memmap(pixels, np.uint8, "r", shape=shape).view(np.ndarray) if pixels.exists() else None
            return Photos(paths, size, saved["digests"], errors, mapped)


def _stamp(path: str) -> tuple[int, int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _decode(paths: Sequence[str], size: int, file: BinaryIO | None) -> tuple[np.ndarray, dict[int, str]]:
    digests, errors = np.empty(len(paths), dtype=np.uint64), dict[int, str]()
    step = min(512, max(32, _CHUNK_BYTES // (3 * size * size)))
    with tqdm(total=len(paths), desc="Decoding", unit="photo", leave=False, delay=0.5) as bar:
        for start in range(0, len(paths), step):
            pixels, failed = load_images(paths[start : start + step], size)
            digests[start : start + step] = [digest(photo) for photo in pixels]
            errors |= {start + position: reason for position, reason in failed.items()}
            if file:
                file.write(pixels.data)
            bar.update(len(pixels))
    return digests, errors
