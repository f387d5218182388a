"""A user's own backbone. A checkpoint holds its name and weights but no code, so each process must be lent it."""

from copy import deepcopy

from torch import nn
from torch.nn.parameter import is_lazy

from mdc_lightning.errors import check, listed
from mdc_lightning.files import digest

PREFIX = "own:"
_lent: dict[str, nn.Module] = {}


def lend(backbone: nn.Module) -> str:
    """Let the checkpoints of this backbone be opened in this process. Returns the name that they know it by."""
    layout = [(key, tuple(value.shape)) for key, value in backbone.state_dict().items() if not is_lazy(value)]
    layers = [(key, type(layer).__name__, layer.extra_repr()) for key, layer in backbone.named_modules()]
    name = f"{PREFIX}{type(backbone).__name__}-{digest(repr([layout, layers]).encode()) >> 32:08x}"
    _lent[name] = deepcopy(backbone).cpu()
    return name


def borrow(name: str) -> nn.Module:
    """A copy of a backbone that was lent."""
    others = f" Its class or its layers differ from those of {listed(_lent)}." if _lent else ""
    check(
        name in _lent,
        f"The model has a backbone of your own, {name!r}, and a checkpoint holds no code.{others} Name it, as in "
        "load(path, backbone=MyNet()) or --backbone my_file.MyNet.",
    )
    return deepcopy(_lent[name])
