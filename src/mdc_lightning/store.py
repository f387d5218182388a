"""Keeping the cache within its size limit, while any number of processes use it.

Everything in it that can be made again is one file. Files go in the order of their last use, except those that a
running job has named in a :class:`Lease`.
"""

import os
import re
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout

from mdc_lightning.errors import InputError
from mdc_lightning.files import PARTIAL, cache_home

DEFAULT_LIMIT = 50e9
PHOTO_SUFFIX = ".photo"
# MDC_CACHE_DIR may hold the user's own files too, so only these paths are ever counted or deleted.
_KEY, _NAME = "[0-9a-f]{16}", "[0-9a-f]{32}"
_SCRATCH = rf"{re.escape(PARTIAL)}([0-9a-f]{{8}}|{_NAME})"
_FOLDERS = re.compile(rf"(decoded|features)(/{_KEY})?|downloads|embedded|{_KEY}")
_FILES = re.compile(
    rf"decoded/{_KEY}/({_NAME}|{_SCRATCH})\.(pack|index)"
    rf"|features/{_KEY}/({_NAME}|{_SCRATCH})\.npz"
    rf"|(downloads|embedded)/({_NAME}|{_SCRATCH})\.photo"
    rf"|{_KEY}/({_KEY}|{_SCRATCH})\.(npz|pixels)"  # Decoded photos, as earlier releases kept them.
)
_ABANDONED_AFTER = 3600  # Seconds without a write to a partial file.
_SLACK = 0.01


def size_limit(default: float = DEFAULT_LIMIT) -> float:
    """``MDC_CACHE_GB``, in bytes."""
    given = os.environ.get("MDC_CACHE_GB")
    with suppress(ValueError):
        if (limit := float(given) * 1e9 if given else default) >= 0:
            return limit
    raise InputError(f"MDC_CACHE_GB is {given!r}; give a number of gigabytes, such as 50.")


def private_folder(*names: str) -> Path:
    """A folder in the cache, which only this user can read."""
    cache_home().mkdir(parents=True, exist_ok=True)
    folder = cache_home()
    for name in names:
        (folder := folder / name).mkdir(mode=0o700, exist_ok=True)
    return folder


def mark_used(path: str | Path) -> None:
    """Put a file last in line for eviction. A photo keeps its modification time, by which it is known."""
    with suppress(OSError):
        if str(path).endswith(PHOTO_SUFFIX):
            os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))  # noqa: PTH116
        else:
            os.utime(path)


class Lease:
    """Keeps files from eviction until this object is collected or its process ends, however it ends."""

    def __init__(self) -> None:
        self._list: Path | None = None

    def hold(self, paths: Iterable[str | Path]) -> None:
        """Name files before looking for them or writing them; any that exists afterwards will stay."""
        paths = list(paths)
        with suppress(OSError), _eviction_lock():  # Nothing is evicted from a cache that cannot be written.
            if self._list is None:
                own = private_folder("leases") / f"{uuid4().hex}.list"
                (lock := FileLock(own.with_suffix(".lock"), thread_local=False)).acquire()
                weakref.finalize(self, _end_lease, own, lock, os.getpid())
                self._list = own
            with self._list.open("a") as file:
                file.writelines(f"{os.path.basename(path)}\n" for path in paths)  # noqa: PTH119
        for path in paths:
            mark_used(path)

    def last_as_long_as(self, owner: object) -> None:
        """For an owner that cannot take an attribute, such as an array."""
        weakref.finalize(owner, id, self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy in another process holds nothing."""
        return Lease, ()


class HeldFile(str):
    """The path of a photo in the cache, which stays there for as long as this object lives."""

    lease: Lease


def held_photos(folder: str, names: Iterable[str], lease: Lease) -> list[HeldFile]:
    """Hold some photos in a folder of the cache, whether or not they are there yet."""
    start = cache_home().absolute() / folder
    files = [HeldFile(f"{start}{os.sep}{name}{PHOTO_SUFFIX}") for name in names]
    for file in files:
        file.lease = lease
    lease.hold(files)
    return files


class _Entry(NamedTuple):
    used: float
    size: int
    path: str


def make_room(needed: float, limit: float) -> bool:
    """Evict until so many more bytes fit. If what running jobs hold leaves too little, evict only to the limit."""
    entries = sorted(_entries())
    total = sum(entry.size for entry in entries)
    with _eviction_lock():
        held = _held_names()
        free = [entry for entry in entries if _may_go(entry, held)]
        fits = total - sum(entry.size for entry in free) + needed <= limit
        for entry in free:
            if total + (needed if fits else 0) <= limit:
                break
            with suppress(OSError):
                Path(entry.path).unlink(missing_ok=True)
                total -= entry.size
    return fits


class _Growth:
    """Measuring the cache means listing it, so small additions are summed until they reach a share of its limit."""

    def __init__(self) -> None:
        self._unmeasured: dict[Path, float] = {}

    def __call__(self, added: int) -> None:
        """Say that so many bytes have been written, and evict if it is time to."""
        home, limit = cache_home(), size_limit()
        self._unmeasured[home] = self._unmeasured.get(home, float("inf")) + added
        if added and self._unmeasured[home] > _SLACK * limit:
            self._unmeasured[home] = 0
            with suppress(OSError):
                make_room(0, limit)


grew_by = _Growth()


def _eviction_lock() -> BaseFileLock:
    return FileLock(private_folder("leases") / "eviction")


def _end_lease(names: Path, lock: BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:  # Not in a forked worker.
        with suppress(OSError):
            names.unlink(missing_ok=True)
            lock.release()
            names.with_suffix(".lock").unlink(missing_ok=True)


def _held_names() -> set[str]:
    """A lease whose lock is free has lost its process, and is removed."""
    held: set[str] = set()
    for names in (cache_home() / "leases").glob("*.list"):
        lock = FileLock(names.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with suppress(FileNotFoundError):
                held.update(names.read_text().split())
        else:
            _end_lease(names, lock, os.getpid())
    return held


def _may_go(entry: _Entry, held: set[str]) -> bool:
    name = os.path.basename(entry.path)  # noqa: PTH119
    return time.time() - entry.used > _ABANDONED_AFTER if name.startswith(PARTIAL) else name not in held


def _entries(folder: str = "") -> Iterator[_Entry]:
    """Our files under a folder of the cache. No link is followed."""
    with suppress(FileNotFoundError, PermissionError), os.scandir(cache_home() / folder) as listing:
        for own in listing:
            place = folder + own.name
            if _FOLDERS.fullmatch(place) and own.is_dir(follow_symlinks=False):
                yield from _entries(f"{place}/")
            elif _FILES.fullmatch(place) and own.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    status = own.stat()
                    used = status.st_atime if own.name.endswith(PHOTO_SUFFIX) else status.st_mtime
                    yield _Entry(used, status.st_size, own.path)
