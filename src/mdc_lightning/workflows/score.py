"""``mdc score``: any tool's predictions against the truth, by the same metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data import ImageDataModule, TableDataModule
from mdc_lightning.data.columns import label_cells, merge_classes, rare_classes
from mdc_lightning.data.encoding import looks_unique
from mdc_lightning.data.matching import match_rows
from mdc_lightning.data.numbers import decimal_mark, parse_numbers
from mdc_lightning.data.splits import NAMES, OPEN, TEST
from mdc_lightning.data.tables import blanked, find_column, need_column, read_table
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.labels import LabelSpace, likeness
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.training.folders import CONFIG, MODEL
from mdc_lightning.training.recipe import user_overrides
from mdc_lightning.training.settings import Settings
from mdc_lightning.training.sources import is_yaml, open_data


def score(
    predictions: str | Path,
    truth: str | Path,
    labels: Sequence[str] | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, Any]]:
    """Score a table of predictions.

    Rows are matched by ``image``, or for feature tables by an identifier or ``row``. An empty prediction is wrong.
    AUC needs a column ``<name>=<class>`` of probabilities for each class.

    Args:
        predictions: A table such as ``mdc classify`` writes; as text, in UTF-8.
        truth: As the ``data`` of :func:`~mdc_lightning.run`. A YAML file also gives the split that it draws,
            and a run's folder the rows that it held out.
        labels: The dimensions; by default, the truth's columns that the predictions have too.
        split: ``train``, ``val``, ``test`` or ``all``; by default ``test``, if the truth marks any row so.
        settings: How to read the truth, by dotted name, such as ``{"data.image_column": "file"}``.

    Returns:
        The metrics, under the name of the split.
    """
    data = _open_truth(Path(truth).expanduser(), user_overrides(settings, labels))
    predicted = blanked(read_table(predictions), data.markers)
    split, rows = _rows(data, split, drawn=is_yaml(truth))
    predicted = predicted.iloc[match_rows(predicted, data, rows, predictions)]
    names = _dimensions(data, predicted, rows, predictions)
    hint = "For a run's test rows, give its folder as the truth" if split == "all" else "For all, give --split all"
    note(f"Scoring {listed(names)} on {len(rows):,} of the {len(data.table):,} rows of {data.source}. {hint}.")

    true = label_cells(data.table, {name: need_column(data.table.columns, name, truth) for name in names})
    true = merge_classes(true, data.merged if data.adopted else rare_classes(true, data.min_class_rows))
    answers = label_cells(predicted, {name: need_column(predicted.columns, name, predictions) for name in names})
    for name in names:
        _check_spelling(set(true[name].unique()) - {""}, set(answers[name].unique()) - {""}, name, predictions)
    true = true.iloc[rows]
    classes = []
    for name in names:
        # Probability columns say which classes the tool knows; a true class beyond them is one that it never saw.
        offered = {column.removeprefix(f"{name}=") for column in predicted if column.startswith(f"{name}=")}
        classes.append(sorted((offered or {*true[name]} - {""}) | {*answers[name]}))
    space = LabelSpace(names, classes, [[0] * len(own) for own in classes])
    indices = np.column_stack(
        [pd.Index(own).get_indexer(answers[name]) for name, own in zip(names, classes, strict=True)]
    )
    scored = Predictions(torch.from_numpy(indices), _logits(predicted, space, predictions))
    return {split: summarise(scored, torch.from_numpy(space.encode(true)), space)}


def _open_truth(path: Path, overrides: Settings) -> TableDataModule:
    """A run's model says which rows it held out, which its config does not once the table has been edited."""
    source = path / CONFIG if (path / CONFIG).is_file() else path
    data = open_data(source, overrides)
    if source.name == CONFIG and source.with_name(MODEL).is_file():
        data.adopt(read_spec(source.with_name(MODEL)))
    return data


def _rows(data: TableDataModule, split: str | None, drawn: bool) -> tuple[str, np.ndarray]:
    if data.adopted and split != "all":
        split = split or "test"
        check(
            split != "train" or data.train_id == data.spec["train_id"],
            f"{data.source} has changed since the run, so its training rows cannot be told.",
        )
        rows = data.rows(split) if split == "train" else data.held_out(split)
    else:
        given = data.split if drawn else TableDataModule.given_split(data)
        split = split or ("test" if TEST in given else "all")
        check(split == "all" or (given != OPEN).any(), f"{data.source} has no split column. Give --split all.")
        rows = np.flatnonzero((given == NAMES.get(split)) | (split == "all"))
    check(len(rows), f"{data.source} has no {split} rows.")
    return split, rows


def _dimensions(data: TableDataModule, predicted: pd.DataFrame, rows: np.ndarray, source: object) -> list[str]:
    """The named labels, or else the columns that both tables have and that are not merely carried along."""
    if names := data.label_names or data.earlier_labels:
        return names
    shared = {name: find_column(predicted.columns, name) for name in data.free_columns if name.lower() != "row"}
    sure = [name for name, column in shared.items() if column and f"{column}_confidence" in predicted]
    carried = [
        name
        for name, column in shared.items()
        if column
        and name not in sure
        and (looks_unique(data.table[name]) or predicted[column].tolist() == data.table[name].iloc[rows].tolist())
    ]
    check(
        sure or not carried,
        f"{source}: {listed(carried)} may be copied from the truth. Name the predicted columns with --labels.",
    )
    names = [name for name, column in shared.items() if column and name not in carried]
    check(names, f"{source} has none of the label columns of {data.source}: {listed(shared)}.")
    if isinstance(data, ImageDataModule) and (absent := [name for name in shared if name not in names]):
        note(f"{source} does not predict {listed(absent)}, which the figures leave out.")
    return names


def _check_spelling(known: set[str], said: set[str], name: str, source: object) -> None:
    alike = {likeness(label): label for label in known - said}
    pairs = [(label, alike[likeness(label)]) for label in sorted(said - known) if likeness(label) in alike]
    if not known & said and len(known) > 1 and len(said) > 1:
        pairs.append((min(said), min(known)))
    for theirs, ours in pairs:
        raise InputError(f"{source} has {theirs!r} in {name!r}, where the truth has {ours!r}. Spell the classes alike.")


def _logits(predicted: pd.DataFrame, space: LabelSpace, source: object) -> list[torch.Tensor]:
    logits = []
    for name, classes in zip(space.names, space.classes, strict=True):
        columns = {k: f"{name}={label}" for k, label in enumerate(classes) if f"{name}={label}" in predicted}
        if not columns:
            if any("=" in column for column in predicted):
                note(f"{source} has no columns '{name}=<class>' of probabilities, so there is no AUC.")
            return []
        chances, mark = (
            np.zeros((len(predicted), len(classes))),
            decimal_mark(predicted[[*columns.values()]], source),
        )
        for k, column in columns.items():
            chances[:, k], bad = parse_numbers(predicted[column], mark)
            check(
                not (bad | (chances[:, k] < 0)).any(),
                f"{source}: the column {column!r} must hold probabilities.",
            )
        if np.isnan(chances).any():
            note(f"{source}: the empty probabilities of {name!r} count as 0.")
        logits.append(torch.from_numpy(np.nan_to_num(chances)).clamp(min=1e-300).log())
    return logits
