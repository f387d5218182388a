"""A network with one hidden layer. Unlike ridge regression, it tells an unlikely class from an impossible one."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, linear

from mdc_lightning.experts.base import Expert

_HIDDEN, _BATCH = 256, 256
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 6, 150, 1000


class Perceptron(Expert):
    """Standardises the features, and learns all the dimensions at once by their cross-entropy."""

    tensors: ClassVar = ("mean", "scale", "hidden_weight", "hidden_bias", "weight", "bias")
    most_rows: ClassVar = 50_000
    mean: Tensor
    scale: Tensor
    hidden_weight: Tensor
    hidden_bias: Tensor
    weight: Tensor
    bias: Tensor

    def fit(self, rows: Tensor, target: Tensor, seed: int) -> None:
        spread, mean = torch.std_mean(rows.float(), dim=0, correction=0)
        scale = (spread > 0) / (spread + 0.1 * spread.mean() + 1e-6)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            hidden, last = nn.Linear(rows.shape[1], _HIDDEN), nn.Linear(_HIDDEN, sum(self.num_classes))
            network = nn.Sequential(nn.Dropout(0.2), hidden, nn.GELU(), nn.Dropout(0.3), last)
            self._train(network, (rows.float() - mean) * scale, target)
        self.keep(mean=mean, scale=scale, hidden_weight=hidden.weight.data, hidden_bias=hidden.bias.data)
        self.keep(weight=last.weight.data, bias=last.bias.data)

    def _train(self, network: nn.Module, rows: Tensor, target: Tensor) -> None:
        size = min(_BATCH, len(rows))
        steps = min(max(_EPOCHS * len(rows) // size, _FEWEST_STEPS), _MOST_STEPS)
        order = torch.cat([torch.randperm(len(rows)) for _ in range(math.ceil(steps * size / len(rows)))])
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
        for batch in order.split(size)[:steps]:
            pairs = zip(network(rows[batch]).split(self.num_classes, dim=1), target[batch].T, strict=True)
            losses = [cross_entropy(logits, own, ignore_index=-1, reduction="sum") for logits, own in pairs]
            optimizer.zero_grad()
            (torch.stack(losses).sum() / size).backward()
            optimizer.step()
            schedule.step()

    def forward(self, rows: Tensor) -> Tensor:
        hidden = gelu(linear((rows.float() - self.mean) * self.scale, self.hidden_weight, self.hidden_bias))
        return linear(hidden, self.weight, self.bias)
