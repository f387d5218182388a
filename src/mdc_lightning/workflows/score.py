"""``mdc score``: any tool's predictions against the truth, by the same metrics."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mdc_lightning.data import ImageDataModule, TableDataModule
from mdc_lightning.data.columns import label_cells, merge_classes, rare_classes
from mdc_lightning.data.numbers import decimal_mark, parse_numbers
from mdc_lightning.data.splits import NAMES, OPEN, TEST
from mdc_lightning.data.tables import blanked, find_column, need_column, read_table
from mdc_lightning.errors import check, listed, note
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.training.recipe import user_overrides
from mdc_lightning.training.sources import is_yaml, open_data


def score(
    predictions: str | Path,
    truth: str | Path,
    labels: Sequence[str] | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, Any]]:
    """Score a table of predictions.

    Rows are matched by ``image``, or for feature tables by ``row``. An empty prediction is wrong. AUC needs
    a column ``<name>=<class>`` of probabilities for each class.

    Args:
        predictions: A table such as ``mdc classify`` writes; as text, in UTF-8.
        truth: As the ``data`` of :func:`~mdc_lightning.run`. A YAML file also gives the split that it draws.
        labels: The dimensions; by default, the truth's columns that the predictions have too.
        split: ``train``, ``val``, ``test`` or ``all``; by default ``test``, if the truth marks any row so.
        settings: How to read the truth, by dotted name, such as ``{"data.image_column": "file"}``.

    Returns:
        The metrics, under the name of the split.
    """
    data = open_data(truth, user_overrides(settings, labels))
    predicted = blanked(read_table(predictions), data.markers)
    names = [need_column(data.table.columns, name, truth) for name in data.label_names or []] or [
        name for name in data.free_columns if find_column(predicted.columns, name) and name.lower() != "row"
    ]
    check(names, f"{predictions} has none of the label columns of {truth}: {listed(data.free_columns)}.")
    if not data.label_names:
        names = [name for name in names if f"{name}_confidence" in predicted] or names
    given = data.split if is_yaml(truth) else TableDataModule.given_split(data)
    split = split or ("test" if TEST in given else "all")
    check(
        split == "all" or (given != OPEN).any(),
        f"{truth} has no split column, so only --split all can be scored.",
    )
    rows = np.flatnonzero((given == NAMES.get(split)) | (split == "all"))
    check(len(rows), f"{truth} has no {split} rows.")
    if len(rows) < len(given):
        note(f"Scoring the {len(rows):,} {split} rows of {truth}. For all its rows, give --split all.")
    else:
        note(f"Scoring all {len(rows):,} rows of {truth}. For a run's test rows, give its config.yaml as the truth.")
    predicted = predicted.iloc[_match(predicted, data, rows, predictions)]

    true = label_cells(data.table, {name: name for name in names})
    true = merge_classes(true, rare_classes(true, data.min_class_rows)).iloc[rows]
    answers = label_cells(predicted, {name: need_column(predicted.columns, name, predictions) for name in names})
    for name in names:
        known, said = set(true[name]) - {""}, set(answers[name]) - {""}
        check(
            known & said or len(known) < 2 or len(said) < 2,
            f"No {name!r} in {predictions} is a class of {truth}: {listed(sorted(said), 3)} against "
            f"{listed(sorted(known), 3)}. Spell them alike.",
        )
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


def _logits(predicted: pd.DataFrame, space: LabelSpace, source: object) -> list[torch.Tensor]:
    logits = []
    for name, classes in zip(space.names, space.classes, strict=True):
        columns = {k: f"{name}={label}" for k, label in enumerate(classes) if f"{name}={label}" in predicted}
        if not columns:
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
        logits.append(torch.from_numpy(np.nan_to_num(chances)).clamp(min=1e-300).log())
    return logits


def _tails(name: str) -> Iterator[str]:
    """``a/b/c``, ``b/c``, ``c``."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return ("/".join(parts[start:]) for start in range(max(1, len(parts))))


def _match(predicted: pd.DataFrame, data: TableDataModule, rows: np.ndarray, source: object) -> list[int]:
    """Each scored row's position among the predictions. Paths match if one is the end of the other."""
    if isinstance(data, ImageDataModule):
        found = next(
            filter(None, (find_column(predicted.columns, name) for name in ("image", *data.key_columns))),
            None,
        )
        keys = predicted[found or need_column(predicted.columns, "image", source)].tolist()
    elif column := find_column(predicted.columns, "row"):
        keys = predicted[column].tolist()
    else:
        check(
            len(predicted) == len(data.table),
            f"{source} needs a column 'row', or as many rows as {data.source}.",
        )
        return rows.tolist()
    whole: dict[str, list[int]] = {}
    ends: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        full, *rest = _tails(key)
        whole.setdefault(full, []).append(position)
        for tail in rest:
            ends.setdefault(tail, []).append(position)
    wanted = [list(_tails(str(key))) for key in data.keys(rows)]
    claimed: dict[int, str] = {}
    positions, absent = [], []
    for full, *rest in wanted:
        candidates = whole.get(full) or ends.get(full) or next((whole[tail] for tail in rest if tail in whole), [])
        if not candidates:
            absent.append(full)
            continue
        agree = len(candidates) == 1 or len(predicted.iloc[candidates].drop_duplicates()) == 1
        check(
            agree,
            f"{source} has differing rows for {full!r}: {listed(predicted.index[candidates])}. Keep one.",
        )
        other = claimed.setdefault(candidates[0], full)
        check(
            other == full,
            f"{keys[candidates[0]]!r} in {source} could be {other!r} or {full!r}. Give longer paths.",
        )
        positions.append(candidates[0])
    check(not absent, f"{source} lacks {len(absent):,} of the {len(rows):,} rows to score: {listed(absent, 4)}.")
    return positions
