"""Accuracy and F1 on resampled rows. Every model gets the same resamples, so that their differences are paired."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.metrics import core
from mdc_lightning.metrics.summary import JudgedCells
from mdc_lightning.multi_valued import YES

RESAMPLES = 1_000
_WEIGHTS_AT_ONCE = 1 << 23


def resampled_figures(answers: Tensor, target: Tensor, labels: LabelSpace, seed: int = 0) -> dict[str, np.ndarray]:
    """``(RESAMPLES,)`` values of H-Acc, I-Acc and meanMacroF1, from ``(rows, dimensions)`` answers and targets."""
    rows, rng, parts = len(target), np.random.default_rng(seed), []
    cells = JudgedCells.of(answers, target, labels)
    counted = cells.labelled.any(1)
    wholly_right = counted & (cells.right == cells.labelled).all(1)
    tallies = torch.stack([cells.right.sum(1), cells.labelled.sum(1), wholly_right, counted], dim=1).double().numpy()
    members = [_class_members(answers, target, column) for column in labels.columns]
    step = max(1, _WEIGHTS_AT_ONCE // rows)
    for done in range(0, RESAMPLES, step):
        # How often each resample holds each row.
        weights = rng.multinomial(rows, np.full(rows, 1 / rows), min(step, RESAMPLES - done)).astype(float)
        right, labelled, right_rows, labelled_rows = torch.from_numpy(weights @ tallies).T
        f1 = [core.macro_f1(torch.from_numpy(np.stack([weights @ part for part in own]))) for own in members]
        parts.append(torch.stack([right / labelled, right_rows / labelled_rows, torch.stack(f1).nanmean(0)]))
    return dict(zip(("h_acc", "i_acc", "mean_macro_f1"), torch.cat(parts, dim=1).numpy(), strict=True))


def _class_members(answers: Tensor, target: Tensor, column: Column) -> list[csr_array]:
    """``(rows, classes)`` zeros and ones: each class's hits, predictions and targets among the labelled cells."""
    said, true = answers[:, column.dimensions].numpy(), target[:, column.dimensions].numpy()
    if column.several:
        predicted, support = csr_array((said == YES) & (true >= 0)), csr_array(true == YES)
    else:
        (rows,), shape = np.nonzero(true[:, 0] >= 0), (len(true), len(column.classes) + 1)
        predicted, support = (csr_array((np.ones(len(rows)), (rows, own[rows, 0])), shape) for own in (said, true))
    return [predicted * support, predicted, support]
