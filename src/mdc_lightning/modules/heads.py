"""Fitting one source of :class:`~mdc_lightning.modules.FrozenHeads`: its experts, then their blend."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data.series import same_texts, second_shots
from mdc_lightning.decisions.blending import blend_models
from mdc_lightning.inputs.copies import Pairs
from mdc_lightning.networks.sources import PhotoSource, Source, TextSource

REMEMBERED = -1
# With fewer held-out rows, an expert that seems not to help may only have been unlucky, and it costs little to keep.
_ENOUGH_TO_DISMISS = 1000


@dataclass(frozen=True)
class Examples:
    """The rows that heads learn from.

    Attributes:
        features: By entry, ``(rows, width)``.
        present: By entry, ``(rows,)``: whether a row has that input.
        target: ``(rows, dimensions)``.
        digests: ``(rows,)`` fingerprints of the inputs, as int64.
        position: ``(rows,)``: where each is in the table, or ``REMEMBERED`` for one that only a parent model has.
    """

    features: dict[str, Tensor]
    present: dict[str, Tensor]
    target: Tensor
    digests: Tensor
    position: Tensor

    def shuffled_with(self, others: Self, seed: int) -> Self:
        """Both sets of rows, in random order."""
        order = torch.randperm(len(self.target) + len(others.target), generator=torch.Generator().manual_seed(seed))

        def joined(name: str) -> Tensor | dict[str, Tensor]:
            ours, theirs = getattr(self, name), getattr(others, name)
            if isinstance(ours, dict):
                return {entry: torch.cat([values, theirs[entry]])[order] for entry, values in ours.items()}
            return torch.cat([ours, theirs])[order]

        return type(self)(*(joined(field.name) for field in fields(self)))  # type: ignore[arg-type]

    def relatives(self, sources: Sequence[Source], asked: np.ndarray, device: torch.device) -> Pairs:
        """Pairs of positions among the table's own rows: one of those ``asked``, and a second shot or the same text.

        The second is ``REMEMBERED`` if it is a parent's row.
        """
        is_own, pairs = (self.position != REMEMBERED).numpy(), [np.empty((2, 0), dtype=int)]
        places = np.where(is_own, is_own.cumsum() - 1, REMEMBERED)
        for source in sources:
            chosen = self.present[source.entry]
            having = places[chosen.numpy()]
            among = np.flatnonzero(np.isin(having, asked))
            if isinstance(source, PhotoSource):
                shots = second_shots(_where(self.features[source.entry], chosen), source.widths, among, device)
                pairs.append(having[np.stack(shots)])
            elif isinstance(source, TextSource) and len(sources) > 1:
                pairs.append(having[np.stack(same_texts(self.features[source.entry][chosen], among))])
        first, second = np.hstack(pairs)
        return first, second


@dataclass(frozen=True)
class Candidate:
    """A trained network that may join a source.

    Attributes:
        network: With the model's classes.
        logits: ``(held-out rows, classes)``.
    """

    network: torch.nn.Module
    logits: Tensor


@dataclass(frozen=True)
class HeldOut:
    """Which of some examples are held out.

    Attributes:
        folds: ``(rows,)``: the fold of each, or -1.
        like_fresh: ``(held-out rows,)``: whether it is as hard as a fresh row, and so may guide the fit.
        unseen: ``(held-out rows,)``: whether no trained network has learned from it.
    """

    folds: Tensor
    like_fresh: Tensor
    unseen: Tensor

    @property
    def mask(self) -> Tensor:
        return self.folds >= 0


def fit_source(
    source: Source,
    examples: Examples,
    held: HeldOut,
    candidates: Sequence[Candidate],
    log_priors: Sequence[Tensor],
    seed: int,
) -> Tensor:
    """Fit the experts, and keep those and the candidates that help. Returns the held-out rows' evidence."""
    present, experts, models = examples.present[source.entry], source.candidates(), []
    rows, is_there = _where(examples.features[source.entry], present), present[held.mask]
    for expert in experts:
        logits = torch.zeros(len(is_there), sum(source.num_classes))
        expert.to(source.weights.device)
        logits[is_there] = expert.cross_fit(rows, examples.target[present], held.folds[present], seed)
        models.append(logits)
    target, guide = examples.target[held.mask], is_there & held.like_fresh
    certain = 1 if guide.sum() >= _ENOUGH_TO_DISMISS else len(experts)
    kept = [0]
    if candidates and (unseen := guide & held.unseen).any():
        models += [own.logits for own in candidates]
        kept, blends = blend_models([own[unseen] for own in models], target[unseen], log_priors, certain)
    if max(kept) < len(experts):  # Without members, rows that those have learned from can guide too.
        own_models = [own[guide] for own in models[: len(experts)]]
        kept, blends = blend_models(own_models, target[guide], log_priors, certain)
    source.experts.extend(experts[k] for k in kept if k < len(experts))
    source.members.extend(candidates[k - len(experts)].network for k in kept if k >= len(experts))
    source.weigh(blends, log_priors)
    return source.blended([models[k].to(source.weights.device) for k in kept]).cpu()


def _where(rows: Tensor, chosen: Tensor) -> Tensor:
    """The features of a large set are too many to copy for nothing."""
    return rows if chosen.all() else rows[chosen]
