"""timm's names for pretrained weights: a tag, ``hf-hub:`` and ``local-dir:``."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from mdc_lightning.errors import InputError, check, note

_PLACES = ("hf-hub:", "hf_hub:", "local-dir:")
# These arguments of timm's would open a file or an address.
_UNSAFE = ("pretrained", "checkpoint", "cache")
# Most published networks halve a photo five times, which leaves less than 2×2 of a smaller one.
_LEAST_USEFUL_SIZE = 64


class Published(NamedTuple):
    """A model in a repository or folder.

    Attributes:
        name: Builds its architecture with no download: timm's name, and after ``?`` any arguments as JSON.
        config: Its weights' size and normalisation.
    """

    name: str
    config: dict[str, Any]


def is_published(name: object) -> bool:
    """Whether a backbone's name is an address."""
    return isinstance(name, str) and name.startswith(_PLACES)


def names_weights(name: object) -> bool:
    """Whether a backbone's name says which pretrained weights it is to have."""
    return is_published(name) or (isinstance(name, str) and "." in name.partition("@")[0] and ":" not in name)


def loads_weights(model: Mapping[str, Any]) -> bool:
    """Whether a model's settings ask for pretrained weights, in so many words or by the backbone's name."""
    pretrained = model.get("pretrained")
    return names_weights(model.get("backbone")) if pretrained is None else bool(pretrained)


def read_published(address: str) -> Published:
    """Read the ``config.json`` at an address."""
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    place, _, where = address.partition(":")
    try:
        config, name, arguments = (load_model_config_from_path if place == "local-dir" else load_model_config_from_hf)(
            where
        )
    except Exception as error:  # Each layer between here and the hub raises its own kinds.
        raise InputError(f"Cannot read the config.json of {address}: {error!s:.300}") from error
    arguments = {key: value for key, value in arguments.items() if key not in ("num_classes", "drop_rate")}
    return Published(f"{name}?{json.dumps(arguments, sort_keys=True)}" if arguments else name, config)


def split_arguments(name: str) -> tuple[str, dict[str, Any]]:
    """The two parts of a :attr:`Published.name`."""
    bare, _, text = name.partition("?")
    arguments = json.loads(text or "{}")
    check(
        not any(word in key for key in arguments for word in _UNSAFE),
        f"The backbone {name!r} would read files, so it is not built.",
    )
    return bare, arguments


def suited_size(model: Mapping[str, Any]) -> int | None:
    """The size of photo that suits the weights that a model's settings name, unless they give a view of their own."""
    name = model.get("backbone")
    if not isinstance(name, str) or not names_weights(name) or "@" in name or model.get("pretrained") is False:
        return None
    if is_published(name):
        return read_published(name).config.get("input_size", [None])[-1]

    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"timm has no pretrained model {name!r}.") from error
    return config.input_size[-1] if config else None


def note_small_photos(name: str, size: int) -> None:
    """A module cannot set the size of its DataModule's photos, so it says when they are too small for its weights."""
    if size < _LEAST_USEFUL_SIZE and size < (suited := suited_size({"backbone": name}) or 0):
        note(
            f"The weights of {name!r} suit photos of {suited} pixels, and these have {size}. For their full benefit, "
            f"give the DataModule image_size={suited}."
        )
