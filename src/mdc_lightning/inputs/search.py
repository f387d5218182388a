"""Looking further for the photos that are not exactly where a table says.

A wrong photo is worse than none. So a folder that the table names, and that has photos, is the only place for them;
a folder is never taken for one of another name; and no file is given to two different names.
"""

# Plain strings: a Path for each of a million rows costs seconds.
# ruff: noqa: PTH111, PTH113, PTH118

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from mdc_lightning.errors import InputError, listed, note
from mdc_lightning.inputs.folders import PLAIN_NAMES, Folder, loose, open_folder, stem_and_format, stem_key, walk
from mdc_lightning.inputs.images import Absent
from mdc_lightning.inputs.paths import locate
from mdc_lightning.tables.sides import SPELLINGS

Parts = tuple[str, ...]

_FILE_ADDRESS = re.compile(r"(?i)file:(//(localhost)?)?")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# How pandas writes a whole number in a column with gaps.
_WHOLE_NUMBER = re.compile(r"^(\d{1,15})\.0(?=$|\.[A-Za-z]+$)")
_MEND = "say which folder is meant, as in --data.image_pattern 'images/{image}' or '{split}/{image}'"
_SAMPLE = 200
_RESPELLED = "by their names in another letter case or Unicode form, or with the extension added"
# If this share of the bare names lie beside the table, the others belong there too.
_SETTLING_SHARE = 0.1
# A namesake outside the folder of nearly all the others is a stray. Where that folder could be a class, so could its.
_PLAIN_SHARE, _CLASS_SHARE, _MOST_STRAYS = 0.75, 0.98, 2

# By root, a photo that showed a table's bare names to lie there. The last piece of a table may be too short to tell.
_witnesses: dict[tuple[str, str], str] = {}


class _Written(NamedTuple):
    """A folder as the table gives it."""

    parts: Parts
    is_absolute: bool

    @classmethod
    def split(cls, name: str, root: str) -> tuple[Self, str]:
        """A name's folder and file."""
        path = name.strip("\"' ").replace("\\", "/")
        if scheme := _FILE_ADDRESS.match(path):
            path = unquote(path[scheme.end() :])
        path = os.path.expanduser(path) if path.startswith("~/") else path
        folder, slash, file = path.removeprefix(root.replace("\\", "/").rstrip("/") + "/").rpartition("/")
        parts = tuple(part for part in folder.split("/") if part not in ("", "."))
        return cls(parts, bool(_ABSOLUTE.match(folder + slash))), file


def find_files(names: Sequence[str], root: Path, source: object) -> list[str | Absent]:
    """The file that each name means, or why none can be given to it. Where two could be meant, it stops.

    Args:
        names: Relative to ``root``, or absolute.
        root: The table's folder.
        source: What messages call the table.
    """
    paths = locate(names, root)
    exact = {name: path for name, path in zip(names, paths, strict=True) if os.path.isfile(path)}
    search = _Search(str(root.absolute()), str(source), exact)
    if missing := [name for name in dict.fromkeys(names) if name and name not in exact]:
        found = search.run(missing)
        for how in dict.fromkeys(how for _, how in search.found.values()):
            note(f"{source}: photos that are not exactly where it says were found {how}.")
        return [found.get(name, path) for name, path in zip(names, paths, strict=True)]
    search.remember(next((path for name, path in exact.items() if _is_bare(name)), None))
    return list(paths)


def are_mostly_photos(cells: Sequence[str], root: Path) -> bool:
    """Whether a column's first cells, which do not look like photos' names, find photos all the same."""
    names = list(dict.fromkeys(filter(None, cells)))[:_SAMPLE]
    search = _Search(str(root.absolute()), "", {})
    try:
        search.run(names)
    except InputError:  # Reading the photos will name the files that could be meant.
        return True
    return 2 * len(search.found) > len(names)


class _Search:
    """One table's search. ``found`` holds, by name, the file that has been found so far and how."""

    def __init__(self, root: str, source: str, exact: dict[str, str]) -> None:
        self.root, self.source, self.exact = root, source, exact
        self.found: dict[str, tuple[str, str]] = {}
        self.refused: dict[str, Absent] = {}

    def run(self, missing: Sequence[str]) -> dict[str, str | Absent]:
        files: dict[_Written, dict[str, str]] = defaultdict(dict)
        for name in missing:
            written, file = _Written.split(name, self.root)
            files[written][name] = file
        homeless = [written for written in files if not self._look_in_place(written, files[written])]
        self._look_elsewhere({written: files[written] for written in homeless})
        self._refuse_shared_files()
        return {name: path for name, (path, _) in self.found.items()} | self.refused

    def remember(self, witness: str | None) -> None:
        if witness:
            _witnesses[self.root, self.source] = witness

    @cached_property
    def _top(self) -> Folder:
        return open_folder(self.root)

    def _look_in_place(self, written: _Written, files: dict[str, str]) -> bool:
        """Try the folder that the table names, and say whether that is the only place for these photos."""
        start = open_folder("/") if written.is_absolute else self._top
        folders = [folder for folder in start.below(written.parts) if folder.photos]
        self._take(files, folders, _RESPELLED)
        if written.parts or written.is_absolute:
            return bool(folders)
        beside = [path for name, path in self.exact.items() if _is_bare(name)]
        count = len(beside) + len(files)
        beside += [self.found[name][0] for name in files if name in self.found]
        if len(beside) >= _SETTLING_SHARE * count:
            self.remember(beside[0])
            return True
        return not beside and os.path.isfile(_witnesses.get((self.root, self.source), ""))

    def _look_elsewhere(self, homeless: dict[_Written, dict[str, str]]) -> None:
        deep: list[str] = []
        for written, files in homeless.items():
            files = {name: file for name, file in files.items() if name not in self.found}
            if folders := self._by_its_end(written):
                self._take(files, folders, f"under {self.root}, by the ends of their paths")
                continue
            self._take(files, self._deeper(written), f"in folders under {self.root}")
            if any(name in self.found for name in files):
                deep += [name for name in files if name in self.found]
            elif not self._is_partly_here(written):
                self._take(files, self._flattened(written), f"under {self.root}, by their file names")
                self._take(files, self._next_door(written), "beside the table's folder")
        self._refuse_strays(deep)

    def _is_partly_here(self, written: _Written) -> bool:
        """With ``train`` at hand, a lost ``train/cats`` is not some other ``cats``."""
        return not written.is_absolute and bool(written.parts) and loose(written.parts[0]) in self._top.folders

    @cached_property
    def _taken_folders(self) -> set[str]:
        """Those in which other rows have their photos exactly."""
        folders = {os.path.dirname(path) for path in self.exact.values()}  # noqa: PTH120
        return {os.path.abspath(folder) for folder in folders}  # noqa: PTH100

    def _are_neutral(self, parts: Parts) -> bool:
        """Whether a relative path means the same without these folders. Kaggle's start with ``../input``."""
        return set(map(loose, parts)) <= {"..", "input", loose(Path(self.root).name), *PLAIN_NAMES}

    def _by_its_end(self, written: _Written) -> list[Folder]:
        """``C:/shop/images`` may be ``images``."""
        parts = written.parts
        if self._is_partly_here(written) and loose(parts[0]) not in PLAIN_NAMES:
            return []
        for start in range(0 if written.is_absolute else 1, len(parts)):
            if folders := [folder for folder in self._top.below(parts[start:]) if folder.photos]:
                return folders if written.is_absolute or self._are_neutral(parts[:start]) else []
        return []

    @cached_property
    def _tree(self) -> dict[str, list[tuple[Parts, Folder]]]:
        """The folders with photos, by their own name."""
        tree = defaultdict(list)
        for parts, folder in walk(self._top):
            tree[parts[-1] if parts else ""].append((parts, folder))
        return tree

    def _deeper(self, written: _Written) -> list[Folder]:
        """``cats`` may be ``shop/cats``, and ``C:/shop/cats`` may be ``images/cats``. A bare name may lie anywhere."""
        wanted = tuple(loose(part) for part in written.parts if part != "..")
        if not wanted:
            return [folder for own in self._tree.values() for parts, folder in own if parts]
        folders = []
        for parts, folder in self._tree.get(wanted[-1], ()):
            shared = len(os.path.commonprefix([parts[::-1], wanted[::-1]]))  # noqa: RUF071
            if shared == len(wanted) or (written.is_absolute and set(parts[:-shared]) <= PLAIN_NAMES):
                folders.append(folder)
        return folders

    def _flattened(self, written: _Written) -> list[Folder]:
        """The photos of ``images`` may lie beside the table, and those of ``C:/shop/new`` in ``images`` too."""
        if written.is_absolute:
            folders = [self._top, *self._plain_folders(self._top)]
        else:
            folders = [self._top] if written.parts and self._are_neutral(written.parts) else []
        return [folder for folder in folders if folder.path not in self._taken_folders]

    def _next_door(self, written: _Written) -> list[Folder]:
        """A table in a folder of its own, such as ``annotations``, may give paths from the folder above."""
        if written.is_absolute or self.exact or self._plain_folders(self._top) or _names_a_split(self.root):
            return []
        above = open_folder(os.path.dirname(self.root))  # noqa: PTH120
        return above.below(written.parts) if written.parts else self._plain_folders(above)

    @staticmethod
    def _plain_folders(folder: Folder) -> list[Folder]:
        return [inner for name in sorted(PLAIN_NAMES & folder.folders.keys()) for inner in folder.below([name])]

    def _take(self, files: dict[str, str], folders: Sequence[Folder], how: str) -> None:
        """Give each name that has no file yet its only match in some folders."""
        lacking = {name: file for name, file in files.items() if name not in self.found}
        for name, paths in _matches(lacking, folders):
            if len(paths) > 1 and len(set(map(os.path.realpath, paths))) > 1:
                shown = listed([os.path.relpath(path, self.root) for path in sorted(paths)], 4)
                raise InputError(
                    f"{self.source}: the photo {name!r} could be any of {shown}. Write its whole path in the table, "
                    f"move the others away, or {_MEND}."
                )
            self.found[name] = paths[0], how

    def _refuse(self, name: str, why: str) -> None:
        shown = os.path.relpath(self.found.pop(name)[0], self.root)
        self.refused[name] = Absent(name, f"no such file; {shown!r} has a like name, but {why}")

    def _refuse_strays(self, names: Sequence[str]) -> None:
        """If ``images/7.jpg`` is gone, ``old/7.jpg`` does not stand in for it."""
        start = len(os.path.join(self.root, ""))
        tops = {name: self.found[name][0][start:].partition(os.sep)[0] for name in names}
        counts = Counter(tops.values())
        for usual, count in counts.most_common(1):
            is_plain = loose(usual) in PLAIN_NAMES
            if count >= (_PLAIN_SHARE if is_plain else _CLASS_SHARE) * len(names):
                for name, top in tops.items():
                    if top != usual and (is_plain or counts[top] <= _MOST_STRAYS):
                        self._refuse(name, f"the others lie in {usual!r}; if it is meant, write its whole path")

    def _refuse_shared_files(self) -> None:
        if not self.found:
            return
        owners: dict[str, list[str]] = defaultdict(list)
        for name, path in (self.exact | {name: path for name, (path, _) in self.found.items()}).items():
            owners[os.path.abspath(path)].append(name)  # noqa: PTH100
        for names in (own for own in owners.values() if len(own) > 1):
            if len(set(map(self._spelling, names))) > 1:
                for name in filter(self.found.__contains__, names):
                    self._refuse(name, f"could be the photo of {next(own for own in names if own != name)!r}")

    def _spelling(self, name: str) -> tuple[_Written, str]:
        """The same for names that surely mean one photo."""
        written, file = _Written.split(name, self.root)
        return written, stem_and_format(file)[0]


def _names_a_split(folder: str) -> bool:
    """As ``test``, ``val2017`` and ``TestSet`` do."""
    words = re.findall(r"[a-z]+", loose(Path(folder).resolve().name))
    return any(re.sub(r"\B(set|data)$", "", word) in SPELLINGS for word in words)


def _is_bare(name: str) -> bool:
    return "/" not in name and "\\" not in name


def _matches(files: dict[str, str], folders: Sequence[Folder]) -> Iterator[tuple[str, list[str]]]:
    """For each name that has any, its matches. The cost is that of the names or of the photos, never their product."""
    if not folders:
        return
    spellings: dict[str, list[tuple[str, str]]] = defaultdict(list)
    paths: dict[str, list[str]] = defaultdict(list)
    for name, file in files.items():
        for spelling in dict.fromkeys([file, unquote(file), _WHOLE_NUMBER.sub(r"\1", file)]):
            spellings[stem_key(spelling)].append((name, spelling))
    keys = set(spellings)
    for folder in folders:
        for key in folder.photos.keys() & keys:
            for name, spelling in spellings[key]:
                paths[name] += folder.matches(spelling)
    yield from ((name, paths[name]) for name in files if paths[name])
