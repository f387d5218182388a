"""A run's or a stage's folder, which is resumed by the same config and data and refused to any other."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from mdc_lightning.checkpoints import DamagedCheckpoint, plain, read_checkpoint, read_spec
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.errors import InputError, check, note
from mdc_lightning.files import PARTIAL, digest, to_json, write_text
from mdc_lightning.migrations import FORMAT
from mdc_lightning.networks.hub import loads_weights
from mdc_lightning.recipes.settings import Settings
from mdc_lightning.recipes.sources import RECORD
from mdc_lightning.schema import Schema
from mdc_lightning.tables.markers import as_markers
from mdc_lightning.training.processes import on_rank_zero

MODEL, LAST, CONFIG = "model.ckpt", "last.ckpt", "config.yaml"
_LOCK = ".lock"
_MEND = "Give another --out, or delete the folder."
_GROWING = ("stages", "methods")


def fresh_folder(parent: Path) -> Path:
    """Make the first ``version_N`` that is not there."""
    for number in count():
        with suppress(FileExistsError):
            (parent / f"version_{number}").mkdir(parents=True)
            break
    return parent / f"version_{number}"


@contextmanager
def claim(folder: Path, config: Settings, table: PreparedTable, growing: bool = False) -> Iterator[None]:
    """Hold a folder for one config on one set of data, and record both in it.

    Args:
        folder: A run's or a stage's.
        config: Its settings.
        table: Its data.
        growing: Whether stages and methods may be added or left out, as in a comparison.
    """
    rows = (table.digests, table.target.numpy(), table.split)
    record = {
        "format": FORMAT,
        "data": "".join(f"{digest(part.tobytes()):016x}" for part in rows),
        # Renamed classes, or features in other units, leave the encoded rows as they were.
        "schema": f"{digest(json.dumps(table.schema.to_dict()).encode()):016x}",
    }
    lock = FileLock(folder / _LOCK)
    try:
        on_rank_zero(lambda: _enter(folder, plain(config), record, lock, growing))
        yield
    finally:
        lock.release()


def is_finished(folder: Path, schema: Schema) -> bool:
    """Whether a stage's folder holds its model, which must be one for this schema."""
    if not (folder / MODEL).exists():
        return False
    check(read_spec(folder / MODEL)[0] == schema, f"{folder} holds a model of other data. {_MEND}")
    return True


def can_resume(folder: Path) -> bool:
    """Whether a stage's folder holds a whole checkpoint to go on from."""
    if not (folder / LAST).exists():
        return False
    try:
        read_checkpoint(folder / LAST)
    except DamagedCheckpoint:
        note(f"{folder / LAST} is damaged, so this stage starts again from its first epoch.")
        return False
    note(f"Resuming {folder}.")
    return True


def saved_fallback(folder: Path) -> str | None:
    """Why the run in a folder fell back on another recipe, if it did. The same command then goes on with that one."""
    if not _is_ours(folder) or not any(folder.rglob("*.ckpt")):
        return None
    saved = yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8"))
    return saved.get("fell_back") if read_record(folder)["format"] > 1 else "This folder was begun with it."


def read_record(folder: Path) -> dict[str, Any]:
    """The folder's format, its data's fingerprints and, for a finished stage, the ``seconds`` that it trained."""
    return json.loads((folder / RECORD).read_text(encoding="utf-8"))


def _is_ours(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format", "data"} <= set(read_record(folder)) <= {"format", "data", "schema", "seconds"}
    return False


def _enter(folder: Path, config: Settings, record: dict[str, Any], lock: FileLock, growing: bool) -> None:
    ours = _is_ours(folder)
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
    if not ours or not any(path.name in (MODEL, LAST) for path in folder.rglob("*.ckpt")):
        write_text(folder / RECORD, to_json(record))
        _write_config(folder, config)
        return
    saved, recorded = yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8")), read_record(folder)
    # A comparison keeps every stage that it has trained, so that none can come back with other settings.
    grown = {key: config[key] | _trained(folder, key, saved[key], config[key]) for key in _GROWING} if growing else {}
    change = _difference(saved | grown, config | {key: own | config[key] for key, own in grown.items()})
    mend = _MEND if recorded["format"] == FORMAT else _how_to_go_on(folder, saved, growing)
    check(not change, f"{folder} holds a run with another config ({change}). {mend}")
    same_data = all(recorded[key] == record[key] for key in ("data", "schema") if key in recorded)
    why = "" if recorded["format"] == FORMAT else ", or on a split that only an earlier release draws"
    check(same_data, f"{folder} holds a run on other data{why}. {_MEND}")
    if saved | grown != saved:
        _write_config(folder, saved | grown)


def _how_to_go_on(folder: Path, saved: Settings, growing: bool) -> str:
    command = "compare" if growing else "run" if "stages" in saved else "fit --config"
    return (
        "An earlier release began it, in which the same command may have meant other settings. Go on with "
        f"`mdc {command} {folder / CONFIG} --out {folder}`, or give another --out."
    )


def _trained(folder: Path, section: str, saved: Settings, current: Settings) -> Settings:
    """The saved stages or methods to keep. A stage that never got a checkpoint may be mended."""
    if section == "methods":
        return saved
    return {name: stage for name, stage in saved.items() if name not in current or any(folder.rglob(f"{name}*/*.ckpt"))}


def _write_config(folder: Path, config: Settings) -> None:
    write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _difference(old: Any, new: Any, path: tuple[str, ...] = ()) -> str | None:
    """The first setting in which two configs differ, in words."""
    name = ".".join(path)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            # Where a run is logged, and how long one command may take, do not change what it trains. A data setting
            # that is newer than the folder shows in the data's fingerprints, if it makes any difference.
            incidental = key in ("wandb", "fell_back") if not path else (path[-1], key) == ("trainer", "max_time")
            ignored = incidental or (path[:1] == ("data",) and key not in old)
            if key == "pretrained":
                ignored = loads_weights(old) == loads_weights(new)
            if not ignored and (change := _difference(old.get(key), new.get(key), (*path, key))):
                return change
        return None
    if old == new or (path[-1] == "missing" and as_markers(old) == as_markers(new)):
        return None
    return f"{name} differs" if dict in (type(old), type(new)) else f"{name} was {old!r}, and is now {new!r}"
