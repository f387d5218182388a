"""Choosing the rows from which a model learns what is familiar, and those on which its thresholds are set."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data.batches import Inputs
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.decisions.familiarity import Aspect, Aspects, Familiarity, blankness_of, contrasts
from mdc_lightning.modules.heads import REMEMBERED, Examples, HeldOut
from mdc_lightning.networks.sources import PhotoSource, Source

_MOST_LEARNED, _MOST_HELD_OUT = 2048, 1024
_FOLDS = 5
_BATCH = 64


def learn_from_table(
    table: PreparedTable, aspects_of: Callable[[Inputs], Aspects], can_read_training_rows: bool, seed: int
) -> Familiarity:
    """For a model that has trained on the training rows only, so that the validation rows are as new to it as any."""
    rng = np.random.default_rng(seed)
    val = rng.permutation(table.rows("val"))[:_MOST_HELD_OUT]
    if not len(val):
        return Familiarity()
    if can_read_training_rows:
        train = rng.permutation(table.labelled_rows("train"))[:_MOST_LEARNED]
        rows, folds = np.concatenate([train, val]), torch.tensor([-1] * len(train) + [0] * len(val))
    else:
        rows, folds = val, torch.arange(len(val)) % _FOLDS
    parts = [aspects_of(batch.inputs) for batch in table.batches(rows, _BATCH)]
    aspects = {name: Aspect.cat([own[name] for own in parts]) for name in parts[0]}
    return Familiarity.fit(aspects, folds, guides=folds >= 0)


def learn_from_examples(
    table: PreparedTable, sources: Sequence[Source], examples: Examples, held: HeldOut
) -> Familiarity:
    """For heads on frozen features, with their own folds and the rows that a parent remembers."""
    guides = held.mask.clone()
    guides[held.mask] = held.like_fresh
    guides &= guides.cumsum(0) <= _MOST_HELD_OUT
    chosen = guides | ((~guides).cumsum(0) <= _MOST_LEARNED)
    aspects = {}
    for source in sources:
        rows, present = examples.features[source.entry][chosen], examples.present[source.entry][chosen]
        aspects[source.entry] = Aspect.cat([source.aspect(rows.to(source.weights.device), present)])
        if isinstance(source, PhotoSource):
            positions = examples.position.where(guides, REMEMBERED)[chosen]
            aspects |= blankness_of(source.entry, _contrasts(table, source.entry, positions), present)
    return Familiarity.fit(aspects, held.folds[chosen], guides[chosen])


def _contrasts(table: PreparedTable, entry: str, positions: Tensor) -> Tensor:
    """Of the photos at some positions in a table, and 0 for a row that is not in it."""
    found, photos = torch.zeros(len(positions)), table.inputs[entry]
    for some in (positions != REMEMBERED).nonzero()[:, 0].split(_BATCH):
        if len(some):
            found[some] = contrasts(torch.from_numpy(photos[positions[some].numpy()]))
    return found
