"""Two kinds of layer whose stock backward pass is slow on a CPU, and what takes their place in training."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


class _Float32Conv(nn.Module):
    """A convolution outside autocast. In bfloat16, a depthwise one's gradient takes up to ten times as long."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.geometry: tuple[Any, ...] = conv.stride, conv.padding, conv.dilation, conv.groups

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return conv2d(x.to(self.weight.dtype), self.weight, self.bias, *self.geometry).to(x.dtype)


def adapt_to_cpu_training(network: nn.Module) -> None:
    """Rewrite a network in place. Its parameters, their keys and its results stay as they are."""
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Conv2d and layer.groups > 1 and layer.padding_mode == "zeros":
            network.set_submodule(name, _Float32Conv(layer))
        elif hasattr(layer, "fused_attn"):
            # timm's switch. Fused attention's gradient takes a third of a whole step; plain products take a twentieth.
            layer.fused_attn = False
