"""A model's predictions for some rows, and every figure that is reported about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.metrics import core
from mdc_lightning.metrics.functional import mean_macro_auc
from mdc_lightning.multi_valued import YES
from mdc_lightning.tables.spellings import spelling_key

HEADLINE = {
    "h_acc": "H-Acc",
    "i_acc": "I-Acc",
    "mean_macro_f1": "meanMacroF1",
    "mean_macro_auc": "meanMacroAUC",
}


@dataclass
class Predictions:
    """What a model says about some rows.

    Attributes:
        answers: ``(rows, dimensions)`` class indices. With a bias toward rare classes, an answer need not be
            the most probable class.
        logits: Per dimension, ``(rows, classes)`` calibrated logits; empty where only answers are known.
        extras: Further ``(rows, ...)`` values. Those named ``*_cost`` are averaged into the summary.
    """

    answers: Tensor
    logits: list[Tensor]
    extras: dict[str, Tensor] = field(default_factory=dict)

    @property
    def confidence(self) -> Tensor:
        """``(rows, dimensions)``: the probability of each answer."""
        chosen = [z.softmax(1).gather(1, self.answers[:, j : j + 1]) for j, z in enumerate(self.logits)]
        return torch.cat(chosen, dim=1)

    def cell_confidence(self, labels: LabelSpace) -> Tensor:
        """``(rows, columns)``: the probability of each cell's answer, with all its values."""
        confidence, first = self.confidence, torch.stack([z.softmax(1)[:, 0] for z in self.logits], dim=1)
        each = [own.confidence(confidence[:, own.dimensions], first[:, own.dimensions]) for own in labels.columns]
        return torch.stack(each, dim=1)

    def rows(self, index: Tensor | slice) -> Self:
        """Select rows, onto the CPU."""
        extras = {name: values[index].cpu() for name, values in self.extras.items()}
        return type(self)(self.answers[index].cpu(), [z[index].cpu() for z in self.logits], extras)

    def cpu(self) -> Self:
        """All the rows, on the CPU."""
        return self.rows(slice(None))

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """Join batches of rows."""
        logits = [torch.cat(column) for column in zip(*(part.logits for part in parts), strict=True)]
        extras = {name: torch.cat([part.extras[name] for part in parts]) for name in parts[0].extras}
        return cls(torch.cat([part.answers for part in parts]), logits, extras)


@dataclass(frozen=True)
class JudgedCells:
    """Answers set against labels, for each ``(row, column)`` as the table has them.

    Attributes:
        labelled: Whether the cell has a label.
        right: Whether it has, and the answer is that label: for a cell with several values, all those and no others.
    """

    labelled: Tensor
    right: Tensor

    @classmethod
    def of(cls, answers: Tensor, target: Tensor, labels: LabelSpace) -> Self:
        """From ``(rows, dimensions)`` answers and targets."""
        labelled, right = target >= 0, answers == target
        if not labels.multi_valued:
            return cls(labelled, right)
        return cls(
            *(torch.stack([x[:, own.dimensions].all(1) for own in labels.columns], 1) for x in (labelled, right))
        )


def value_counts(counts: Tensor, column: Column) -> Tensor:
    """``(3, 1, values)``: a multi-valued column's class counts, as if its values were the classes of one dimension."""
    return counts[:, None, column.dimensions, YES]


def _by_column(counts: Tensor, areas: Tensor, labels: LabelSpace) -> dict[str, Tensor]:
    """``(columns,)`` macro averages. That a value is rightly absent from a cell earns nothing."""
    figures = {"macro_f1": core.macro_f1(counts), "class_f1": core.macro_f1(counts, per_class=True), "macro_auc": areas}
    figures = {name: values[[own.dimensions[0] for own in labels.columns]] for name, values in figures.items()}
    for position, column in enumerate(labels.columns):
        if column.several:
            figures["macro_f1"][position] = core.macro_f1(value_counts(counts, column))[0]
            figures["class_f1"][position] = core.macro_f1(value_counts(counts, column), per_class=True)[0]
            figures["macro_auc"][position] = areas[column.dimensions].nanmean()
    return figures


def _by_value(counts: Tensor, column: Column) -> dict[str, dict[str, float]]:
    hits, predicted, support = value_counts(counts, column)[:, 0].double()
    figures = {"precision": hits / predicted, "recall": hits / support, "f1": 2 * hits / (predicted + support)}
    return {
        value: {name: own[k].item() for name, own in figures.items()} | {"rows": int(support[k])}
        for k, value in enumerate(column.classes)
    }


def summarise(predictions: Predictions, target: Tensor, labels: LabelSpace) -> dict[str, Any]:
    """The figures of ``metrics.json`` for one split: overall, and by column under ``dimensions``.

    Those of each value of the multi-valued columns, if there are any, are under ``values``.
    """
    counts = core.class_counts(predictions.answers, target, labels.num_classes)
    right, rows = core.row_counts(predictions.answers, target).double()
    cells = JudgedCells.of(predictions.answers, target, labels)
    areas = torch.full((len(labels.names),), torch.nan)
    if predictions.logits:
        areas = mean_macro_auc(predictions.logits, target, per_dimension=True)
    columns = _by_column(counts, areas, labels)
    overall = {"h_acc": cells.right.sum().double() / cells.labelled.sum(), "i_acc": right / rows}
    overall |= {f"mean_{name}": values.nanmean() for name, values in columns.items()}
    spelled = [[spelling_key(name) for name in classes[:3]] for classes in labels.classes]
    if all(set(classes) <= {"0", "1"} and len(set(classes)) == len(classes) for classes in spelled):
        # A dimension with no positive training row has its positives at the unseen index.
        positive = [classes.index("1") if "1" in classes else len(classes) for classes in spelled]
        hits, predicted, support = counts[:, range(len(positive)), positive].double().sum(1)
        overall["micro_f1"] = 2 * hits / (predicted + support)
    overall |= {name: cost.double().mean() for name, cost in predictions.extras.items() if name.endswith("_cost")}
    columns = {"accuracy": cells.right.sum(0).double() / cells.labelled.sum(0)} | columns
    dimensions = {
        name: {key: values[j].item() for key, values in columns.items()} for j, name in enumerate(labels.column_names)
    }
    summary = {key: value.item() for key, value in overall.items()} | {"rows": int(rows), "dimensions": dimensions}
    by_value = {own.name: _by_value(counts, own) for own in labels.columns if own.several}
    return summary | ({"values": by_value} if by_value else {})
