"""A model's predictions for some rows, and every figure that is reported about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import core
from mdc_lightning.metrics.functional import mean_macro_auc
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


def summarise(predictions: Predictions, target: Tensor, labels: LabelSpace) -> dict[str, Any]:
    """The figures of ``metrics.json`` for one split: overall, and by name under ``dimensions``."""
    counts = core.class_counts(predictions.answers, target, labels.num_classes)
    right, rows = core.row_counts(predictions.answers, target).double()
    columns = {
        "macro_f1": core.macro_f1(counts),
        "class_f1": core.macro_f1(counts, per_class=True),
        "macro_auc": mean_macro_auc(predictions.logits, target, per_dimension=True)
        if predictions.logits
        else torch.full((len(labels.names),), torch.nan),
    }
    overall = {"h_acc": core.accuracy(counts), "i_acc": right / rows}
    overall |= {f"mean_{name}": values.nanmean() for name, values in columns.items()}
    spelled = [[spelling_key(name) for name in classes[:3]] for classes in labels.classes]
    if all(set(classes) <= {"0", "1"} and len(set(classes)) == len(classes) for classes in spelled):
        # A dimension with no positive training row has its positives at the unseen index.
        positive = [classes.index("1") if "1" in classes else len(classes) for classes in spelled]
        hits, predicted, support = counts[:, range(len(positive)), positive].double().sum(1)
        overall["micro_f1"] = 2 * hits / (predicted + support)
    overall |= {name: cost.double().mean() for name, cost in predictions.extras.items() if name.endswith("_cost")}
    columns = {"accuracy": core.accuracy(counts, per_dimension=True)} | columns
    dimensions = {
        name: {key: values[j].item() for key, values in columns.items()} for j, name in enumerate(labels.names)
    }
    return {key: value.item() for key, value in overall.items()} | {
        "rows": int(rows),
        "dimensions": dimensions,
    }
