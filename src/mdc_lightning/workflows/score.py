"""``mdc score``: any tool's predictions against the truth, by the same metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data.truth import Truth
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.identifiers import looks_unique
from mdc_lightning.inputs.paths import holds_images
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.multi_valued import NO_AND_YES, YES, MultiValued
from mdc_lightning.recipes.resolving import user_overrides
from mdc_lightning.recipes.settings import Settings
from mdc_lightning.recipes.sources import is_yaml, open_data
from mdc_lightning.reporting.findings import intervals
from mdc_lightning.tables.frames import TableSource, as_path, frame_cells
from mdc_lightning.tables.guesses import CONFIDENCE, GUESS
from mdc_lightning.tables.limits import check_labels
from mdc_lightning.tables.numbers import decimal_mark, parse_numbers
from mdc_lightning.tables.reading import read_table
from mdc_lightning.tables.spellings import compose, likeness, natural_order, respell
from mdc_lightning.tables.table import Table
from mdc_lightning.training.folders import CONFIG, MODEL


class _Dimension(NamedTuple):
    """One dimension of the scored rows: its labels as text, and the predictions as positions among its classes."""

    true: pd.Series
    classes: list[str]
    answers: np.ndarray
    logits: torch.Tensor | None


def score(
    predictions: TableSource,
    truth: TableSource,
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
    if isinstance(predictions, pd.DataFrame):
        predicted = Table(frame_cells(predictions), "The DataFrame of predictions")
    else:
        predicted = Table(read_table(predictions), predictions)
    known = _open_truth(Path(as_path(truth)).expanduser(), user_overrides(settings, labels), _names_photos(predicted))
    predicted = replace(predicted, markers=known.table.markers)
    split, rows = known.rows(split)
    predicted = replace(predicted, cells=predicted.cells.iloc[known.match(predicted, rows)])
    names = known.dimensions or _shared_dimensions(known, predicted, rows)
    hint = "For a run's test rows, give its folder as the truth" if split == "all" else "For all, give --split all"
    note(f"Scoring {listed(names)} on {len(rows):,} of the {len(known.table):,} rows of {known.table.source}. {hint}.")

    columns, groups = list[_Dimension](), list[MultiValued]()
    for name in names:
        if several := known.multi_valued(name):
            several, own = _value_dimensions(known, predicted, replace(several, name=name), rows)
            columns, groups = columns + own, [*groups, several]
        else:
            columns.append(_class_dimension(known, predicted, name, rows))
    true = pd.DataFrame({own.true.name: own.true for own in columns})
    space = LabelSpace(
        list(true), [own.classes for own in columns], [[0] * len(own.classes) for own in columns], groups
    )
    target = torch.from_numpy(space.encode(true))
    check(
        (target >= 0).any(),
        f"None of these rows has both a person's label in {known.table.source} and a model's answer in {predictions}. "
        "To score a model, classify without --fill.",
    )
    logits = [own.logits for own in columns if own.logits is not None]
    answers = torch.from_numpy(np.column_stack([own.answers for own in columns]))
    scored = Predictions(answers, logits if len(logits) == len(columns) else [])
    return {split: summarise(scored, target, space) | {"intervals": intervals(scored, target, space)}}


def _class_dimension(truth: Truth, predicted: Table, name: str, rows: np.ndarray) -> _Dimension:
    cells, exact = truth.cells([name])[name], truth.exact_labels
    spelled = [label for label in cells.unique() if label]
    said, copied = _answers(predicted, name)
    check_labels(said, predicted.source)
    said = respell(said, spelled, exact, predicted.source)
    _check_spelling(set(spelled), set(said.unique()) - {""}, name, predicted, exact)
    true = cells.iloc[rows].mask(copied, "")
    # Probability columns say which classes the tool knows; a true class beyond them is one that it never saw.
    offered = _probability_columns(predicted, name, spelled, exact)
    classes = sorted({*(offered or set(true) - {""}), *said}, key=natural_order)
    return _Dimension(true, classes, pd.Index(classes).get_indexer(said), _logits(predicted, name, classes, offered))


def _value_dimensions(
    truth: Truth, predicted: Table, several: MultiValued, rows: np.ndarray
) -> tuple[MultiValued, list[_Dimension]]:
    """A yes/no dimension for each value that the truth or the predictions have in a column with several."""
    exact, (said, copied) = truth.exact_labels, _answers(predicted, several.name)
    written = truth.table.label_column(several.name).iloc[rows].mask(copied, "")
    several = several.extended(written, exact, truth.table.source).extended(said, exact, predicted.source)
    true, answers = several.expand(written, exact, truth.table.source), several.expand(said, exact, predicted.source)
    offered = _probability_columns(predicted, several.name, list(several.values), exact)
    logits = _logits(predicted, several.name, [*dict.fromkeys([*several.values, *offered])], offered)
    dimensions = []
    for k, name in enumerate(several.dimensions):
        said_yes = (answers[name] == NO_AND_YES[YES]).to_numpy(int)
        dimensions.append(
            _Dimension(true[name], NO_AND_YES, said_yes, None if logits is None else _no_and_yes(logits[:, k]))
        )
    return several, dimensions


def _no_and_yes(log_yes: torch.Tensor) -> torch.Tensor:
    """``(rows, 2)`` logits, from the logarithm of one value's probability."""
    return torch.stack([(1 - log_yes.exp()).clamp(min=1e-300).log(), log_yes], dim=1)


def _names_photos(predicted: Table) -> bool:
    """Whether the predictions name their rows by photos. If not, the truth's photos do not matter."""
    if predicted.find(photo.NAME):
        return True
    return not predicted.find("row") and sum(holds_images(column) for _, column in predicted.cells.items()) == 1


def _open_truth(path: Path, overrides: Settings, has_photos: bool) -> Truth:
    """A run's model says which rows it held out, which its config does not once the table has been edited."""
    source = path / CONFIG if (path / CONFIG).is_file() else path
    is_run = source.name == CONFIG and source.with_name(MODEL).is_file()
    model = read_spec(source.with_name(MODEL)) if is_run else None
    return Truth(open_data(source, overrides, has_photos), model, drawn=is_yaml(path))


def _shared_dimensions(truth: Truth, predicted: Table, rows: np.ndarray) -> list[str]:
    """The columns that both tables have, and that are not merely carried along."""
    source, cells = predicted.source, truth.table.cells
    shared = {name: column for name in truth.free_columns if (column := predicted.find(name))}
    answered = [name for name, column in shared.items() if column + CONFIDENCE in predicted.cells]

    def is_carried(name: str) -> bool:
        return looks_unique(cells[name]) or predicted.cells[shared[name]].tolist() == cells[name].iloc[rows].tolist()

    carried = [name for name in shared if name not in answered and is_carried(name)]
    check(
        answered or not carried,
        f"{source}: {listed(carried)} may be copied from the truth. Name the predicted columns with --labels.",
    )
    names = [name for name in shared if name not in carried]
    check(names, f"{source} has none of the label columns of {truth.table.source}: {listed(truth.free_columns)}.")
    if truth.data.photo_pattern(truth.table) and (absent := [n for n in truth.free_columns if n not in names]):
        note(f"{source} does not predict {listed(absent)}, which the figures leave out.")
    return names


def _answers(predicted: Table, name: str) -> tuple[pd.Series, np.ndarray]:
    """A dimension's answers, and which of its cells are no answers but labels that ``--fill`` carried along."""
    column, cells = predicted.need(name), predicted.cells
    said = predicted.label_column(column)
    if column + GUESS in cells:
        copied = (cells[column + GUESS] == "") & (said != "")
        said = cells[column + GUESS].rename(column)
    else:
        copied = (said != "") & (cells.get(column + CONFIDENCE, said) == "")
    if copied.any():
        note(f"{predicted.source}: {copied.sum():,} cells of {name!r} came with the table, and are not scored.")
    return said.mask(copied, "" if copied.all() else said[~copied].iloc[0]), copied.to_numpy()


def _check_spelling(known: set[str], said: set[str], name: str, predicted: Table, exact: bool) -> None:
    """Refuse answers that are all strange to the truth, or that nearly spell a class which none of them gives."""
    alike = {} if exact else {likeness(label): label for label in known - said}
    pairs = [(label, alike[likeness(label)]) for label in sorted(said - known) if likeness(label) in alike]
    if not known & said and len(known) > 1 and len(said) > 1:
        pairs.append((min(said), min(known)))
    for theirs, ours in pairs:
        raise InputError(
            f"{predicted.source} has {theirs!r} in {name!r}, where the truth has {ours!r}. Spell the classes alike."
        )


def _probability_columns(predicted: Table, name: str, known: list[str], exact: bool) -> dict[str, str]:
    """By class, its column ``<name>=<class>``."""
    columns = [column for column in predicted.cells if column.startswith(f"{name}=")]
    written = pd.Series([compose(column.removeprefix(f"{name}=")) for column in columns], dtype="str", name=name)
    return dict(zip(respell(written, known, exact, predicted.source), columns, strict=True))


def _logits(predicted: Table, name: str, classes: list[str], columns: dict[str, str]) -> torch.Tensor | None:
    source, cells = predicted.source, predicted.cells
    if not columns:
        if any("=" in column for column in cells):
            note(f"{source} has no columns '{name}=<class>' of probabilities, so there is no AUC.")
        return None
    mark = decimal_mark([cells[column] for column in columns.values()], source)
    chances = np.zeros((len(cells), len(classes)))
    for label, column in columns.items():
        values, bad = parse_numbers(cells[column], mark)
        check(not (bad | (values < 0)).any(), f"{source}: the column {column!r} must hold probabilities.")
        chances[:, classes.index(label)] = values
    if np.isnan(chances).any():
        note(f"{source}: the empty probabilities of {name!r} count as 0.")
    return torch.from_numpy(np.nan_to_num(chances)).clamp(min=1e-300).log()
