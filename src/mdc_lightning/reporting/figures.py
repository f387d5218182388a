"""Figures as self-contained SVG, whose text the viewer sets: any script shows, with no font to ship."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mdc_lightning.labels import LabelSpace
from mdc_lightning.reporting.answers import figure
from mdc_lightning.reporting.findings import UNSEEN

_PALETTE = ["#1f6fb2", "#d1651a", "#2e8b57", "#b5338a", "#7a5cc6", "#8a6d3b", "#17a2b8", "#c62839", "#8a9a1b"]
_OTHER_COLOUR = "#b4bac2"
_MOST_BARS = 300
_MOST_CONFUSED = 20
_MOST_SHIFT_BANDS = 60
_OTHERS = "(all others)"
MOST_LINES = len(_PALETTE)


def _width(text: str) -> int:
    """In Latin letters."""
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def clip(text: str, width: int = 20) -> str:
    """Shorten a name to about ``width`` Latin letters, in the middle: long names often differ only at the end."""
    if _width(text) <= width:
        return text
    sizes = np.array([_width(letter) for letter in text])
    head, tail = (int((part.cumsum() < share * width).sum()) for part, share in ((sizes, 0.65), (sizes[::-1], 0.35)))
    return f"{text[:head]}…{text[len(text) - tail :]}"


@cache
def templates() -> Environment:
    """Everything that they insert is escaped."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clip": clip, "percent": lambda x: figure("", x), "thousands": "{:,}".format}
    environment.globals["figure"] = figure
    return environment


def _draw(macro: str, **values: Any) -> Markup:
    return Markup(getattr(templates().get_template("figures.svg.j2").module, macro)(**values).strip())


def class_bars(names: Sequence[str], counts: Sequence[int], recall: Sequence[float] | None = None) -> Markup:
    """A bar per class for its rows, commonest first, and beside it one for its recall."""
    order = np.argsort(-np.array(counts), kind="stable")
    rows = [(names[k], counts[k], recall[k] if recall else math.nan) for k in order[:_MOST_BARS]]
    return _draw("bars", rows=rows, most=max(*counts, 1), with_recall=bool(recall), more=len(names) - len(rows))


def _heatmap(
    counts: np.ndarray, shades: np.ndarray, down: Sequence[str], across: Sequence[str], titles: tuple[str, str]
) -> Markup:
    """``counts`` and ``shades``, which are from 0 to 1, have a row for each name down."""
    marks = [(i, j, int(counts[i, j]), float(shades[i, j])) for i, j in np.argwhere(counts).tolist()]
    longest = [max(_width(clip(name)) for name in names) for names in (down, across)]
    return _draw("heatmap", marks=marks, down=down, across=across, titles=titles, longest=longest)


def _frequency_order(labels: LabelSpace, j: int) -> np.ndarray:
    return np.argsort(-np.array(labels.counts[j]), kind="stable")


def _by_frequency(labels: LabelSpace, j: int) -> list[str]:
    return [labels.classes[j][k] for k in _frequency_order(labels, j)]


def confusion_matrix(cells: pd.DataFrame, labels: LabelSpace, j: int) -> Markup:
    """Shade :func:`~mdc_lightning.reporting.findings.confusions` by their share of each true class.

    Every row and column has its name. Of many classes, those in the commonest mistakes are shown, and the rest pooled.
    """
    classes = _by_frequency(labels, j)
    if is_pooled := len(classes) > _MOST_CONFUSED:
        mistakes = cells[(cells["actual"] != cells["predicted"]) & cells["actual"].isin(classes)]
        pairs = mistakes[["actual", "predicted"]].to_numpy().ravel()
        classes = list(dict.fromkeys([*pairs, *classes]))[:_MOST_CONFUSED]
    # A class that is not shown has the position -1, which is the last row or column.
    down, across = (pd.Index(classes).get_indexer(cells[side]) for side in ("actual", "predicted"))
    counts = np.zeros((len(classes) + 1, len(classes) + 1), dtype=int)
    np.add.at(counts, (down, across), cells["rows"].to_numpy())
    shades = counts / counts.sum(1, keepdims=True).clip(min=1)
    if is_pooled:
        counts[-1, -1] = 0  # It would add up right answers and wrong ones.
    others_down = [_OTHERS] if is_pooled else [UNSEEN] if counts[-1].any() else []
    others_across = [_OTHERS] if is_pooled else []
    return _heatmap(counts, shades, classes + others_down, classes + others_across, ("the label", "the model's answer"))


def _bands(labels: LabelSpace, j: int) -> tuple[np.ndarray, list[str]]:
    """Each class's band, from common to rare, and the bands' names. Many classes have to share one."""
    names = _by_frequency(labels, j)
    size = math.ceil(len(names) / _MOST_SHIFT_BANDS)
    bands = [names[start : start + size] for start in range(0, len(names), size)]
    titles = [own[0] if len(own) == 1 else f"{own[0]} and {len(own) - 1} more" for own in bands]
    return _frequency_order(labels, j).argsort() // size, titles


def shift_map(target: np.ndarray, labels: LabelSpace, i: int, j: int) -> Markup:
    """The rows in each pair of classes of two dimensions, each sorted from common to rare, on a log scale."""
    both = target[:, [i, j]]
    both = both[((both >= 0) & (both < [labels.num_classes[i], labels.num_classes[j]])).all(1)]
    (rows, down), (columns, across) = _bands(labels, i), _bands(labels, j)
    counts = np.zeros((len(down), len(across)), dtype=int)
    np.add.at(counts, (rows[both[:, 0]], columns[both[:, 1]]), 1)
    shades = np.log1p(counts) / np.log1p(max(counts.max(), 1))
    return _heatmap(counts, shades, down, across, (labels.names[i], labels.names[j]))


def _range(values: np.ndarray) -> tuple[float, float]:
    """At least 1 wide. It grows downward, since a share of 100% has no room above it."""
    low = max(0, min(values.min(), values.max() - 1))
    return low, max(values.max(), low + 1)


def line_chart(series: Mapping[str, Sequence[tuple[float, float]]], x_title: str, y_title: str) -> Markup:
    """Named lines of ``(x, y)`` points; a series of one point is a dot."""
    from matplotlib.ticker import MaxNLocator

    series = {name: [p for p in points if math.isfinite(p[1])] for name, points in series.items()}
    every = np.array([point for points in series.values() for point in points] or [(0, 0)])
    ticks = [MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*_range(axis)) for axis in every.T]

    def place(point: tuple[float, float]) -> tuple[float, ...]:
        return tuple((value - axis[0]) / (axis[-1] - axis[0]) for value, axis in zip(point, ticks, strict=True))

    lines = [(name, colour, list(map(place, series[name]))) for name, colour in zip(series, _PALETTE, strict=False)]
    return _draw("chart", lines=lines, ticks=[[f"{t:g}" for t in axis] for axis in ticks], titles=(x_title, y_title))


def tsne_map(embeddings: np.ndarray, target: np.ndarray, labels: LabelSpace, j: int, most: int = 1500) -> Markup:
    """A t-SNE map of ``(rows, width)`` embeddings, with dimension ``j``'s commonest classes in colour."""
    from sklearn.manifold import TSNE

    rows = np.random.default_rng(0).permutation(len(target))[:most]
    points = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init="random", random_state=0).fit_transform(
        embeddings[rows]
    )
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9)
    legend = dict(zip(_by_frequency(labels, j), _PALETTE, strict=False))
    colours = {k: legend[name] for k, name in enumerate(labels.classes[j]) if name in legend}
    dots = [(x, y, colours.get(k, _OTHER_COLOUR)) for (x, y), k in zip(points.tolist(), target[rows, j], strict=True)]
    return _draw("scatter", dots=dots, legend=legend)
