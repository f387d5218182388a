"""What photos the folders near a table hold, whatever the spelling of their names."""

import os
import unicodedata
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from mdc_lightning.inputs.paths import SUFFIXES

# Folders that hold a set's photos, and say nothing about which item a photo shows.
PLAIN_NAMES = frozenset(
    {"data", "dataset", "files", "foto", "fotos", "image", "images", "img", "imgs", "jpegimages", "media"}
    | {"photo", "photos", "pic", "pics", "picture", "pictures"}
)
_SKIPPED = (".", "__", "@eaDir", "node_modules", "site-packages")
_SAME_FORMAT = {".jpeg": ".jpg", ".jfif": ".jpg", ".tiff": ".tif", ".heif": ".heic"}
# A table may lie in a home folder, so a walk ends at the first of these.
_DEEPEST, _MOST_FOLDERS, _MOST_WITHOUT_PHOTOS, _MOST_ENTRIES = 5, 30_000, 2_000, 1_000_000


def loose(name: str) -> str:
    """The same for names that differ in case, Unicode form or spaces round them."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def stem_and_format(file: str) -> tuple[str, str]:
    """A file's name without a photo's extension, and that extension in its usual spelling, or ``""``."""
    stem, dot, end = unicodedata.normalize("NFC", file.strip()).rpartition(".")
    suffix = dot + end.lower()
    return (stem, _SAME_FORMAT.get(suffix, suffix)) if suffix in SUFFIXES else (stem + dot + end, "")


def stem_key(file: str) -> str:
    """The same for all the names that could mean one file. A spreadsheet drops the zeros before a number."""
    return loose(stem_and_format(file)[0]).lstrip("0")


@dataclass(frozen=True, eq=False)
class Folder:
    """One folder's listing.

    Attributes:
        path: Where it is.
        photos: Their names, by :func:`stem_key`.
        folders: Their names, by :func:`loose`.
        entries: How many files and folders of all kinds it has.
    """

    path: str
    photos: Mapping[str, Sequence[str]]
    folders: Mapping[str, Sequence[str]]
    entries: int

    def matches(self, file: str) -> list[str]:
        """The paths of the photos that a name could mean: those with its own stem, if there are any."""
        stem, suffix = stem_and_format(file)
        candidates = [(name, *stem_and_format(name)) for name in self.photos.get(stem_key(file), ())]
        stems = {name: own for name, own, own_suffix in candidates if suffix in ("", own_suffix)}
        found = [name for name, own in stems.items() if own == stem]
        found = found or [name for name, own in stems.items() if loose(own) == loose(stem)]
        if not found and not suffix and stem.isdigit():
            found = list(stems)
        return [os.path.join(self.path, name) for name in sorted(found)]  # noqa: PTH118

    def below(self, parts: Sequence[str]) -> list["Folder"]:
        """The folders that a relative path could mean."""
        found = [self]
        for part in parts:
            found = [inner for own in found for inner in own._called(part)]
        return found

    def _called(self, name: str) -> list["Folder"]:
        names = self.folders.get(loose(name), ())
        exact = name in names or name == ".."
        return [open_folder(os.path.join(self.path, own)) for own in ([name] if exact else names)]  # noqa: PTH118


def open_folder(path: str) -> Folder:
    """List a folder, unless that has been done since it last changed. One that cannot be listed is empty."""
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116
        return _listing(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    return Folder(path, {}, {}, 0)


@lru_cache(maxsize=2 * _MOST_FOLDERS)
def _listing(path: str, _version: object) -> Folder:
    photos, folders, entries = dict[str, list[str]](), dict[str, list[str]](), 0
    with os.scandir(path) as listing:
        for entry in listing:
            entries += 1
            with suppress(OSError):  # A link that leads to itself.
                if entry.is_dir():
                    folders.setdefault(loose(entry.name), []).append(entry.name)
                elif entry.name.lower().endswith(SUFFIXES) and not entry.name.startswith("."):
                    photos.setdefault(stem_key(entry.name), []).append(entry.name)
    return Folder(path, photos, folders, entries)


def walk(root: Folder) -> Iterator[tuple[tuple[str, ...], Folder]]:
    """The folders with photos under a root, each with its :func:`loose` path: the likeliest and nearest first."""
    likely, others = deque[tuple[tuple[str, ...], str]]([((), root.path)]), deque[tuple[tuple[str, ...], str]]()
    folders = without_photos = entries = 0
    while (likely or others) and folders < _MOST_FOLDERS:
        parts, path = (likely or others).popleft()
        folder = open_folder(path)
        if folder.photos:
            yield parts, folder
        folders, without_photos = folders + 1, without_photos + (not folder.photos)
        entries += folder.entries if parts else 0
        if without_photos >= _MOST_WITHOUT_PHOTOS or entries >= _MOST_ENTRIES:
            return
        for key in sorted(folder.folders) if len(parts) < _DEEPEST else ():
            queue = likely if (*parts, key)[0] in PLAIN_NAMES else others
            names = [name for name in folder.folders[key] if not name.startswith(_SKIPPED)]
            queue.extend(((*parts, key), os.path.join(path, name)) for name in names)  # noqa: PTH118
