"""The table that ``classify`` writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, listed
from mdc_lightning.inference.backend import Request, Scores
from mdc_lightning.labels import LabelSpace
from mdc_lightning.tables.guesses import CONFIDENCE, GUESS, REVIEW, companion_columns, filled_columns, untouched
from mdc_lightning.tables.spellings import in_style_of
from mdc_lightning.tables.table import Table


def answer_table(
    scores: Scores, labels: LabelSpace, request: Request, thresholds: Sequence[float] | None = None
) -> pd.DataFrame:
    """For each dimension, ``<name>`` and ``<name>_confidence``, and what the request adds.

    Args:
        scores: For some rows.
        labels: The model's.
        request: What to add.
        thresholds: Add ``<name>_review``, true for a confidence under the dimension's threshold.
    """
    columns: dict[str, Any] = {}
    for j, (name, classes) in enumerate(zip(labels.names, labels.classes, strict=True)):
        chances = scores.probabilities[j]
        for rank, chosen in enumerate(_ranked(chances, scores.answers[:, j], request.top_k), 1):
            key = name if rank == 1 else f"{name}_{rank}"
            check(
                rank == 1 or key not in labels.names, f"top_k would add a column {key!r}, which is a dimension's name."
            )
            confidence = chances[np.arange(len(chosen)), chosen]
            columns[key] = pd.array(classes, dtype="str")[chosen]
            columns[key + CONFIDENCE] = confidence.astype(np.float64).round(6)
            if thresholds and rank == 1:
                columns[name + REVIEW] = pd.array(confidence < thresholds[j], dtype="boolean")
        if request.probabilities:
            columns |= {f"{name}={label}": column for label, column in zip(classes, chances.T, strict=True)}
        if scores.embeddings:
            columns[f"{name}_embedding"] = pd.Series(list(scores.embeddings[j]), dtype=object)
    return pd.DataFrame(columns | dict(scores.columns))


def _ranked(chances: np.ndarray, answers: np.ndarray, top_k: int) -> np.ndarray:
    """``(ranks, rows)``: the answer, which need not be the most probable class, and then the likeliest others."""
    if top_k == 1:
        return answers[None]
    order = -chances
    order[np.arange(len(answers)), answers] = -np.inf
    return np.argsort(order, axis=1, kind="stable")[:, :top_k].T


def own_labels(table: Table, name: str) -> pd.Series:
    """The cells of a label column that ``fill`` leaves alone. The others, and all if it is absent, are empty."""
    if not (column := table.find(name)):
        return pd.Series("", table.cells.index, dtype="str")
    was_guessed = table.cells.get(column + GUESS, pd.Series("", table.cells.index)) != ""
    return table.label_column(column).mask(was_guessed & untouched(table.cells, column), "")


def filled_table(table: Table, answers: pd.DataFrame, labels: LabelSpace) -> pd.DataFrame:
    """The user's table with its empty label cells answered, and an earlier model's untouched guesses answered anew.

    Only those cells get a confidence, and a copy by which a later correction is seen.
    """
    cells, answers = table.cells.reset_index(drop=True), answers.copy()
    ours = companion_columns(list(cells), filled_columns(cells, table.source))
    for name, classes in zip(labels.names, labels.classes, strict=True):
        column = table.find(name) or name
        written = own_labels(table, name).set_axis(cells.index)
        is_open = written == ""
        answer = answers.pop(name)
        answer = answer.map(in_style_of(written[~is_open], classes)).fillna(answer).astype("str")
        is_open &= answer.notna()
        cells[column] = answer.where(is_open, cells.get(column))
        evidence = {CONFIDENCE: answers.pop(name + CONFIDENCE), REVIEW: answers.get(name + REVIEW), GUESS: answer}
        for suffix, new in evidence.items():
            key = column + suffix
            if key in cells:  # What an earlier model said of a cell goes only when its answer is replaced.
                earlier = cells[key].mask(is_open, "")
                cells[key] = earlier if new is None else new.astype("str").where(is_open, earlier)
            elif new is not None:
                cells[key] = new.where(is_open)
        answers = answers.drop(columns=name + REVIEW, errors="ignore")
    cells = cells.drop(columns=answers.columns.intersection(ours))
    taken = answers.columns.intersection(cells.columns)
    check(taken.empty, f"The table already has {listed(taken)}, which fill would overwrite. Rename or delete them.")
    return pd.concat([cells, answers], axis=1)
