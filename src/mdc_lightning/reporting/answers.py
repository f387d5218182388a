"""Predictions and metrics in words: the table that ``classify`` writes, and the one that commands print."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from mdc_lightning.errors import check
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import HEADLINE, Predictions

TITLES = HEADLINE | {
    "mean_class_f1": "per-class F1",
    "micro_f1": "micro-F1",
    "mean_cost": "mean cost",
    "paid_cost": "paid cost",
}


def answer_table(
    predictions: Predictions,
    labels: LabelSpace,
    top_k: int = 1,
    probabilities: bool = False,
    thresholds: Sequence[float] | None = None,
    embeddings: Sequence[Tensor] | None = None,
) -> pd.DataFrame:
    """For each dimension, ``<name>`` and ``<name>_confidence``, and what the options add.

    Args:
        predictions: For some rows.
        labels: The model's.
        top_k: Add ``<name>_2`` and so on: the most probable of the other classes.
        probabilities: Add ``<name>=<class>`` for every class.
        thresholds: Add ``<name>_review``, true for a confidence under the dimension's threshold.
        embeddings: Add ``<name>_embedding``.
    """
    columns: dict[str, Any] = {}
    for j, (name, classes) in enumerate(zip(labels.names, labels.classes, strict=True)):
        chances, answers = predictions.logits[j].softmax(1), predictions.answers[:, j : j + 1]
        ranked = chances.scatter(1, answers, 2.0).topk(min(top_k, len(classes))).indices
        for rank, (chosen, chance) in enumerate(zip(ranked.T, chances.gather(1, ranked).T, strict=True), 1):
            key = name if rank == 1 else f"{name}_{rank}"
            check(
                rank == 1 or key not in labels.names, f"top_k would add a column {key!r}, which is a dimension's name."
            )
            columns[key] = pd.array(classes, dtype="str")[chosen.numpy()]
            columns[f"{key}_confidence"] = chance.double().numpy().round(6)
            if thresholds and rank == 1:
                columns[f"{name}_review"] = pd.array(chance.numpy() < thresholds[j], dtype="boolean")
        if probabilities:
            columns |= {f"{name}={label}": column for label, column in zip(classes, chances.numpy().T, strict=True)}
        if embeddings:
            columns[f"{name}_embedding"] = pd.Series(list(embeddings[j].numpy()), dtype=object)
    return pd.DataFrame(columns)


def figure(key: str, value: float | None) -> str:
    """A metric in percent, or a cost as it is."""
    if value is None or np.isnan(value):
        return "n/a"
    return f"{value:.2f}" if key.endswith("_cost") else f"{100 * value:.1f}"


def metrics_text(results: dict[str, dict[str, Any]]) -> str:
    """A line of metrics for each split."""
    lines = {
        split: {title: figure(key, figures[key]) for key, title in TITLES.items() if key in figures}
        | {"rows": figures["rows"]}
        for split, figures in results.items()
    }
    return pd.DataFrame.from_dict(lines, orient="index").to_string() if lines else "No rows were held out to score."
