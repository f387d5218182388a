"""Optimisers, and the one learning-rate schedule."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from mdc_lightning.networks.encoder import has_native_bfloat16

OptimizerName = Literal["sgd", "adamw", "muon"]

_WARM_UP = 0.1


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by three Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    if x.dtype == torch.float32 and has_native_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(3):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).to(matrix.dtype)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al. 2024) for groups marked ``orthogonal``, and AdamW for the others.

    ``torch.optim.Muon`` takes no convolutions, and works in bfloat16 even on the CPUs that only emulate it.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"] if group.get("orthogonal") else ():
                    if weight.grad is not None:
                        self._update(weight, weight.grad, group["lr"], group["weight_decay"])
                        weight.grad = None  # So that AdamW passes it over.
        super().step()
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        if not (state := self.state[weight]):
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        direction = gradient.lerp(state["momentum"].lerp_(gradient, 0.1), 0.9)
        weight.mul_(1 - rate * decay).sub_(orthogonalise(direction.flatten(1)).view(weight.shape), alpha=rate)


def scale_rate(optimizer: torch.optim.Optimizer, weights: Iterable[Tensor], scale: float) -> None:
    """Move some weights into groups of their own, with a multiple of the learning rate that they had."""
    chosen = set(weights)
    for group in list(optimizer.param_groups):
        moved = [weight for weight in group["params"] if weight in chosen]
        group["params"] = [weight for weight in group["params"] if weight not in chosen]
        optimizer.add_param_group(group | {"params": moved, "lr": scale * group["lr"]})


def create_optimizer(
    name: OptimizerName, network: nn.Module, lr: float, weight_decay: float, fused: bool = True
) -> torch.optim.Optimizer:
    """Build an optimiser for a :class:`~mdc_lightning.networks.classifier.Classifier`."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    if name == "sgd":
        return torch.optim.SGD(weights, lr, momentum=0.9, nesterov=True, weight_decay=weight_decay, fused=fused)
    if name == "adamw":
        return torch.optim.AdamW(weights, lr, weight_decay=weight_decay, fused=fused)
    # Orthogonalising costs the square of a layer's outputs, which for the widest outweighs the whole step.
    hidden = [w for w in network.get_submodule("backbone").parameters() if w.ndim > 1][1:]
    hidden = [w for w in hidden if len(w) <= 256 and w.requires_grad]
    others = [w for w in weights if not any(w is matrix for matrix in hidden)]
    groups: list[dict[str, Any]] = [
        {"params": hidden, "orthogonal": True, "lr": lr, "weight_decay": weight_decay},
        {"params": others, "lr": lr / 5, "weight_decay": weight_decay},
    ]
    return Muon(groups, foreach=True)


class _OneCycle(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer: torch.optim.Optimizer, steps: float) -> None:
        self.steps = steps
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        step, steps, factor = self.last_epoch, self.steps, 1.0
        if 0 < steps < torch.inf:
            factor = max(0.0, min(1.0, (step + 1) / (_WARM_UP * steps), (steps - step) / ((1 - _WARM_UP) * steps)))
        # A group that a callback adds later keeps the rate that the callback gives it.
        groups = self.optimizer.param_groups
        return [group["initial_lr"] * factor if "initial_lr" in group else group["lr"] for group in groups]

    def state_dict(self) -> dict[str, Any]:
        """Without the length, which a resumed fit may change."""
        return {key: value for key, value in super().state_dict().items() if key != "steps"}


def one_cycle(optimizer: torch.optim.Optimizer, steps: float) -> OptimizerLRSchedulerConfig:
    """Raise the rate linearly for a tenth of the steps, then lower it to zero."""
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": _OneCycle(optimizer, steps), "interval": "step"}}
