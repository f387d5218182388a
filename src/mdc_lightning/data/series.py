"""Series of photos: second shots of one thing, which differ too much to be copies.

A held-out photo whose second shot was trained on is easier than a fresh one. Confidences that were fitted on such
photos would promise too much.
"""

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.inputs.copies import Pairs, link_rows, pairs_of
from mdc_lightning.networks.kernel import Kernel

# A second shot is under this share of the distance to a photo's tenth neighbour. Among separate things, hardly any
# neighbour is.
_CLOSER, _NEIGHBOURS = 0.65, 10
_ASKED_AT_ONCE, _CHUNK = 512, 4096


def second_shots(kernel: Kernel, features: Tensor, asked: np.ndarray) -> Pairs:
    """Pairs of positions in ``(rows, width)`` features: one of the rows ``asked``, and a second shot of it."""
    pairs = [torch.empty(2, 0, dtype=torch.long)]
    for rows in torch.from_numpy(asked).split(_ASKED_AT_ONCE) if len(features) > 2 * _NEIGHBOURS else ():
        own = kernel.standardise(features[rows].to(kernel.mean.device))
        distances = [torch.cdist(own, kernel.standardise(some.to(own.device))) for some in features.split(_CHUNK)]
        # The nearest of all is the photo itself.
        nearest, neighbours = (x.cpu() for x in torch.cat(distances, dim=1).topk(_NEIGHBOURS + 1, largest=False))
        row, rank = (nearest < _CLOSER * nearest[:, -1:]).nonzero().T
        pairs.append(torch.stack([rows[row], neighbours[row, rank]]))
    first, second = torch.cat(pairs, dim=1).numpy()
    return first, second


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
