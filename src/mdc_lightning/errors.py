"""What we tell the user: the one exception for their mistakes, and notes on how input was read."""

import logging
import os
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from importlib import import_module
from types import ModuleType

from mdc_lightning.addresses import without_secrets


class InputError(ValueError):
    """A mistake in a user's file or setting. The message names the place and the mend.

    Like a note, it may quote any cell, so the addresses in it lose their credentials and queries.
    """

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


@lru_cache(maxsize=256)
def note(message: str) -> None:
    """Say something on standard error: once, however often a file is read and however many processes read it."""
    if all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID")):
        logging.getLogger("mdc_lightning").warning(without_secrets(message))


def check(holds: object, message: str) -> None:
    """Refuse a setting that breaks a rule."""
    if not holds:
        raise InputError(message)


def listed(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(item) for item in items]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def choices(wrong: str, known: Iterable[str]) -> str:
    """Word what could have been meant in place of an unknown name."""
    known = list(known)
    close = get_close_matches(str(wrong), known, n=1)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from {listed(known, 14)}."


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}. Run: pip install 'mdc-lightning[{extra}]'") from error
