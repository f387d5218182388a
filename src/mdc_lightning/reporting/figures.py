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

_PALETTE = ["#1f6fb2", "#d1651a", "#2e8b57", "#b5338a", "#7a5cc6", "#8a6d3b", "#17a2b8", "#c62839", "#8a9a1b"]
_OTHER_COLOUR = "#b4bac2"
_MOST_BARS = 300


def clip(text: str, width: int = 20) -> str:
    """Shorten a name to about ``width`` Latin letters, in the middle: long names often differ only at the end."""
    sizes = np.array([2 if east_asian_width(letter) in "WF" else 1 for letter in text])
    if sizes.sum() <= width:
        return text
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


def _heatmap(cells: pd.DataFrame, down: Sequence[str], across: Sequence[str], titles: tuple[str, str]) -> Markup:
    """``cells`` has a name down, a name across, a count, and a shade from 0 to 1."""
    rows, columns = ({name: k for k, name in enumerate(names)} for names in (down, across))
    marks = [(rows[a], columns[b], a, b, n, shade) for a, b, n, shade in cells.itertuples(index=False)]
    return _draw("heatmap", marks=marks, down=down, across=across, titles=titles)


def _by_frequency(labels: LabelSpace, j: int) -> list[str]:
    return [labels.classes[j][k] for k in np.argsort(-np.array(labels.counts[j]), kind="stable")]


def confusion_matrix(cells: pd.DataFrame, labels: LabelSpace, j: int) -> Markup:
    """Shade :func:`~mdc_lightning.reporting.findings.confusions` by their share of each true class."""
    classes = _by_frequency(labels, j)
    shaded = cells.assign(shade=cells["rows"] / cells.groupby("actual")["rows"].transform("sum"))
    return _heatmap(shaded, list(dict.fromkeys([*classes, *cells["actual"]])), classes, ("label", "answer"))


def shift_map(target: np.ndarray, labels: LabelSpace, i: int, j: int) -> Markup:
    """The rows in each pair of classes of two dimensions, each sorted from common to rare, on a log scale."""
    both = target[:, [i, j]]
    both = both[((both >= 0) & (both < [labels.num_classes[i], labels.num_classes[j]])).all(1)]
    names = {key: np.array(labels.classes[d])[column] for key, d, column in zip("ab", (i, j), both.T, strict=True)}
    cells = pd.DataFrame(names).value_counts().reset_index()
    cells["shade"] = np.log1p(cells["count"]) / np.log1p(cells["count"].max())
    return _heatmap(cells, _by_frequency(labels, i), _by_frequency(labels, j), (labels.names[i], labels.names[j]))


def line_chart(series: Mapping[str, Sequence[tuple[float, float]]], x_title: str, y_title: str) -> Markup:
    """Named lines of ``(x, y)`` points; a series of one point is a dot."""
    from matplotlib.ticker import MaxNLocator

    series = {name: [p for p in points if math.isfinite(p[1])] for name, points in series.items()}
    every = np.array([point for points in series.values() for point in points] or [(0, 0)])
    ticks = [
        MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(axis.min(), max(axis.max(), axis.min() + 1)) for axis in every.T
    ]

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
