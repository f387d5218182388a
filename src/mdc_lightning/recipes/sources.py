"""From the ``DATA`` of a command to a DataModule."""

import json
from contextlib import suppress
from pathlib import Path

import pandas as pd

from mdc_lightning.checkpoints import ARTIFACT, read_spec
from mdc_lightning.data import TableDataModule
from mdc_lightning.errors import check
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.described_folders import folder_tables
from mdc_lightning.inputs.paths import holds_addresses, holds_images
from mdc_lightning.inputs.photo_columns import unnamed_photos
from mdc_lightning.migrations import migrate_data_settings
from mdc_lightning.recipes.settings import Settings, arguments, completed, find_class, merged, read_yaml, with_objects
from mdc_lightning.tables.benchmark_formats import is_described
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.frames import is_saved_frame
from mdc_lightning.tables.markers import as_markers
from mdc_lightning.tables.reading import find_column, read_head
from mdc_lightning.tables.sheets import photo_root
from mdc_lightning.tables.table import Table

RECORD = "run.json"
_PATHS = ("table", "root", "init_from", "encoder_weights")
_MARKERS = ("missing", "missing_labels", "missing_inputs")


def is_yaml(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def data_settings(source: str | Path, given: Settings, has_photos: bool | None = None) -> Settings:
    """Name the DataModule for a table, a folder, the word ``letter`` or a YAML file.

    Args:
        source: The command's ``DATA``.
        given: The user's settings, which go on top.
        has_photos: Whether to expect photos in a table with no column ``image``, if that is known.
    """
    path = Path(source).expanduser()
    if str(source) == "letter":
        return merged({"class_path": "LetterDataModule"}, given)
    if is_yaml(path):
        return merged(_saved_settings(path), given)
    photos = _photo_settings(path, given, has_photos)
    kind = "FeatureTableDataModule" if photos is None else "ImageTableDataModule"
    root = {"root": "."} if photos is not None and is_saved_frame(path) else {}
    return merged({"class_path": kind, "table": str(path)}, root, photos, given)


def _saved_settings(path: Path) -> Settings:
    settings = read_yaml(path).get("data") or {}
    check("class_path" in settings, f"{path} must name a DataModule, under data.class_path.")
    with suppress(OSError, ValueError, LookupError, TypeError):  # Only a run's folder has a format.
        return migrate_data_settings(settings, json.loads(path.with_name(RECORD).read_text())["format"])
    return settings


def _photo_settings(path: Path, given: Settings, has_photos: bool | None = None) -> Settings | None:
    """What must be added to ``given`` to find the photos, or None if no photo is an input."""
    if given.get("image_column") or given.get("image_pattern"):
        return {}
    if given.get("init_from"):
        if photo.NAME in read_spec(given["init_from"])[0].inputs:
            return {}
        has_photos = False
    if path.is_dir():
        names_others = any(name.casefold() != photo.NAME for name in given.get("features") or ())
        tables = folder_tables(path, Dialect.of(given)) if names_others else {}
        return next((_photo_settings(table, given) or {} for table in tables), {})
    if is_described(path):
        return None
    head = read_head(path, Dialect.of(given))
    if not given.get("features"):
        return {} if find_column(head.columns, photo.NAME) else _unnamed_photos(head, path, given, has_photos)
    if find_column(given["features"], photo.NAME) and not find_column(head.columns, photo.NAME):
        return _unnamed_photos(head, path, given, has_photos=True)
    named = filter(None, (find_column(head.columns, name) for name in given["features"]))
    # A column called `image` is the main photo wherever it is named, and otherwise the first with photos.
    for column in sorted(named, key=lambda name: name.casefold() != photo.NAME):
        is_wanted = given.get("download") and holds_addresses(head[column])
        if column.casefold() == photo.NAME or holds_images(head[column]) or is_wanted:
            return {"image_column": column}
    return None


def _unnamed_photos(head: pd.DataFrame, path: Path, given: Settings, has_photos: bool | None) -> Settings | None:
    """Name the column of photos in a table that has no ``image``, if it has one."""
    if has_photos is False:
        return None
    labels = [*(given.get("labels") or ()), *(given.get("multi_valued") or ())]
    taken = [*labels, *(given.get("features") or ()), given.get("group") or "split", "split"]
    free = [name for name in head if not find_column(taken, name)]
    root = Path(given.get("root") or ("." if is_saved_frame(path) else photo_root(path))).expanduser()
    table = Table(head[free], path, root, download=bool(given.get("download")))
    column = unnamed_photos(table, are_expected=bool(has_photos), has_labels=bool(labels))
    return {"image_column": column} if column else None


def complete_data(settings: Settings) -> Settings:
    """Check the settings, add the defaults, and make paths absolute, so that a config works from any folder."""
    # In a list, a marker such as `null` stays text.
    markers = {key: as_markers(settings[key]) for key in _MARKERS if settings.get(key) is not None}
    settings = completed(settings | markers, TableDataModule, "data")
    paths = [key for key in _PATHS if settings.get(key) and not settings[key].startswith(ARTIFACT)]
    return settings | {key: str(Path(settings[key]).expanduser().absolute()) for key in paths}


def create_data(settings: Settings) -> TableDataModule:
    """The DataModule that complete settings name."""
    kind = find_class(settings["class_path"], TableDataModule)
    return kind(**with_objects(kind, arguments(settings)))


def open_data(source: str | Path, overrides: Settings, has_photos: bool | None = None) -> TableDataModule:
    """The DataModule for a command that has no recipe; see :func:`data_settings`."""
    for key in overrides:
        check(key == "data", f"There is no setting --{key} here; only --data.* settings apply.")
    return create_data(complete_data(data_settings(source, overrides.get("data", {}), has_photos)))
