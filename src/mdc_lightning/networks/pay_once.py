"""One network for all labels, so that a modality is paid for once and serves them all."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mdc_lightning.losses import masked_cross_entropy
from mdc_lightning.networks.acquisition import Purchases, Reading, affordable, pick
from mdc_lightning.networks.small_maps import probe


def _mlp(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Module:
    layers = [nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(hidden, outputs))


class PayOnce(nn.Module):
    """A classifier trained on random subsets of the modalities, and a guide to what to buy next.

    The guide predicts how far each unread modality would move the classifier's beliefs. A row buys the one
    with the most movement for its cost, until it is confident.

    Args:
        members: ``(modalities, width)``: which features each modality has.
        costs: ``(modalities,)``.
        num_classes: Per dimension.
        hidden: The width of the classifier's two hidden layers.
        whole_row: Be confident that all the labels are right together, rather than each by itself.
    """

    members: Tensor
    costs: Tensor

    def __init__(
        self, members: Tensor, costs: Tensor, num_classes: Sequence[int], hidden: int, whole_row: bool
    ) -> None:
        super().__init__()
        self.sizes, self.whole_row = list(num_classes), whole_row
        self.register_buffer("members", members.float(), persistent=False)
        self.register_buffer("costs", costs, persistent=False)
        self.classifier = _mlp(sum(members.shape), hidden, sum(self.sizes), dropout=0.2)
        self.guide = _mlp(sum(members.shape) + sum(self.sizes), 64, len(members), dropout=0.0)

    def _view(self, features: Tensor, read: Tensor) -> Tensor:
        flags = read.to(features.dtype)
        return torch.cat([features * (flags @ self.members), flags], dim=1)

    def _log_beliefs(self, logits: Tensor) -> Tensor:
        return torch.cat([z.float().log_softmax(1) for z in logits.split(self.sizes, dim=1)], dim=1)

    def forward(self, purchases: Purchases, budget: float, confidence: float) -> Reading:
        """Label rows, buying only what they need. ``budget`` is each row's."""
        going = torch.ones_like(purchases.bought[:, :1])
        while True:
            view = self._view(purchases.features, purchases.bought)
            logits = self.classifier(view)
            beliefs = self._log_beliefs(logits).exp()
            each = torch.stack([p.amax(1) for p in beliefs.split(self.sizes, dim=1)])
            sureness = each.prod(0) if self.whole_row else each.amin(0)
            going &= (sureness <= confidence)[:, None] | ~purchases.bought.any(1, keepdim=True)
            gains = self.guide(torch.cat([view, beliefs], dim=1)).clamp(min=1e-6)
            chosen = pick(gains / self.costs.clamp(min=1e-9), affordable(purchases.bought, self.costs, budget) & going)
            if not chosen.any():
                return Reading(list(logits.split(self.sizes, dim=1)), (purchases.bought * self.costs).sum(1))
            purchases.buy(chosen)

    def losses(self, features: Tensor, target: Tensor, noise: float) -> dict[str, Tensor]:
        """Draw a subset of the modalities for each row, and one more modality to add to it."""
        rank = torch.rand(len(features), len(self.costs), device=features.device).argsort(1)
        count = torch.randint(len(self.costs), (len(features), 1), device=features.device)
        before, after = rank < count, rank <= count
        # The first view is only ever empty so that the classifier learns the prior, from which the guide starts.
        seen = after & (torch.rand_like(features[:, :1]) > 0.03)
        logits = self.classifier(self._view(features + noise * torch.randn_like(features), seen))
        label_loss = map(masked_cross_entropy, logits.split(self.sizes, dim=1), target.T)
        view = self._view(features, before)
        old, new = self._log_beliefs(probe(self.classifier, torch.cat([view, self._view(features, after)]))).chunk(2)
        gain = (new.exp() * (new - old)).sum(1)
        expected = (self.guide(torch.cat([view, old.exp()], dim=1)) * (rank == count)).sum(1)
        return {"label": torch.stack(list(label_loss)).sum(), "guide": (expected - gain).square().mean()}
