"""MCC's hinge loss on the choice of the next modality (Zhang et al. 2019), reconstructed."""

import torch
from torch import Tensor

_FAR = 1e12


def best_modality(distances: Tensor, read: Tensor, same: Tensor, other: Tensor, neighbours: int = 3) -> Tensor:
    """Rate each modality by how well it would set a row apart from the other classes.

    Args:
        distances: ``(rows, modalities, references)`` squared distances within each modality.
        read: ``(rows, modalities)``, true for those already read.
        same: ``(rows, references)``, true for the other training rows of the row's class.
        other: The same for those of another class.
        neighbours: How many of the nearest references are averaged.

    Returns:
        ``(rows, modalities)`` margins ``(far - near) / (far + near)`` on the modalities read plus that one.
    """
    total = distances + read[:, None].to(distances.dtype) @ distances
    k = min(neighbours, total.shape[2])

    def nearest(among: Tensor) -> Tensor:
        closest = (total + _FAR * ~among[:, None]).topk(k, largest=False, sorted=False).values
        found = closest < _FAR / 2
        return (closest.sqrt() * found).sum(2) / found.sum(2).clamp(min=1)

    near, far = nearest(same), nearest(other)
    return (far - near) / (far + near).clamp(min=1e-12)


def modality_hinge(scores: Tensor, best: Tensor, allowed: Tensor) -> Tensor:
    """``(rows,)``: ``max(0, 1 + best rival's score - best's score)`` among the allowed modalities."""
    rivals = scores.masked_fill(~allowed, -torch.inf).scatter(1, best[:, None], -torch.inf)
    return (1 + rivals.amax(1) - scores.gather(1, best[:, None])[:, 0]).clamp(min=0)
