"""``report.html``: one file that opens offline."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from mdc_lightning.decisions import review_curve
from mdc_lightning.inference.review import review_threshold
from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.metrics import JudgedCells, Predictions, summarise
from mdc_lightning.reporting import figures, findings
from mdc_lightning.reporting.answers import TITLES

_ACCURACIES = (0.9, 0.95, 0.99)


@dataclass
class Report:
    """What the report is made from.

    Attributes:
        split: What the scored rows are called.
        target: Of the scored rows, as are ``predictions``, ``keys`` and ``embeddings``.
        curves: The decision rule's review curves.
        photo: Gives the pixels of a scored row, by position, if it has a photo.
        others: The metrics of other models, by name.
        costs: MCC's metrics at rising confidence thresholds.
        embeddings: Per dimension, if t-SNE maps are wanted.
        intervals: Of the four metrics, where they have been worked out already.
    """

    title: str
    labels: LabelSpace
    train_target: Tensor
    split: str
    target: Tensor
    predictions: Predictions | None
    keys: Sequence[str]
    curves: Tensor
    photo: Callable[[int], np.ndarray | None] = lambda position: None
    others: dict[str, dict[str, Any]] = field(default_factory=dict)
    costs: list[dict[str, Any]] = field(default_factory=list)
    embeddings: Sequence[Tensor] = ()
    intervals: dict[str, list[float]] | None = None

    def render(self) -> str:
        train = self.train_target.numpy()
        pairs = islice(combinations(self.labels.single_valued, 2), 4)
        page = {
            "title": self.title,
            "shift": findings.imbalance_shift(train, self.labels),
            "shift_maps": [figures.shift_map(train, self.labels, i, j) for i, j in pairs],
            "metrics": {"rows": 0},
        }
        if self.predictions is not None and (self.target >= 0).any():
            page |= self._scored(self.predictions)
        return figures.templates().get_template("report.html.j2").render(page)

    def _scored(self, predictions: Predictions) -> dict[str, Any]:
        scored = predictions, self.target, self.labels
        cells, confidence = JudgedCells.of(predictions.answers, *scored[1:]), predictions.cell_confidence(self.labels)
        dimensions = []
        for k, column in enumerate(self.labels.columns):
            labelled = cells.labelled[:, k]
            dimensions.append(self._column(predictions, column, confidence[labelled, k], cells.right[labelled, k]))
        classes = pd.concat(dimension["mistaken"] for dimension in dimensions)
        weakest = classes.assign(few=classes["rows"] < 3).sort_values(["few", "recall", "rows"], ascending=[1, 1, 0])
        worst = findings.disagreements(*scored).to_dict("records")
        curves = {dimension["name"]: dimension["curve"] for dimension in dimensions}
        return {
            "split": self.split,
            "titles": TITLES,
            "metrics": summarise(*scored),
            "intervals": self.intervals or findings.intervals(*scored),
            "baseline": summarise(findings.commonest_class(self.labels, len(self.target)), self.target, self.labels),
            "others": self.others,
            "cost_chart": self.costs and self._cost_chart(),
            "dimensions": dimensions,
            "accuracies": _ACCURACIES,
            "review_chart": figures.line_chart(curves, "answers kept, %", "of those, right, %"),
            "weakest": weakest.head(10).to_dict("records"),
            "disagreements": [
                row | {"key": self.keys[row["position"]], "picture": self._picture(row["position"])} for row in worst
            ],
        }

    def _column(self, predictions: Predictions, column: Column, confidence: Tensor, right: Tensor) -> dict[str, Any]:
        """``confidence`` and ``right`` are of its labelled cells."""
        scored, j = (predictions, self.target, self.labels, column), column.dimensions[0]
        classes, cells = findings.class_table(*scored), findings.confusions(*scored)
        thresholds = [review_threshold(self.curves[j].cpu().numpy(), wanted) for wanted in _ACCURACIES]
        keeps = [confidence >= (np.inf if threshold is None else threshold) for threshold in thresholds]
        mistakes = cells[cells["actual"] != cells["predicted"]].drop_duplicates("actual")[["actual", "predicted"]]
        name, drawn = column.name, bool(self.embeddings) and len(self.target) > 3 and not column.several
        return {
            "name": name,
            "classes": len(classes),
            "calibration": findings.calibration_error(confidence, right),
            "review": [(float(kept.sum()) / max(1, len(kept)), float(right[kept].float().mean())) for kept in keeps],
            "curve": [
                (100 * n / len(right), 100 * k / n) for _, n, k in review_curve(confidence, right)[4:].tolist() if n
            ],
            "mistaken": classes.merge(mistakes, left_on="class", right_on="actual").assign(dimension=name),
            "bars": figures.class_bars(*(classes[key].tolist() for key in ("class", "train_rows", "recall"))),
            "confusion": not column.several and figures.confusion_matrix(cells, self.labels, j),
            "tsne": drawn and figures.tsne_map(self.embeddings[j].numpy(), self.target.numpy(), self.labels, j),
        }

    def _cost_chart(self) -> str:
        key = "micro_f1" if "micro_f1" in self.costs[0] else "mean_macro_f1"
        models = {"This model": self.costs} | {name: [own] for name, own in self.others.items()}
        series = {name: [(own["paid_cost"], 100 * own[key]) for own in points] for name, points in models.items()}
        return figures.line_chart(series, "paid cost per row", TITLES[key])

    def _picture(self, position: int) -> str | None:
        if (pixels := self.photo(position)) is None:
            return None
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
