"""The table that ``classify`` writes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, listed, note
from mdc_lightning.inference.backend import Request, Scores
from mdc_lightning.labels import LabelSpace
from mdc_lightning.multi_valued import YES
from mdc_lightning.tables.guesses import (
    CONFIDENCE,
    ERROR,
    GUESS,
    REVIEW,
    UNFAMILIAR,
    companion_columns,
    filled_columns,
    untouched,
)
from mdc_lightning.tables.spellings import in_style_of
from mdc_lightning.tables.table import Table


def answer_table(
    scores: Scores, labels: LabelSpace, request: Request, thresholds: Sequence[float] | None = None
) -> pd.DataFrame:
    """For each label column, ``<name>`` and ``<name>_confidence``, and what the request adds.

    Args:
        scores: For some rows.
        labels: The model's.
        request: What to add.
        thresholds: Add ``<name>_review``, true for a confidence under the dimension's threshold.
    """
    columns: dict[str, Any] = {}
    for column in labels.columns:
        name, first = column.name, column.dimensions[0]
        confidence = column.confidence(
            np.column_stack([_chances_of(scores.answers[:, j], scores.probabilities[j]) for j in column.dimensions]),
            np.column_stack([scores.probabilities[j][:, 0] for j in column.dimensions]),
        )
        columns |= {name: column.write(scores.answers), name + CONFIDENCE: _rounded(confidence)}
        if thresholds:
            doubtful = confidence < thresholds[first]
            if scores.lacking is not None:  # A threshold holds on average over whole rows, which these are not.
                doubtful |= scores.lacking & (confidence < request.min_accuracy)
            if scores.unfamiliar is not None:
                doubtful |= scores.unfamiliar
            columns[name + REVIEW] = pd.array(doubtful, dtype="boolean")
        if column.several:
            chances = np.column_stack([scores.probabilities[j][:, YES] for j in column.dimensions])
        else:
            chances = scores.probabilities[first]
            for rank, chosen in enumerate(_runners_up(chances, scores.answers[:, first], request.top_k), 2):
                key = f"{name}_{rank}"
                check(key not in labels.names, f"top_k would add a column {key!r}, which is a dimension's name.")
                columns[key] = pd.array(column.classes, dtype="str")[chosen]
                columns[key + CONFIDENCE] = _rounded(_chances_of(chosen, chances))
        if request.probabilities:
            columns |= {f"{name}={label}": own for label, own in zip(column.classes, chances.T, strict=True)}
        if scores.embeddings:
            columns[f"{name}_embedding"] = pd.Series(list(scores.embeddings[first]), dtype=object)
    columns |= scores.columns
    if UNFAMILIAR in columns:
        note(f"A label column is called {UNFAMILIAR!r}, so unfamiliar rows show only as cells to review.")
    elif scores.unfamiliar is not None:
        columns[UNFAMILIAR] = pd.array(scores.unfamiliar, dtype="boolean")
    return pd.DataFrame(columns)


def _chances_of(classes: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return chances[np.arange(len(classes)), classes]


def _rounded(confidence: np.ndarray) -> np.ndarray:
    return confidence.astype(np.float64).round(6)


def _runners_up(chances: np.ndarray, answers: np.ndarray, top_k: int) -> np.ndarray:
    """``(ranks, rows)``: the likeliest classes beside the answer, which need not be the most probable one itself."""
    if top_k == 1:
        return answers[None][:0]
    order = -chances
    order[np.arange(len(answers)), answers] = -np.inf
    return np.argsort(order, axis=1, kind="stable")[:, 1:top_k].T


def in_notation_of(table: Table, labels: LabelSpace) -> LabelSpace:
    """The same labels, writing several values as a table's own cells do."""
    return replace(
        labels, multi_valued=[own.in_notation_of(own_labels(table, own.name)) for own in labels.multi_valued]
    )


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
    for own in labels.columns:
        name, column = own.name, table.find(own.name) or own.name
        written = own_labels(table, name).set_axis(cells.index)
        is_open = written == ""
        answer = answers.pop(name)
        answer = answer.map(in_style_of(written[~is_open], own.classes)).astype("str").fillna(answer)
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
    cells = cells.drop(columns=[name for name in ours if name in answers or name == ERROR])
    taken = answers.columns.intersection(cells.columns)
    check(taken.empty, f"The table already has {listed(taken)}, which fill would overwrite. Rename or delete them.")
    return pd.concat([cells, answers], axis=1)
