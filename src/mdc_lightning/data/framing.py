"""Finding out on validation rows how photos are best shown to a network.

Each candidate is judged by heads on a frozen encoder, which are fitted on a sample of the training rows in a second.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import bdtrc
from torch import Tensor
from torch.nn.functional import one_hot

from mdc_lightning.data.augment import AUGMENTATIONS
from mdc_lightning.data.encoded import encode_photos
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.experts import KernelRidge
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.album import single_photos
from mdc_lightning.networks.encoder import Encoder, has_native_bfloat16
from mdc_lightning.networks.views import split_view

_CROPS = (1.0, 0.8, 0.65, 0.5)
_FITTED_ROWS, _JUDGED_ROWS, _FEWEST_JUDGED = 700, 300, 20
_STANDARD_ERRORS = 2
# A change that breaks a label, as a mirror turns b into d, costs its classes most of their rows.
_MOST_LOST, _MOST_LOST_BY_A_CLASS, _LEVEL = 0.05, 0.5, 0.05
_BATCH = 16


@dataclass(frozen=True)
class Framing:
    """How some photos are best shown.

    Attributes:
        crop: The share of each side that matters, around the middle.
        aspect: The width of the view, as a multiple of its height.
        augment: The changes that leave the labels true.
    """

    crop: float
    aspect: float
    augment: list[str]


class _Probe:
    """Heads that have learned a sample of the training photos through one view, and judge the validation photos.

    Attributes:
        errors: ``(judged rows,)``: the squared error of each row's scores.
    """

    def __init__(self, table: PreparedTable, encoder: Encoder) -> None:
        fitted, judged = _sample(table, "train", _FITTED_ROWS), _sample(table, "val", _JUDGED_ROWS)
        rows, sizes = np.concatenate([fitted, judged]), table.schema.labels.num_classes
        target = table.learnable_target[rows]
        photos = single_photos(table.inputs[photo.NAME])[0]
        features = encode_photos(encoder, photos, rows)
        self.encoder, self.photos = encoder, torch.from_numpy(photos[judged])
        self.target = target[len(fitted) :]
        self.heads = KernelRidge(sizes, encoder.widths)
        self.heads.cross_fit(features[: len(fitted)], target[: len(fitted)], torch.arange(len(fitted)) % 2)
        self.scores = self._score(features[len(fitted) :])
        self.errors = torch.stack(list(map(_squared_error, self.scores, self.target.T))).sum(0)

    def _score(self, features: Tensor) -> list[Tensor]:
        return list((self.heads(features) / self.heads.score_to_logit).split(self.heads.num_classes, dim=1))

    def tolerates(self, change: Callable[[Tensor], Tensor]) -> bool:
        """Whether every dimension keeps its accuracy when the judged photos are changed."""
        device = self.encoder.device
        batches = (change(batch).to(device) for batch in self.photos.split(_BATCH))
        changed = self._score(torch.cat([self.encoder(batch, has_native_bfloat16(device)) for batch in batches]).cpu())
        return all(map(_keeps_labels, self.scores, changed, self.target.T))


@torch.no_grad()
def choose_framing(table: PreparedTable, backbone: str, weights: Path, aspect: float, device: str) -> Framing:
    """Choose the shape, then the crop, then the augmentations.

    Args:
        table: With photos.
        backbone: A timm model, perhaps with the size at which it sees them.
        weights: Its pretrained weights.
        aspect: Of the photos before they were stretched to a square.
        device: Where the encoder runs.
    """
    if len(table.labelled_rows("val")) < _FEWEST_JUDGED:
        return Framing(1.0, 1.0, [])
    size = table.schema.photo_size
    name, square = split_view(backbone, size)

    def probe(crop: float, aspect: float) -> _Probe:
        return _Probe(table, Encoder(name, size, weights, square.framed(crop, aspect), with_palette=False).to(device))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        shapes = [1.0] if square.framed(1, aspect) == square else [1.0, aspect]
        whole = {shape: probe(1, shape) for shape in shapes}
        aspect = min(whole, key=lambda shape: whole[shape].errors.mean())
        probes = {crop: whole[aspect] if crop == 1 else probe(crop, aspect) for crop in _CROPS}
        best = min(probes.values(), key=lambda own: own.errors.mean())
        # What is cut off is lost for every future photo, so take the widest crop that is not clearly worse.
        crop = next(crop for crop, own in probes.items() if not _is_clearly_above_zero(own.errors - best.errors))
        return Framing(crop, aspect, [name for name, change in AUGMENTATIONS.items() if probes[crop].tolerates(change)])


def _sample(table: PreparedTable, split: str, count: int) -> np.ndarray:
    """Some rows at random, among which a sparsely labelled column has as many labels as it can."""
    rows = np.random.default_rng(0).permutation(table.labelled_rows(split))
    labelled = table.target.numpy()[rows] >= 0
    turn = np.where(labelled, labelled.cumsum(0), np.inf).min(1)
    return np.sort(rows[np.argsort(turn, kind="stable")[:count]])


def _squared_error(scores: Tensor, labels: Tensor) -> Tensor:
    return (scores - one_hot(labels.clamp(min=0), scores.shape[1])).square().sum(1) * (labels >= 0)


def _is_clearly_above_zero(differences: Tensor) -> bool:
    return bool(differences.mean() > _STANDARD_ERRORS * differences.std() / len(differences) ** 0.5)


def _keeps_labels(scores: Tensor, changed_scores: Tensor, labels: Tensor) -> bool:
    """Whether one dimension's accuracy holds, overall and in each class, as far as chance allows one to tell."""
    known = labels >= 0
    if known.sum() < _FEWEST_JUDGED // 2:  # A change that cannot be shown to be safe is not made.
        return False
    was_right, is_right = ((own.argmax(1) == labels)[known] for own in (scores, changed_scores))
    lost, gained = int((was_right & ~is_right).sum()), int((is_right & ~was_right).sum())
    standard_error = math.sqrt(lost + gained)
    if lost - gained > _MOST_LOST * known.sum() + standard_error:
        return False
    # Among many small classes, some lose most of their few rows by chance.
    before, after = (labels[known].bincount(right.float()).long().numpy() for right in (was_right, is_right))
    by_chance = bdtrc(before - after - 1, before, lost / max(1, int(was_right.sum())))
    return not ((after < (1 - _MOST_LOST_BY_A_CLASS) * before) & (by_chance < _LEVEL / len(before))).any()
