"""Which rows are unlike the training rows. A classifier's confidence does not tell: it is often highest on those."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mdc_lightning.inputs.terms import BUCKETS

# The share of held-out rows that lie beyond the thresholds.
_FALSE_ALARMS = 0.02
_FEWEST_HELD_OUT, _ENOUGH_HELD_OUT = 8, 500
# A quantile of few rows is often too low. With this many, its distance from their median is added to it once more.
_FEW = 10
# So that rounding flags no row whose twin set the threshold.
_TOLERANCE = 0.01

_MOST_CENTRES, _ROWS_PER_CENTRE, _ROUNDS = 256, 4, 5
_MOST_AXES, _ROWS_PER_AXIS = 64, 8
_BLANK_CONTRAST = 3


class Gauge:
    """Measures how strange rows are in one respect. Its attributes are tensors, which a checkpoint keeps."""

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        """Learn what is usual."""
        return cls()

    def strangeness(self, rows: Tensor) -> Tensor:
        """``(rows,)``, on a scale of about 0 to 1."""
        raise NotImplementedError


@dataclass(frozen=True)
class Distance(Gauge):
    """The Mahalanobis distance to the nearest cluster of training rows (after Sehwag et al. 2021).

    Rows spread far along a few axes. Those are shrunk, so that a step in a direction that no row takes counts.

    Attributes:
        mean: ``(width,)``.
        axes: ``(axes, width)``: the principal ones, each as long as the square root of the share that it loses.
        scale: Brings the rows' spread to 1.
        centres: ``(clusters, width)``, in the space that those three make. Each is the mean of several rows.
    """

    mean: Tensor
    axes: Tensor
    scale: Tensor
    centres: Tensor

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        mean = rows.float().mean(0)
        axes = _shrinking_axes(rows.float() - mean).half()
        shrunk = _shrunk(rows.float() - mean, axes)
        scale = 1 / shrunk.square().sum(1).mean().sqrt().clamp(min=1e-3)
        return cls(mean, axes, scale, _cluster_centres(shrunk * scale).half())

    def strangeness(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        points = _shrunk(rows - self.mean.to(rows), self.axes) * self.scale.to(rows)
        return _squared_distances(points, self.centres.to(rows)).amin(1).clamp(min=0).sqrt()


@dataclass(frozen=True)
class NewTerms(Gauge):
    """The share of a text's terms that no training text had. A row holds numbers of terms, and 0 for none."""

    is_known: Tensor

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        return cls(rows.flatten().bincount(minlength=BUCKETS) > 0)

    def strangeness(self, rows: Tensor) -> Tensor:
        is_term = rows > 0
        is_new = is_term & ~self.is_known.to(rows.device)[rows.long()]
        return is_new.float().sum(1) / is_term.float().sum(1).clamp(min=1)


@dataclass(frozen=True)
class Blankness(Gauge):
    """1 for a photo of one colour, which an encoder may find close to any plain background. A row is a contrast."""

    def strangeness(self, rows: Tensor) -> Tensor:
        return (rows < _BLANK_CONTRAST).float()


_GAUGES: dict[str, type[Gauge]] = {kind.__name__: kind for kind in (Distance, NewTerms, Blankness)}


class Aspect(NamedTuple):
    """Some rows, in one respect in which they might be strange.

    Attributes:
        gauge: What measures it.
        values: ``(rows, ...)``, as the gauge takes them.
        present: ``(rows,)``: whether a row has the input at all. One that has not is not strange for that.
    """

    gauge: type[Gauge]
    values: Tensor
    present: Tensor

    @classmethod
    def of_vectors(cls, values: Tensor) -> Self:
        """For ``(rows, width)`` values that every row has."""
        return cls(Distance, values, values.new_ones(values.shape[0], dtype=torch.bool))

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """Join batches of rows, on the CPU."""
        values, present = zip(*((own.values.cpu(), own.present.cpu()) for own in parts), strict=True)
        return cls(parts[0].gauge, torch.cat(values), torch.cat(present))


Aspects = dict[str, Aspect]


def contrasts(photos: Tensor) -> Tensor:
    """``(rows,)``: the widest range of any channel in any of a row's ``(rows, ..., height, width, 3)`` uint8 photos."""
    channels = photos[..., ::2, ::2, :].flatten(-3, -2).transpose(-1, -2).contiguous().float()
    return (channels.amax(-1) - channels.amin(-1)).flatten(1).amax(1)


def blankness_of(entry: str, contrast: Tensor, present: Tensor) -> Aspects:
    """The aspect in which the photos of a batch's entry may be blank."""
    return {f"contrast of {entry}": Aspect(Blankness, contrast, present)}


@dataclass(frozen=True)
class Familiarity:
    """For each of a model's aspects by name, a gauge and the strangeness above which a row is unfamiliar."""

    gauges: dict[str, Gauge] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, aspects: Aspects, folds: Tensor, guides: Tensor) -> Self:
        """Learn from some rows in random order, and set the thresholds on those that are held out.

        Args:
            aspects: Of the rows.
            folds: ``(rows,)``: the fold in which each row is held out, or -1 for none.
            guides: ``(rows,)``: whether a row, when it is held out, is as new as a fresh one.
        """
        gauges, thresholds = {}, {}
        false_alarms = _FALSE_ALARMS / max(1, sum(own.gauge is not Blankness for own in aspects.values()))
        for name, aspect in aspects.items():
            held_out = torch.empty(0)
            for fold in folds[guides & (folds >= 0)].unique():
                if len(held_out) < _ENOUGH_HELD_OUT and (gauge := _fitted(aspect, folds != fold)):
                    own = aspect.values[aspect.present & guides & (folds == fold)]
                    held_out = torch.cat([held_out, gauge.strangeness(own)])
            if len(held_out) >= _FEWEST_HELD_OUT and (gauge := _fitted(aspect, aspect.present)):
                gauges[name], thresholds[name] = gauge, _threshold(held_out, false_alarms)
        return cls(gauges, thresholds)

    def flag(self, aspects: Aspects) -> Tensor | None:
        """``(rows,)``: true for the unfamiliar. None if no threshold could be set for any of these aspects."""
        flags = None
        for name, aspect in aspects.items():
            if name in self.gauges:
                own = aspect.present & (self.gauges[name].strangeness(aspect.values) > self.thresholds[name])
                flags = own if flags is None else flags | own
        return flags

    def to_dict(self) -> dict[str, Any]:
        """Tensors and built-in types only."""
        return {
            name: {"gauge": type(gauge).__name__, "tensors": vars(gauge), "threshold": self.thresholds[name]}
            for name, gauge in self.gauges.items()
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The reverse of :meth:`to_dict`."""
        gauges = {name: _GAUGES[own["gauge"]](**own["tensors"]) for name, own in stored.items()}
        return cls(gauges, {name: own["threshold"] for name, own in stored.items()})


def _fitted(aspect: Aspect, among: Tensor) -> Gauge | None:
    rows = (aspect.present & among).nonzero()[:, 0]
    return aspect.gauge.fit(aspect.values[rows]) if len(rows) >= _ROWS_PER_CENTRE else None


def _threshold(held_out: Tensor, false_alarms: float) -> float:
    rank = min(len(held_out), math.ceil((len(held_out) + 1) * (1 - false_alarms)))
    quantile, median = held_out.kthvalue(rank).values, held_out.median()
    return float(quantile + (quantile - median) * _FEW / len(held_out)) + _TOLERANCE


def _shrinking_axes(centred: Tensor) -> Tensor:
    count = min(_MOST_AXES, len(centred) // _ROWS_PER_AXIS + 1, centred.shape[1])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, spreads, axes = torch.svd_lowrank(centred, count)
    # Where columns depend on each other, as a category's do, the last axes have no spread to shrink the others to.
    usual_spread = centred.square().sum(0).mean().sqrt()
    level = torch.maximum(spreads[-1], usual_spread / 4)
    lost = (1 - level / spreads.clamp(min=1e-12)).clamp(min=0)
    return (axes * lost.sqrt()).T.contiguous()


def _shrunk(centred: Tensor, axes: Tensor) -> Tensor:
    return centred - centred @ axes.to(centred).T @ axes.to(centred)


def _cluster_centres(points: Tensor) -> Tensor:
    """By k-means. A lone row is no cluster, so a model does not give its training rows away."""
    centres = points[: min(_MOST_CENTRES, len(points) // _ROWS_PER_CENTRE)]
    for _ in range(_ROUNDS):
        nearest = _squared_distances(points, centres).argmin(1)
        sizes = nearest.bincount(minlength=len(centres))
        centres = (torch.zeros_like(centres).index_add(0, nearest, points) / sizes[:, None])[sizes > 1]
    return centres


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    return points.square().sum(1, keepdim=True) - 2 * points @ centres.T + centres.square().sum(1)
