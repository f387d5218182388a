"""The MCC paper's chain: each label's link reads one modality at a time until it is confident."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from mdc_lightning.labels import MISSING
from mdc_lightning.losses import best_modality, modality_hinge
from mdc_lightning.networks.acquisition import Purchases, Reading, affordable, pick
from mdc_lightning.networks.peephole import PeepholeCell, uniform

LABEL_COST = 0.1
_SURE = 0.95
_EXPLORATION = 0.2


class References(NamedTuple):
    """Training rows among which the hinge loss looks for neighbours."""

    inputs: Tensor
    target: Tensor
    row: Tensor


class _State(NamedTuple):
    """Each is ``(links, rows, ...)``. The heads are sums over steps: ``H_t W`` with ``H_t`` padded by zeros."""

    h: Tensor
    cell: Tensor
    logits: Tensor
    scores: Tensor
    read: Tensor


def gini_order(counts: Sequence[Sequence[int]]) -> list[int]:
    """The dimensions by falling Gini index."""
    return sorted(range(len(counts)), key=lambda j: sum(n * n for n in counts[j]) / sum(counts[j]) ** 2)


class PeepholeChain(nn.Module):
    """One link per dimension, in Gini order. The earlier links' labels are one more modality, the last.

    Args:
        members: ``(modalities, width)``: which features each modality has.
        costs: ``(modalities,)``.
        counts: Per dimension, each class's training rows.
        hidden: The width of the cell.
    """

    members: Tensor
    costs: Tensor
    offered: Tensor
    earlier: Tensor
    padding: Tensor

    def __init__(self, members: Tensor, costs: Tensor, counts: Sequence[Sequence[int]], hidden: int) -> None:
        super().__init__()
        self.order = gini_order(counts)
        self.sizes = [len(counts[j]) for j in self.order]
        links, steps, sizes = len(counts), len(members) + 1, torch.tensor(self.sizes)
        offered = torch.ones(links, 1, steps, dtype=torch.bool)
        offered[0, 0, -1] = False
        tables = {
            "members": torch.block_diag(members.float(), torch.ones(1, sum(self.sizes))),
            "costs": pad(costs, (0, 1), value=LABEL_COST),
            "offered": offered,
            "earlier": torch.arange(links).repeat_interleave(sizes) < torch.arange(links)[:, None, None],
            "padding": -1e4 * (torch.arange(max(self.sizes)) >= sizes[:, None, None]),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        self.cell = PeepholeCell(links, self.members.shape[1], hidden)
        self.label_head = uniform(steps, links, hidden, max(self.sizes), fan_in=hidden)
        self.label_bias = nn.Parameter(torch.zeros(links, 1, max(self.sizes)))
        self.modality_head = uniform(steps, links, hidden, steps, fan_in=hidden)
        self.modality_bias = nn.Parameter(torch.zeros(links, 1, steps))

    def _start(self, rows: int, links: slice) -> _State:
        logits = (self.label_bias + self.padding)[links].expand(-1, rows, -1)
        scores = self.modality_bias[links].expand(-1, rows, -1)
        zeros = scores.new_zeros(len(scores), rows, self.label_head.shape[2])
        return _State(zeros, zeros, logits, scores, torch.zeros_like(scores, dtype=torch.bool))

    def _allowed(self, state: _State, budget: float, links: slice) -> Tensor:
        allowed = affordable(state.read, self.costs, budget) & self.offered[links]
        # Reading the earlier labels first must not use up the only chance to see a feature.
        allowed[..., -1] &= state.read.any(2) | (float(self.costs[:-1].min()) + LABEL_COST <= budget)
        return allowed

    def _step(self, state: _State, step: int, x: Tensor, chosen: Tensor, links: slice) -> _State:
        """Read ``chosen`` of ``x``. A row that chose nothing keeps its answer."""
        h, cell = self.cell(x * (chosen.to(x.dtype) @ self.members), state.h, state.cell, links)
        shown = h * chosen.any(2, keepdim=True)
        logits = state.logits.baddbmm(shown, self.label_head[step, links])
        return _State(
            h, cell, logits, state.scores.baddbmm(shown, self.modality_head[step, links]), state.read | chosen
        )

    def _with_labels(self, features: Tensor, target: Tensor) -> Tensor:
        """``(links, rows, width + classes)``, from targets in chain order: each link sees only earlier labels."""
        one_hot = [y[:, None] == torch.arange(k, device=y.device) for y, k in zip(target.T, self.sizes, strict=True)]
        labels = torch.cat(one_hot, dim=1) & self.earlier
        return torch.cat([features.expand(len(labels), -1, -1), labels.to(features.dtype)], dim=2)

    def forward(self, purchases: Purchases, budget: float, confidence: float) -> Reading:
        """Label rows link by link, buying only what a link asks for. ``budget`` is each link's."""
        rows = len(purchases.features)
        labels = purchases.features.new_zeros(rows, sum(self.sizes))
        logits, spent = {}, []
        for link, (dimension, size) in enumerate(zip(self.order, self.sizes, strict=True)):
            links = slice(link, link + 1)
            state, going = (
                self._start(rows, links),
                torch.ones(1, rows, 1, dtype=torch.bool, device=labels.device),
            )
            for step in range(len(self.costs)):
                chosen = pick(state.scores, self._allowed(state, budget, links) & going)
                if not chosen.any():
                    break
                purchases.buy(chosen[0, :, :-1])
                state = self._step(state, step, torch.cat([purchases.features, labels], dim=1), chosen, links)
                going &= state.logits.softmax(2).amax(2, keepdim=True) <= confidence
            logits[dimension] = state.logits[0, :, :size]
            labels.scatter_(1, sum(self.sizes[:link]) + logits[dimension].argmax(1, keepdim=True), 1.0)
            spent.append((state.read[0] * self.costs).sum(1))
        return Reading([logits[j] for j in range(len(logits))], torch.stack(spent).mean(0))

    def losses(self, batch: References, references: References, penalty: float, noise: float) -> dict[str, Tensor]:
        """Train all links at once, on true earlier labels.

        The label loss covers every step, so that the thresholds can be raised later. The hinge covers the rows
        that are not yet sure. A few choices are random, or a modality that starts badly would never be learned.
        """
        everything, target = slice(None), batch.target[:, self.order]
        x = self._with_labels(batch.inputs, target)
        distances, same, other = self._neighbourhood(x, batch, references)
        x = x + noise * pad(torch.randn_like(batch.inputs), (0, sum(self.sizes)))
        state, labelled = self._start(len(target), everything), target.T != MISSING
        unsure, label_loss, hinge, cost = labelled, x.new_zeros(()), x.new_zeros(()), x.new_zeros(())
        for step in range(len(self.costs)):
            allowed = ~state.read & self.offered
            asked = (unsure & (allowed.sum(2) > 1)).nonzero(as_tuple=True)
            margins = best_modality(distances[asked], state.read[asked], same[asked], other[asked])
            best = margins.masked_fill(~allowed[asked], -torch.inf).argmax(1)
            hinge = hinge + modality_hinge(state.scores[asked], best, allowed[asked]).sum()
            chances = state.scores[asked].masked_fill(~allowed[asked], -torch.inf).softmax(1)
            cost = cost + (chances * self.costs).norm(dim=1).sum()
            explore = torch.rand_like(state.scores[..., :1]) < _EXPLORATION
            chosen = pick(torch.where(explore, torch.rand_like(state.scores), state.scores), allowed)
            state = self._step(state, step, x, chosen, everything)
            each = cross_entropy(state.logits.transpose(1, 2), target.T, ignore_index=MISSING, reduction="none")
            label_loss = label_loss + (each * chosen.any(2)).sum()
            unsure = unsure & (state.logits.softmax(2).amax(2) <= _SURE)
        ridge = self.label_head.square().sum() + self.modality_head.square().sum()
        return {
            "label": label_loss / len(target),
            "hinge": hinge / len(target),
            "cost": penalty * cost / len(target),
            "ridge": penalty * ridge,
        }

    def _neighbourhood(self, x: Tensor, batch: References, references: References) -> tuple[Tensor, Tensor, Tensor]:
        """``(links, rows, modalities, references)`` squared distances, and who shares each row's class."""
        known = self._with_labels(references.inputs, references.target[:, self.order])
        *blocks, labels = self.members.bool()
        apart = [torch.cdist(x[:1, :, block], known[:1, :, block]).expand(len(x), -1, -1) for block in blocks]
        distances = torch.stack([*apart, torch.cdist(x[..., labels], known[..., labels])], dim=2).square()
        mine, theirs = batch.target.T[self.order, :, None], references.target.T[self.order, None]
        usable = (theirs != MISSING) & (batch.row[:, None] != references.row)
        return distances, usable & (mine == theirs), usable & (mine != theirs)
