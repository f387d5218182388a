"""``report.html``: one file that opens offline. It says what to do next, and then gives the metrics."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image
from torch import Tensor

from mdc_lightning.decisions import review_curve
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import JudgedCells, Predictions, summarise
from mdc_lightning.reporting import figures, findings, usability, weak_classes
from mdc_lightning.reporting.answers import TITLES
from mdc_lightning.reporting.commands import Commands, photo_names
from mdc_lightning.reporting.input_use import MOST_SHUFFLED, Reliance
from mdc_lightning.reporting.shares import Share
from mdc_lightning.reporting.usability import ScoredColumn, Verdict
from mdc_lightning.reporting.weak_classes import ColumnClasses

_ACCURACIES = (0.9, 0.95, 0.99)
_MOST_DRAWN_COLUMNS, _MOST_SHIFT_MAPS, _MOST_CLASSES = 20, 4, 10
# The first points of a review curve stand on too few answers to draw.
_SKIPPED_POINTS = 4


@dataclass(frozen=True)
class _Drawings:
    name: str
    bars: Markup
    confusion: Markup | None
    tsne: Markup | None


@dataclass
class Report:
    """What the report is made from.

    Attributes:
        split: What the scored rows are called.
        target: Of the scored rows, as are ``predictions``, ``row_numbers``, ``photo_cells`` and ``embeddings``.
        row_numbers: In the user's table.
        curves: The decision rule's review curves.
        photo_cells: The photos as the table names them, if it has any.
        photo: Gives the pixels of a scored row, by position, if it has a photo.
        inputs: The names of the model's.
        left_out: By the reason, the columns that it was not given.
        reliance: On each input, where that has been measured.
        commands: To run next.
        others: The metrics of other models, by name.
        costs: MCC's metrics at rising confidence thresholds.
        embeddings: Per dimension, if t-SNE maps are wanted.
        metrics: The scored rows' part of ``metrics.json``, where that has been worked out already.
    """

    title: str
    labels: LabelSpace
    train_target: Tensor
    split: str
    target: Tensor
    predictions: Predictions | None
    row_numbers: Sequence[int]
    curves: Tensor
    photo_cells: Sequence[str] = ()
    photo: Callable[[int], np.ndarray | None] = lambda position: None
    inputs: Sequence[str] = ()
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reliance: Sequence[Reliance] = ()
    commands: Commands | None = None
    others: dict[str, dict[str, Any]] = field(default_factory=dict)
    costs: list[dict[str, Any]] = field(default_factory=list)
    embeddings: Sequence[Tensor] = ()
    metrics: dict[str, Any] | None = None

    def render(self) -> str:
        train = self.train_target.numpy()
        pairs = islice(combinations(self.labels.single_valued, 2), _MOST_SHIFT_MAPS)
        page = {
            "report": self,
            "most_shuffled": MOST_SHUFFLED,
            "fewest_cells": usability.FEWEST_CELLS,
            "wanted_accuracy": usability.WANTED_ACCURACY,
            "shift": findings.imbalance_shift(train, self.labels),
            "shift_maps": [figures.shift_map(train, self.labels, i, j) for i, j in pairs],
            "metrics": None,
        }
        if self.predictions is not None and (self.target >= 0).any():
            guess = findings.commonest_cells(train, self.labels)
            columns = self._scored_columns(self.predictions, guess)
            page |= self._advice(self.predictions, columns) | self._details(self.predictions, columns, guess)
        return figures.templates().get_template("report.html.j2").render(page)

    def _scored_columns(self, predictions: Predictions, guess: Tensor) -> list[ScoredColumn]:
        cells, guessed = (JudgedCells.of(own, self.target, self.labels) for own in (predictions.answers, guess))
        confidence, curves = predictions.cell_confidence(self.labels), self.curves.cpu().numpy()
        return [
            ScoredColumn(
                column=column,
                confidence=confidence[labelled, k],
                is_right=cells.right[labelled, k],
                guess=column.write(guess.numpy())[0],
                is_guess_right=guessed.right[labelled, k],
                curve=curves[column.dimensions[0]],
            )
            for k, (column, labelled) in enumerate(zip(self.labels.columns, cells.labelled.T, strict=True))
        ]

    def _advice(self, predictions: Predictions, columns: list[ScoredColumn]) -> dict[str, Any]:
        """The first part of the page, for whoever keeps the table."""
        scored = predictions, self.target, self.labels
        classes = {column.name: ColumnClasses.of(*scored, column) for column in self.labels.columns}
        lacking = [own for column in classes.values() for own in column.may_lack_rows]
        # Those that are surely the worst come first, so one miss of one row is far down.
        lacking.sort(key=lambda own: (own.found.high, own.train_rows))
        mix_ups = [own for column in classes.values() for own in column.mix_ups(*scored)]
        mistakes = findings.disagreements(*scored).to_dict("records")
        return {
            "columns": columns,
            "verdicts": {verdict: [own for own in columns if own.verdict is verdict] for verdict in Verdict},
            "right": sum((own.right for own in columns), Share(0, 0)),
            "classes": list(classes.values()),
            "enough_rows": weak_classes.ENOUGH_ROWS,
            "weak_recall": weak_classes.WEAK_RECALL,
            "lacking": lacking,
            "worst": [(own, classes[own.column].usual_mistake(own, *scored)) for own in lacking[:_MOST_CLASSES]],
            "mix_ups": sorted(mix_ups, key=lambda own: -own.rows.low),
            "mistakes": [own | self._identify(own["position"]) for own in mistakes],
        }

    def _details(self, predictions: Predictions, columns: list[ScoredColumn], guess: Tensor) -> dict[str, Any]:
        """The second part, for researchers."""
        scored = predictions, self.target, self.labels
        metrics = self.metrics or summarise(*scored)
        curves = {own.column.name: _review_points(own) for own in _weakest(columns, figures.MOST_LINES)}
        return {
            "titles": TITLES,
            "metrics": metrics,
            "intervals": metrics.get("intervals") or findings.intervals(*scored, metrics),
            "baseline": summarise(Predictions(guess.expand_as(self.target), []), self.target, self.labels),
            "calibration": [findings.calibration_error(own.confidence, own.is_right) for own in columns],
            "cost_chart": self.costs and self._cost_chart(),
            "accuracies": _ACCURACIES,
            "review_chart": figures.line_chart(curves, "answers left unchecked, %", "of those, right, %"),
            "charted": len(curves),
            "drawings": [self._draw(predictions, own) for own in _weakest(columns, _MOST_DRAWN_COLUMNS)],
        }

    def _draw(self, predictions: Predictions, own: ScoredColumn) -> _Drawings:
        column, j = own.column, own.column.dimensions[0]
        scored = predictions, self.target, self.labels, column
        classes = findings.class_table(*scored)
        bars = figures.class_bars(*(classes[key].tolist() for key in ("class", "train_rows", "recall")))
        if column.several:
            return _Drawings(column.name, bars, None, None)
        confusion, tsne = figures.confusion_matrix(findings.confusions(*scored), self.labels, j), None
        if self.embeddings and len(self.target) > 3:
            tsne = figures.tsne_map(self.embeddings[j].numpy(), self.target.numpy(), self.labels, j)
        return _Drawings(column.name, bars, confusion, tsne)

    def _cost_chart(self) -> str:
        key = "micro_f1" if "micro_f1" in self.costs[0] else "mean_macro_f1"
        models = {"This model": self.costs} | {name: [own] for name, own in self.others.items()}
        series = {name: [(own["paid_cost"], 100 * own[key]) for own in points] for name, points in models.items()}
        return figures.line_chart(series, "paid cost per row", TITLES[key])

    def _identify(self, position: int) -> dict[str, Any]:
        """What a reader knows a scored row by."""
        names = photo_names(self.photo_cells[position]) if self.photo_cells else ""
        return {"row": self.row_numbers[position], "photo": names, "picture": self._picture(position)}

    def _picture(self, position: int) -> str | None:
        if (pixels := self.photo(position)) is None:
            return None
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _weakest(columns: list[ScoredColumn], most: int) -> list[ScoredColumn]:
    """Up to so many columns with the most wrong answers, in the table's order."""
    wrong = np.array([own.right.total - own.right.count for own in columns])
    return [columns[k] for k in sorted(np.argsort(-wrong, kind="stable")[:most])]


def _review_points(own: ScoredColumn) -> list[tuple[float, float]]:
    points = review_curve(own.confidence, own.is_right)[_SKIPPED_POINTS:].tolist()
    return [(100 * kept / own.right.total, 100 * right / kept) for _, kept, right in points if kept]
