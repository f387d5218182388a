"""Convolutions on tiny feature maps, computed exactly as matrix products.

On a 1×1 map, eight of a 3×3 kernel's nine taps only ever multiply padding. On a 2×2 map, each output
sees four inputs, not nine. A ResNet-18 at 32 pixels spends most of its time on those zeros.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, unfold

_MOST_OUTPUTS = 4


def _geometry(conv: nn.Conv2d) -> dict[str, Any]:
    return {"stride": conv.stride, "padding": conv.padding, "dilation": conv.dilation}


def _wiring(conv: nn.Conv2d, size: torch.Size) -> Tensor:
    """``(outputs, taps)``: the input position under each tap, or -1 for padding."""
    positions = torch.arange(1.0, size.numel() + 1).view(1, 1, *size)
    return unfold(positions, conv.kernel_size, **_geometry(conv))[0].T.long() - 1


class _Tables(NamedTuple):
    """Which taps touch the input, which of its pixels they touch, and which tap joins each output to each pixel."""

    live: Tensor
    pixels: Tensor
    slots: Tensor
    connected: Tensor


class SmallMapConv(nn.Module):
    """Stands in for a convolution whose input has a known, tiny size.

    Only the taps that touch the input are a parameter, so the optimiser and DDP never see the rest. The state
    dict still has the convolution's whole ``weight``, and an input of another size takes the stock path.
    """

    def __init__(self, conv: nn.Conv2d, size: torch.Size, out_size: torch.Size) -> None:
        super().__init__()
        self.size, self.out_size, self.geometry = size, out_size, _geometry(conv)
        wiring = _wiring(conv, size)
        live, pixels = (wiring >= 0).any(0).nonzero()[:, 0], wiring[wiring >= 0].unique()
        joins = (wiring[:, None, live] == pixels[:, None]).flatten(0, 1)
        self.fully_connected = bool(joins.any(1).all())
        # These are no buffers, which weight averaging would turn into other indices.
        self._tables = {live.device: _Tables(live, pixels, joins.long().argmax(1), joins.any(1, keepdim=True))}
        self.whole = conv.weight.detach()  # Not a buffer: DDP would broadcast it at every step.
        self.taps = nn.Parameter(self._live_taps(self.whole))
        self.bias = conv.bias

    def _tables_on(self, device: torch.device) -> _Tables:
        if device not in self._tables:
            with torch.inference_mode(False):  # They may first be needed in validation, and then in training.
                self._tables[device] = _Tables(*(own.to(device) for own in next(iter(self._tables.values()))))
        return self._tables[device]

    def _live_taps(self, weight: Tensor) -> Tensor:
        """``(out channels, live taps, in channels)``."""
        return weight.flatten(2).transpose(1, 2)[:, self._tables_on(weight.device).live].contiguous()

    @property
    def weight(self) -> Tensor:
        """The stock convolution's weight."""
        live = self._tables_on(self.taps.device).live
        flat = self.whole.to(self.taps).flatten(2).index_copy(2, live, self.taps.transpose(1, 2))
        return flat.view(self.whole.shape)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            return conv2d(x, self.weight, self.bias, **self.geometry)
        inputs, tables = x.permute(0, 2, 3, 1).flatten(1, 2), self._tables_on(x.device)
        if len(tables.pixels) < self.size.numel():
            inputs = inputs.index_select(1, tables.pixels)
        matrix = self.taps if self.out_size.numel() == 1 else self.taps.index_select(1, tables.slots)
        if not self.fully_connected:
            matrix = matrix * tables.connected
        inputs = inputs.flatten(1)
        y = linear(inputs, matrix.view(-1, inputs.shape[1])).unflatten(1, (-1, *self.out_size))
        y = y if self.bias is None else y + self.bias[:, None, None]
        # Explicit strides: a 1×1 map counts as channels-last already, and BatchNorm would take its slow path.
        return y.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self.weight.detach()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[f"{prefix}taps"]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        key = f"{prefix}weight"
        if key in state_dict and state_dict[key].shape == self.whole.shape:
            self.whole = state_dict.pop(key).detach().to("cpu", copy=True)
            state_dict[f"{prefix}taps"] = self._live_taps(self.whole)
        super()._load_from_state_dict(state_dict, prefix, *args)


def shortcut_small_maps(network: nn.Module, example: Tensor) -> None:
    """Replace each convolution that, for inputs like ``example``, needs fewer products as a matrix."""
    sizes: dict[nn.Module, tuple[torch.Size, torch.Size]] = {}

    def record(conv: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        sizes[conv] = inputs[0].shape[2:], output.shape[2:]

    convs = {
        name: layer
        for name, layer in network.named_modules()
        if type(layer) is nn.Conv2d
        and layer.groups == 1
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    }
    hooks = [conv.register_forward_hook(record) for conv in convs.values()]
    probe(network, example)
    for hook in hooks:
        hook.remove()
    for name, conv in convs.items():
        if conv in sizes and sizes[conv][1].numel() <= _MOST_OUTPUTS:
            wiring = _wiring(conv, sizes[conv][0])
            if len(wiring) == 1 or len(wiring[wiring >= 0].unique()) < wiring.shape[1]:
                network.set_submodule(name, SmallMapConv(conv, *sizes[conv]))


@torch.no_grad()
def probe(network: nn.Module, example: Any) -> Any:
    """Run a network once without changing its statistics or its mode."""
    training = network.training
    output = network.eval()(example)
    network.train(training)
    return output
