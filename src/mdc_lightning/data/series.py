"""Series of rows: second shots of one thing, which differ too much to be copies, or variants with the same text.

A held-out row whose relative was trained on is easier than a fresh one. Confidences that were fitted on such rows would
promise too much, and the input that they share would get too much weight.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mdc_lightning.experts.kernels import Kernel
from mdc_lightning.inputs.copies import Pairs, is_small, link_rows, pairs_of

# A second shot is under this share of the distance to a photo's tenth neighbour. Among separate things, hardly any
# neighbour is.
_CLOSER, _NEIGHBOURS = 0.65, 10
_ASKED_AT_ONCE, _CHUNK = 512, 4096


def second_shots(features: Tensor, widths: Sequence[int], asked: np.ndarray, device: torch.device) -> Pairs:
    """Pairs of positions in ``(rows, width)`` features: one of the rows ``asked``, and a second shot of it."""
    if len(features) <= 2 * _NEIGHBOURS or not len(asked):
        return asked[:0], asked[:0]
    kernel, pairs = Kernel().to(device), []
    kernel.fit(features[:_CHUNK], widths)
    for rows in torch.from_numpy(asked).split(_ASKED_AT_ONCE):
        own = kernel.standardise(features[rows].to(device))
        distances = [torch.cdist(own, kernel.standardise(some.to(device))) for some in features.split(_CHUNK)]
        # The nearest of all is the photo itself.
        nearest, neighbours = (x.cpu() for x in torch.cat(distances, dim=1).topk(_NEIGHBOURS + 1, largest=False))
        row, rank = (nearest < _CLOSER * nearest[:, -1:]).nonzero().T
        pairs.append(torch.stack([rows[row], neighbours[row, rank]]))
    first, second = torch.cat(pairs, dim=1).numpy()
    return first, second


def same_texts(terms: Tensor, asked: np.ndarray) -> Pairs:
    """Pairs of positions in ``(rows, slots)`` terms: one of the rows ``asked``, and another with its text.

    A text that very many rows have is a category, and relates none of them.
    """
    texts, _ = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(terms.numpy()), index=False))
    # The rows that are not asked come first, so that an asked row is paired with one of those if it can be.
    order = np.argsort(np.isin(np.arange(len(texts)), asked), kind="stable")
    rows, originals = (order[own] for own in pairs_of(np.where(is_small(texts, 0.02), texts, -1)[order]))
    return rows[np.isin(rows, asked)], originals[np.isin(rows, asked)]


def with_series(groups: np.ndarray, shots: Pairs, target: np.ndarray) -> np.ndarray:
    """Join the groups of rows that hold second shots of each other.

    A series that is all there is of some class stays in pieces: with it held out whole, that class could only be wrong.

    Args:
        groups: ``(rows,)`` numbers.
        shots: From :func:`second_shots`.
        target: ``(rows, dimensions)``, negative where missing.
    """
    series = link_rows(len(groups), [shots])
    is_whole_class = np.zeros(len(groups), dtype=bool)
    for labels in target.T:
        classes, their_series = np.unique(np.stack([labels, series])[:, labels >= 0], axis=1)
        has_one_series = np.bincount(classes)[classes] == 1
        is_whole_class |= np.isin(series, their_series[has_one_series])
    return link_rows(len(groups), [pairs_of(groups), pairs_of(np.where(is_whole_class, -1, series))])
