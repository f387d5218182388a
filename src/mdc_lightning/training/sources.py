"""From the ``DATA`` of a command to a DataModule."""

from pathlib import Path

from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data import TableDataModule
from mdc_lightning.data.benchmark_formats import is_described
from mdc_lightning.data.tables import find_column, read_head
from mdc_lightning.errors import check
from mdc_lightning.training.settings import Settings, arguments, completed, find_class, merged, read_yaml

_PATHS = ("table", "root", "init_from")


def is_yaml(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def data_settings(source: str | Path, given: Settings) -> Settings:
    """Name the DataModule for a table, a folder, the word ``letter`` or a YAML file, with ``given`` on top."""
    path = Path(source).expanduser()
    if str(source) == "letter":
        return merged({"class_path": "LetterDataModule"}, given)
    if is_yaml(path):
        settings = read_yaml(path).get("data") or {}
        check("class_path" in settings, f"{path} must name a DataModule, under data.class_path.")
        return merged(settings, given)
    photos = path.is_dir() or given.get("image_column") or given.get("image_pattern")
    if given.get("init_from") and not photos:
        photos = read_spec(given["init_from"])["inputs"]["kind"] == "image"
    if not photos and not is_described(path) and not given.get("features"):
        photos = find_column(read_head(path, given.get("encoding")).columns, "image")
    return merged(
        {"class_path": "ImageTableDataModule" if photos else "FeatureTableDataModule", "table": str(path)},
        given,
    )


def complete_data(settings: Settings) -> Settings:
    """Check the settings, add the defaults, and make paths absolute, so that a config works from any folder."""
    settings = completed(settings, TableDataModule, "data")
    return settings | {key: str(Path(settings[key]).expanduser().absolute()) for key in _PATHS if settings.get(key)}


def create_data(settings: Settings) -> TableDataModule:
    return find_class(settings["class_path"], TableDataModule)(**arguments(settings))


def open_data(source: str | Path, overrides: Settings) -> TableDataModule:
    """The DataModule for a command that has no recipe."""
    for key in overrides:
        check(key == "data", f"There is no setting --{key} here; only --data.* settings apply.")
    return create_data(complete_data(data_settings(source, overrides.get("data", {}))))
