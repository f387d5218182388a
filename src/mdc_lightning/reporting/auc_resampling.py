"""meanMacroAUC on resampled rows, for the price of ranking each class once."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import core

_RESAMPLES = 200


def resampled_auc(logits: list[Tensor], target: Tensor, labels: LabelSpace) -> np.ndarray:
    """``(resamples,)`` values, from each dimension's ``(rows, classes)`` logits and ``(rows, dimensions)`` targets.

    A class's AUC is the mean, over its rows, of the share of the other rows that each outranks. Those shares are
    resampled as they are, and the effect of resampling the other rows is added to first order (DeLong et al., 1988).
    """
    rows = len(target)
    weights = np.random.default_rng(0).multinomial(rows, np.full(rows, 1 / rows), _RESAMPLES).T.astype(float, order="C")
    areas = torch.stack([_one_dimension(z, y, weights) for z, y in zip(logits, target.T, strict=True)])
    return torch.stack([areas[column.dimensions].nanmean(0) for column in labels.columns]).nanmean(0).numpy()


def _one_dimension(logits: Tensor, target: Tensor, weights: np.ndarray) -> Tensor:
    """``weights`` is ``(rows, resamples)``: how often each resample holds each row."""
    (rows,) = np.nonzero(target.numpy() >= 0)
    truth = target.numpy()[rows]
    sizes = np.bincount(truth, minlength=logits.shape[1])[: logits.shape[1]]
    (classes,) = np.nonzero((sizes > 0) & (sizes < len(rows)))
    if not len(classes):
        return torch.full(weights.shape[1:], torch.nan, dtype=torch.float64)
    outranks, effect = np.zeros((2, len(target)))
    for k, scores in zip(classes, core.log_odds(logits[rows]).numpy().T[classes], strict=True):
        own = truth == k
        outranks[rows[own]] = _share_below(scores[own], scores[~own])
        outranked = 1 - _share_below(scores[~own], scores[own])
        effect[rows[~own]] += (outranked - outranked.mean()) / len(outranked)
    ranked = np.isin(truth, classes)
    places = classes.searchsorted(truth[ranked]), rows[ranked]
    members = csr_array((np.ones(ranked.sum()), places), (len(classes), len(target)))
    sums, counts = (torch.from_numpy(part @ weights) for part in (members * outranks, members))
    return (sums / counts).nanmean(0) + torch.from_numpy(effect @ weights / len(classes))


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of ``others`` that are lower. A tie counts as half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(ordered))
