"""A copy of a trained network that gives the same logits with fewer operations."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from mdc_lightning.networks.classifier import Classifier
from mdc_lightning.networks.small_maps import SmallMapConv, probe

_LINEAR = (nn.Conv2d, nn.Linear, SmallMapConv)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


@torch.no_grad()
def folded(network: Classifier, keep_embeddings: bool = False) -> Classifier:
    """Fold BatchNorm into the layer before it and, unless embeddings are wanted, projections into heads."""
    network = deepcopy(network).cpu().eval()
    candidate, example = deepcopy(network), network.example()
    for layer, name in [] if network.is_own else _feeders(candidate, example):
        _absorb(layer, candidate.get_submodule(name))
        candidate.set_submodule(name, nn.Identity())
    # Hooks cannot see a second use of a layer's output, as in a dense block. Comparing the results can.
    wanted = network.features(example)
    if (candidate.features(example) - wanted).abs().max() <= 1e-4 * wanted.abs().max():
        network = candidate
    for j, (projection, head) in enumerate(zip(network.projections, network.heads, strict=True)):
        if not keep_embeddings and type(projection) is nn.Linear and type(head) is nn.Linear:
            head.weight.copy_(head.weight @ projection.weight)
            network.projections[j] = nn.Identity()
    return network.eval().requires_grad_(False)


def _feeders(network: nn.Module, example: dict[str, Tensor]) -> list[tuple[nn.Module, str]]:
    """Find each linear layer whose output goes to a BatchNorm, directly or through max pooling."""
    names = {layer: name for name, layer in network.named_modules()}
    made: dict[Tensor, tuple[nn.Module, bool]] = {}
    pairs = []

    def follow(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if type(layer) in _LINEAR:
            made[output] = layer, False
        elif inputs[0] in made:
            source, pooled = made[inputs[0]]
            if isinstance(layer, nn.MaxPool2d):
                made[output] = source, True
            # Only a positive scale commutes with taking the maximum.
            elif isinstance(layer, _NORMS) and layer.affine and not (pooled and (layer.weight <= 0).any()):
                pairs.append((source, names[layer]))

    watched = [layer for layer in names if type(layer) in (*_LINEAR, *_NORMS, nn.MaxPool2d)]
    hooks = [layer.register_forward_hook(follow) for layer in watched]
    probe(network, example)
    for hook in hooks:
        hook.remove()
    return pairs


def _absorb(layer: nn.Module, norm: nn.Module) -> None:
    state, statistics = layer.state_dict(), norm.state_dict()
    scale = statistics["weight"] / (statistics["running_var"] + norm.eps).sqrt()
    bias = (state.get("bias", 0) - statistics["running_mean"]) * scale + statistics["bias"]
    layer.bias = nn.Parameter(bias)
    weight = state["weight"] * scale.view(-1, *[1] * (state["weight"].ndim - 1))
    layer.load_state_dict({"weight": weight, "bias": bias})
