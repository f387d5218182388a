"""A run's or a stage's folder, which is resumed by the same config and data and refused to any other."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from mdc_lightning.checkpoints import FORMAT, plain
from mdc_lightning.data import TableDataModule
from mdc_lightning.data.cache import digest
from mdc_lightning.errors import InputError, check
from mdc_lightning.files import PARTIAL, to_json, write_text
from mdc_lightning.training.processes import on_rank_zero

MODEL, LAST, CONFIG, RECORD = "model.ckpt", "last.ckpt", "config.yaml", "run.json"
_LOCK = ".lock"


def fresh_folder(parent: Path) -> Path:
    """Make the first ``version_N`` that is not there."""
    for number in count():
        with suppress(FileExistsError):
            (parent / f"version_{number}").mkdir(parents=True)
            break
    return parent / f"version_{number}"


@contextmanager
def claim(folder: Path, config: dict[str, Any], data: TableDataModule) -> Iterator[None]:
    """Hold a folder for one config on one set of data, and record both in it."""
    parts = (data.digests, data.target.numpy(), data.split)
    identity = "".join(f"{digest(part.tobytes()):016x}" for part in parts)
    lock = FileLock(folder / _LOCK)
    try:
        on_rank_zero(lambda: _enter(folder, plain(config), identity, lock))
        yield
    finally:
        lock.release()


def _enter(folder: Path, config: dict[str, Any], identity: str, lock: FileLock) -> None:
    mend = "Give another --out, or delete the folder."
    ours = False
    with suppress(OSError, ValueError, TypeError):
        ours = {"format", "data"} <= set(read_record(folder)) <= {"format", "data", "seconds"}
    try:
        empty = not folder.exists() or all(f.name.startswith((_LOCK, PARTIAL)) for f in folder.iterdir())
        check(ours or empty, f"{folder} holds other files, and is never overwritten. Give a new or empty --out.")
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{folder} is in use by a run that is still going. Give another --out.") from error
    except OSError as error:
        raise InputError(f"Cannot use {folder} ({error.strerror}). Give another --out.") from error
    for leftover in folder.glob(f"{PARTIAL}*"):
        leftover.unlink()
    # A run that failed before its first checkpoint has nothing to protect, so its mended command may go on.
    if ours and any(path.name in (MODEL, LAST) for path in folder.rglob("*.ckpt")):
        change = _difference(yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8")), config)
        check(not change, f"{folder} holds a run with another config ({change}). {mend}")
        check(read_record(folder)["data"] == identity, f"{folder} holds a run on other data. {mend}")
    else:
        write_text(folder / RECORD, to_json({"format": FORMAT, "data": identity}))
        write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _difference(old: Any, new: Any, name: str = "") -> str | None:
    if isinstance(old, dict) and isinstance(new, dict):
        # Where a run is logged does not change what it trains.
        keys = [key for key in old | new if name or key != "wandb"]
        return next(filter(None, (_difference(old.get(k), new.get(k), f"{name}.{k}") for k in keys)), None)
    if old == new:
        return None
    return f"{name[1:]} differs" if dict in (type(old), type(new)) else f"{name[1:]} was {old!r}, and is now {new!r}"


def read_record(folder: Path) -> dict[str, Any]:
    """The folder's format, its data's fingerprint and, for a finished stage, the ``seconds`` that it trained."""
    return json.loads((folder / RECORD).read_text(encoding="utf-8"))
