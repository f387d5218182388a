"""What kind of table a file holds, by its name, and opening its text, packed or not."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from io import TextIOWrapper
from mimetypes import guess_type
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, TextIO
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.tables.limits import MAX_LINE_CHARACTERS, check_unpacked


class Format(Enum):
    """A file whose name says nothing else is delimited text."""

    DELIMITED = auto()
    JSON = auto()
    JSON_LINES = auto()
    ARFF = auto()
    PARQUET = auto()
    WORKBOOK = auto()
    MATLAB = auto()

    @property
    def is_text(self) -> bool:
        return self not in (Format.PARQUET, Format.WORKBOOK, Format.MATLAB)

    @property
    def is_json(self) -> bool:
        return self in (Format.JSON, Format.JSON_LINES)

    @property
    def is_described(self) -> bool:
        """Whether it only holds feature tables, and says which columns are labels."""
        return self in (Format.ARFF, Format.MATLAB)


_FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), Format.DELIMITED),
    **dict.fromkeys((".jsonl", ".ndjson"), Format.JSON_LINES),
    **dict.fromkeys((".parquet", ".parq", ".pq"), Format.PARQUET),
    ".json": Format.JSON,
    ".arff": Format.ARFF,
    ".xlsx": Format.WORKBOOK,
    ".mat": Format.MATLAB,
}
_PLAIN_TEXT = (".txt", ".dat", ".data", ".tab", ".psv")
_OTHER_TABLES = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".feather", ".arrow", ".pkl", ".h5", ".sav", ".dta")
_OTHER_ARCHIVES = (".tar", ".tgz", ".7z", ".rar", ".zst", ".lz4")
_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ZIP = ".zip"
# How the files begin that people most often bring under a text table's name.
_SIGNATURES = {
    b"\x1f\x8b": "gzip, so end its name in .gz",
    b"BZh": "bzip2, so end its name in .bz2",
    b"\xfd7zXZ": "xz, so end its name in .xz",
    b"PK\x03\x04": "a workbook or an archive, so end its name in .xlsx or .zip",
    b"PAR1": "Parquet, so end its name in .parquet",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook, so save it as .xlsx or CSV",
}
_DAMAGE = (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException, LookupError, SyntaxError)


def is_packed(path: str | Path) -> bool:
    """Whether a file's name says that it is compressed."""
    return Path(path).suffix.lower() in (*_OPENERS, _ZIP)


def is_table_name(path: str | Path) -> bool:
    """Whether a file's name says that it is a table."""
    return _inner_suffix(PurePath(path)) in _FORMATS


def is_photo_name(name: str) -> bool:
    """Whether a file's name says that it is a picture of some kind."""
    media_type, _ = guess_type(f"file{PurePath(name).suffix}")
    return (media_type or "").startswith("image/")


def format_of(path: str | Path) -> Format:
    """By the file's name, or for a zip archive by that of the table in it."""
    path = Path(path).expanduser()
    if path.suffix.lower() == _ZIP and path.is_file():
        with explained(path, None), ZipFile(path) as archive:
            return _FORMATS.get(PurePath(_only_table(archive, path)).suffix.lower(), Format.DELIMITED)
    return _FORMATS.get(_inner_suffix(path), Format.DELIMITED)


def readable_format(path: Path) -> Format:
    """As :func:`format_of`, for a file that is about to be read."""
    check(not path.is_dir(), f"{path} is a folder, where a table in one file is needed.")
    check(path.is_file(), f"There is no file {path}.")
    check(path.stat().st_size, f"{path} is empty.")
    check(_inner_suffix(path) not in _OTHER_TABLES, f"{path}: save it as .xlsx or CSV.")
    found = format_of(path)
    is_out_of_reach = _inner_suffix(path) in _OTHER_ARCHIVES or (is_packed(path) and not found.is_text)
    check(not is_out_of_reach, f"{path}: unpack it, and give the table that it holds.")
    return found


def _inner_suffix(path: PurePath) -> str:
    if path.name.lower().endswith(".parquet.gzip"):  # pandas' manual calls a Parquet file so, for its inner codec.
        return ".parquet"
    return (PurePath(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def _only_table(archive: ZipFile, path: Path) -> str:
    """The name of the one table in an archive. A licence or the like may lie beside it."""
    files = [PurePosixPath(own.filename) for own in archive.infolist() if not own.filename.endswith("/")]
    files = [own for own in files if not any(part.startswith((".", "__MACOSX")) for part in own.parts)]
    check(
        not any(is_photo_name(own.name) for own in files),
        f"{path} holds photos. Unpack it, and give its table or its folder.",
    )
    tables = [own for own in files if own.suffix.lower() in _FORMATS]
    tables = tables or [own for own in files if own.suffix.lower() in _PLAIN_TEXT]
    found = f"several tables: {listed(map(str, tables))}" if tables else "no table"
    check(len(tables) == 1, f"{path} holds {found}. Unpack it, and give the one that you mean.")
    return next(name for name in archive.namelist() if PurePosixPath(name) == tables[0])


def _open_bytes(path: Path) -> IO[bytes]:
    if path.suffix.lower() != _ZIP:
        return _OPENERS.get(path.suffix.lower(), partial(open, mode="rb"))(path)
    with ZipFile(path) as archive:  # The file stays open for as long as its member does.
        try:
            return archive.open(_only_table(archive, path))
        except RuntimeError as error:  # It needs a password, or a codec that Python lacks.
            raise InputError(f"Cannot unpack {path}: {error}. Unpack it yourself, and give its table.") from error


def open_text(path: Path, encoding: str | None) -> TextIO:
    """A file's text, with its line ends as they are."""
    is_default = (encoding or "utf8").lower() in ("utf-8", "utf8")
    return TextIOWrapper(_open_bytes(path), "utf-8-sig" if is_default else encoding, newline="")


def text_lines(file: TextIO, path: Path) -> Iterator[str]:
    """A file's lines, none of which can fill the memory."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, row {number}: the limit for a line is {MAX_LINE_CHARACTERS:,} characters.")
        yield line


def count_lines(path: Path, enough: float) -> int:
    """Count until there are ``enough``, and refuse a file that unpacks to too much. It holds nothing in memory."""
    lines = size = 0
    with _open_bytes(path) as file:
        while lines <= enough and (block := file.read(1 << 22)):
            lines += block.count(b"\n") or block.count(b"\r")
            size += len(block)
            check_unpacked(size, path)
    return lines


@contextmanager
def explained(path: Path, encoding: str | None) -> Iterator[None]:
    """Turn what the libraries raise for a damaged or misnamed file into an ``InputError``."""
    try:
        yield
    except UnicodeError as error:
        with path.open("rb") as file:
            start = b"" if is_packed(path) or not format_of(path).is_text else file.read(8)
        for signature, advice in _SIGNATURES.items():
            check(not start.startswith(signature), f"{path} is no text: it is {advice}.")
        likely = "utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else "cp1252"
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            f"as in --data.encoding {likely}. Predictions must be UTF-8."
        ) from error
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path}: {error}") from error
