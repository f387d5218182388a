"""Writing to a path that the user names, without overwriting what a person wrote or edited."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mdc_lightning.errors import InputError, check
from mdc_lightning.files import cache_home, digest, write_text


def check_replaceable(path: str | Path, source: str | Path | None = None) -> None:
    """Refuse a file that we did not write or that has changed since, and the ``source`` from which it is to be made.

    A checksum of each output is kept in the cache. Without it, the file is taken to be the user's. A long job checks
    before it starts, and again before it writes, since a person may save the file meanwhile.
    """
    path = Path(path)
    if not path.is_file():
        return
    is_source = source is not None and Path(source).exists() and path.samefile(source)
    check(not is_source, f"--out would overwrite the input, {path}. Give another name.")
    check(
        not path.stat().st_size or _is_unchanged(path, _record_of(path)),
        f"This would overwrite {path}, which may hold a person's work: only output that nobody has edited is "
        "replaced. Give another --out, or delete the file.",
    )


@contextmanager
def replaceable(path: str | Path, source: str | Path | None = None) -> Iterator[None]:
    """Guard a block that writes ``path`` by :func:`check_replaceable`, and remember what it wrote."""
    check_replaceable(path, source)
    yield
    with suppress(InputError):  # The cache may be read-only.
        write_text(_record_of(Path(path)), _checksum(Path(path)))


def _record_of(path: Path) -> Path:
    return cache_home() / "outputs" / f"{digest(bytes(path.resolve())):016x}"


def _is_unchanged(path: Path, record: Path) -> bool:
    try:
        return record.read_text() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
