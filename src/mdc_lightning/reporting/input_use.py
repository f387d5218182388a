"""Which columns a model was not given, and how much it relies on those that it was."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from mdc_lightning.data.batches import Batches
from mdc_lightning.data.prepared import EVALUATION_BATCH, PreparedTable
from mdc_lightning.inputs.album import Album
from mdc_lightning.inputs.base import FEATURES, GAPS, Feature, Input
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.inputs.roles import Roles
from mdc_lightning.metrics import JudgedCells, Predictions
from mdc_lightning.modules import MDCModule
from mdc_lightning.reporting.shares import Share
from mdc_lightning.reporting.usability import FEWEST_CELLS

# Each input costs a pass over some test rows. These limits keep all the passes to about one over the training rows.
MOST_SHUFFLED = 24
_FEWEST_ROWS, _MOST_ROWS = 200, 1000
_NEGLIGIBLE = 0.01
_NOT_USED = "not used"


@dataclass(frozen=True)
class Reliance:
    """What happens when some test rows swap one input among themselves.

    Attributes:
        name: Of the input.
        changed: The rows in which some answer changes.
        before: The cells that were right.
        after: Those that are right with the input shuffled.
    """

    name: str
    changed: Share
    before: Share
    after: Share

    @property
    def is_ignored(self) -> bool:
        return self.changed.value < _NEGLIGIBLE

    @property
    def adds_little(self) -> bool:
        """Whether the model heeds the input, and yet is about as often right with it shuffled."""
        return not self.is_ignored and self.before.value - self.after.value < _NEGLIGIBLE


def left_out(roles: Roles, table: PreparedTable) -> dict[str, list[str]]:
    """By the reason, the columns that are neither labels nor inputs of the model."""
    columns = defaultdict(list)
    for name in roles.table.cells:
        role = roles.descriptions[name]
        if role.startswith(_NOT_USED):
            reason = role.removeprefix(_NOT_USED).removeprefix(",").removeprefix(" but").strip()
            columns[reason or "not named as an input or a label"].append(name)
        elif name in roles.inputs and name not in table.schema.inputs:
            columns["nothing to learn from in the training rows"].append(name)
    return dict(columns)


def measure_reliance(model: MDCModule, table: PreparedTable, predictions: Predictions) -> list[Reliance]:
    """Shuffle each input in turn, the most relied on first. Empty for a single input, too many, or too few test rows.

    Args:
        model: Of any method.
        table: The one that it was trained on.
        predictions: Its own, of all the test rows.
    """
    inputs, test = table.schema.inputs, table.rows("test")
    if not 1 < len(inputs) <= MOST_SHUFFLED or len(test) < FEWEST_CELLS:
        return []
    count = np.clip(len(table.rows("train")) // len(inputs), _FEWEST_ROWS, _MOST_ROWS)
    chosen = np.random.default_rng(0).permutation(len(test))[:count]
    batches, answers = _shuffled_copies(table, test[chosen]), predictions.answers[chosen]
    target = table.target[test[chosen]][:, model.columns]

    def right(given: torch.Tensor) -> Share:
        cells = JudgedCells.of(given, target, model.labels)
        return Share.of(cells.right[cells.labelled])

    # One copy at a time, since the logits of them all may be large.
    copies = (replace(batches, rows=rows) for rows in np.split(batches.rows, len(inputs)))
    found = [
        Reliance(name, Share.of((shuffled != answers).any(1)), right(answers), right(shuffled))
        for name, shuffled in zip(inputs, (model.predict_all(own).answers for own in copies), strict=True)
    ]
    return sorted(found, key=lambda own: (own.after.count, -own.changed.count))


def _shuffled_copies(table: PreparedTable, rows: np.ndarray) -> Batches:
    """A copy of some rows for each input, in which each row has that input of the row before it."""
    inputs, donors = table.schema.inputs, np.roll(rows, 1)
    own_rows = np.tile(rows, len(inputs))
    entries: dict[str, Any] = {
        entry: table.inputs[entry][own_rows] for entry in (FEATURES, GAPS) if entry in table.inputs
    }
    side_by_side, start = list(entries), 0
    for number, own in enumerate(inputs.values()):
        copy = slice(number * len(rows), (number + 1) * len(rows))
        if isinstance(own, Feature):
            columns = slice(start, start + own.shape[0])
            start = columns.stop
            for entry in side_by_side:
                entries[entry][copy, columns] = table.inputs[entry][donors, columns]
        else:
            taken = own_rows.copy()
            taken[copy] = donors
            entries[own.entry] = _take(own, table.inputs[own.entry], taken)
    count = len(own_rows)
    return Batches(entries, table.target[own_rows], np.arange(count), EVALUATION_BATCH, val_keys=np.zeros(count, int))


def _take(own: Input, values: Any, rows: np.ndarray) -> Any:
    """Some rows of an encoded input. Photos are pointed at rather than copied."""
    if isinstance(values, Album):
        return replace(values, positions=values.positions[rows])
    return Album(values, rows) if isinstance(own, PhotoInput) else values[rows]
