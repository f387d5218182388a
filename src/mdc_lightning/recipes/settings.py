"""Settings as nested dicts: reading, merging, and checking them against a class's signature."""

from argparse import ArgumentError
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from torch.nn import Module

from mdc_lightning.errors import InputError, check, choices
from mdc_lightning.modules.classes import public_path, subclasses
from mdc_lightning.networks.own import lend

Settings = dict[str, Any]


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn the parser's errors into an ``InputError``, and dig out one that it has wrapped, or a missing library."""
    try:
        yield
    except (ArgumentError, ValueError) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError | ModuleNotFoundError):
            cause = cause.__cause__ or cause.__context__
        if cause is error or not (cause or isinstance(error, ArgumentError)):
            raise
        raise InputError(str(cause or error)) from error


def read_yaml(path: str | Path) -> Settings:
    """Read a file of settings. ``init_args`` are lifted beside their ``class_path`` in ``model`` and ``data``."""
    try:
        settings = yaml.safe_load(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    check(isinstance(settings, dict), f"{path} must hold a mapping of settings.")
    return _lifted(settings)


def _lifted(settings: Settings) -> Settings:
    lifted = {}
    for key, value in settings.items():
        if key in ("model", "data") and isinstance(value, dict):
            value = {k: v for k, v in value.items() if k != "init_args"} | (value.get("init_args") or {})
        elif key in ("model", "data") and isinstance(value, str):
            value = {"class_path": value}
        elif isinstance(value, dict) and key != "trainer":
            value = _lifted(value)
        lifted[key] = value
    return lifted


def merged(*layers: Mapping[str, Any] | None) -> Settings:
    """Lay each mapping over those before it. The result shares no dict with them."""
    result: Settings = {}
    for layer in layers:
        for key, value in (layer or {}).items():
            if isinstance(value, dict):
                below = result.get(key)
                value = merged(below if isinstance(below, dict) else None, value)
            result[key] = value
    return result


def nested(dotted: Mapping[str, Any]) -> Settings:
    """From ``{"trainer.devices": 4}`` to ``{"trainer": {"devices": 4}}``."""
    layers = []
    for key, value in dotted.items():
        for part in reversed(key.replace(".init_args.", ".").split(".")):
            value = {part: value}
        layers.append(value)
    return _lifted(merged(*layers))


def find_class(path: Any, base: type) -> Any:
    """The subclass of ``base`` that a user's own config names, by its name alone or its import path."""
    known = {kind.__name__: kind for kind in subclasses(base)}
    module, _, name = str(path).rpartition(".")
    try:
        kind = getattr(import_module(module), name) if module else known[name]
    except (ImportError, AttributeError, KeyError) as error:
        raise InputError(f"Cannot find the class_path {path!r}. {choices(name, known)}") from error
    check(isinstance(kind, type) and issubclass(kind, base), f"{path} is not a kind of {base.__name__}.")
    return kind


@cache
def _parser(kind: type) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, skip={"spec"}, instantiate=False)
    return parser


def accepted(kind: type) -> list[str]:
    """The names of a class's settings."""
    return list(vars(_parser(kind).get_defaults()))


def checked(kind: type, settings: Settings, section: str) -> Settings:
    """All of a class's settings: those given, as their types, and the defaults of the rest."""
    for name in settings:
        check(
            name in accepted(kind),
            f"{kind.__name__} has no setting {section}.{name}. {choices(name, accepted(kind))}",
        )
    try:
        with plain_errors():
            return _parser(kind).parse_object(merged(settings)).as_dict()
    except InputError as error:
        raise InputError(f"In the {section} settings: {error}") from error


def with_objects(kind: type, settings: Settings) -> Settings:
    """A class's settings, with the object in place of each that names one by its ``class_path``."""
    if not (named := [name for name, value in settings.items() if "class_path" in repr(value)]):
        return settings
    with plain_errors():
        parser = _parser(kind)
        objects = parser.instantiate_classes(parser.parse_object(merged(settings)))
    return settings | {name: objects[name] for name in named}


def lend_backbone(named: str | Settings) -> None:
    """Build a user's own backbone from its class path, or that and its ``init_args``, for checkpoints to be opened."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--backbone", type=Module)
    with plain_errors():
        lend(parser.instantiate_classes(parser.parse_object({"backbone": named})).backbone)


def completed(settings: Settings, base: type, section: str) -> Settings:
    """As :func:`checked`, for settings that name their own ``class_path``."""
    kind = find_class(settings.get("class_path"), base)
    return {"class_path": public_path(kind)} | checked(kind, arguments(settings), section)


def arguments(settings: Settings) -> Settings:
    """All but the ``class_path``."""
    return {key: value for key, value in settings.items() if key != "class_path"}
