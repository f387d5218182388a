"""The kinds of input that there are."""

from typing import Any

from mdc_lightning.errors import check
from mdc_lightning.inputs.album import AlbumInput
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.category import CategoryInput
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.inputs.tensor import TensorInput
from mdc_lightning.inputs.terms import TermsInput
from mdc_lightning.inputs.text import TextInput

# A column is of the first kind that claims it.
KINDS: list[type[Input]] = [PhotoInput, NumberInput, TextInput, CategoryInput, AlbumInput, TermsInput, TensorInput]


def restore_input(stored: dict[str, Any]) -> Input:
    """The reverse of :meth:`Input.to_dict`."""
    kinds, fields = {kind.kind: kind for kind in KINDS}, dict(stored)
    name = fields.pop("kind")
    check(name in kinds, f"The model takes a kind of input, {name!r}, that this release lacks. Upgrade mdc-lightning.")
    return kinds[name](**fields)
