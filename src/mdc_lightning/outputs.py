"""Writing to a path that the user names, without overwriting what a person wrote or edited."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mdc_lightning.errors import InputError, check
from mdc_lightning.files import cache_home, digest, write_text


@contextmanager
def replaceable(path: str | Path) -> Iterator[None]:
    """Guard a block that writes ``path``. A file there must be one that we wrote, unchanged since.

    A checksum of each output is kept in the cache. Without it, the file is taken to be the user's.
    """
    path = Path(path)
    record = cache_home() / "outputs" / f"{digest(bytes(path.resolve())):016x}"
    if path.is_file() and path.stat().st_size:
        check(
            _is_unchanged(path, record),
            f"This would overwrite {path}, which may hold a person's work: only output that nobody has edited is "
            "replaced. Give another --out, or delete the file.",
        )
    yield
    with suppress(InputError):  # The cache may be read-only.
        write_text(record, _checksum(path))


def _is_unchanged(path: Path, record: Path) -> bool:
    try:
        return record.read_text() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
