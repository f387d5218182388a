"""The one exception for a user's mistake, and the helpers that word it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A mistake in a user's file or setting. The message names the place and the mend."""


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
        raise InputError(
            f"This needs {error.name}. In a clone of mdc-lightning, run: pip install '.[{extra}]'"
        ) from error
