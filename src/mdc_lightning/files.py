"""Files: naming them, and writing them so that a crash or a full disk never leaves half of one."""

import errno
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from mdc_lightning.errors import InputError

PARTIAL = ".partial-"


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, which replaces it once the block has succeeded."""
    path = Path(path)
    scratch = path.with_name(f"{PARTIAL}{uuid4().hex[:8]}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        mend = "The disk is full: free some space and repeat the command" if full else "Choose another place"
        raise InputError(f"Cannot write {path} ({error.strerror or error}). {mend}.") from error


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def cache_home() -> Path:
    """``MDC_CACHE_DIR``, or ``mdc_lightning`` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mdc_lightning"
    return Path(os.environ.get("MDC_CACHE_DIR") or default).expanduser()


def digest(data: bytes | memoryview) -> int:
    """A 64-bit fingerprint."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def slug(name: str) -> str:
    """A user's name for something, made safe as part of a file name."""
    return re.sub(r"[^\w-]+", "_", name)[:60]


def to_json(value: Any) -> str:
    """Serialise as strict JSON, in which an undefined figure is ``null``."""

    def strict(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: strict(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [strict(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(strict(value), indent=2, ensure_ascii=False) + "\n"
