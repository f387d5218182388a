"""A table made ready for one schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from mdc_lightning.data.batches import Batches
from mdc_lightning.data.held_out import scored_rows
from mdc_lightning.errors import check, listed, note
from mdc_lightning.inputs.copies import combine
from mdc_lightning.labels import MISSING
from mdc_lightning.schema import Provenance, Recall, Schema
from mdc_lightning.tables.sides import NAMES, UNUSED, VAL

EVALUATION_BATCH = 256


@dataclass(frozen=True, eq=False)
class PreparedTable:
    """Every row's inputs, targets and side. Nothing changes it once it is made.

    Attributes:
        source: What messages call the table.
        schema: How it was encoded.
        provenance: Of the model that it is for.
        inputs: By the name of a batch's entry, anything that gives an array when it is indexed by an array of rows.
        cells: The labels as text, for the dimensions that the table has.
        digests: ``(rows,)`` fingerprints of the inputs.
        given: ``(rows,)``: the split that the table itself gives.
        recall: Where the model has each row.
        groups: ``(rows,)``: a number that a row shares with its copies and its group, if a model is to be fitted.
        keys: What names each row in a table of answers.
        picture: Gives a row's photo for people to look at, or None.
    """

    source: object
    schema: Schema
    provenance: Provenance
    inputs: dict[str, Any]
    cells: pd.DataFrame
    digests: np.ndarray
    given: np.ndarray
    recall: Recall
    groups: np.ndarray
    keys: pd.Series
    picture: Callable[[int], np.ndarray | None]

    @cached_property
    def target(self) -> torch.Tensor:
        """``(rows, dimensions)``."""
        return torch.from_numpy(self.schema.labels.encode(self.cells))

    @property
    def learnable_target(self) -> torch.Tensor:
        """``(rows, dimensions)``, in which a class that no training row has counts as missing."""
        return self.target.masked_fill(self.target >= torch.tensor(self.schema.labels.num_classes), MISSING)

    @property
    def split(self) -> np.ndarray:
        """``(rows,)`` codes from :mod:`~mdc_lightning.tables.sides`."""
        return self.recall.side

    @cached_property
    def val_keys(self) -> np.ndarray:
        """``(rows,)``: a name for each validation row, which differs even among those with the same inputs; or 0."""
        keys, digests = np.zeros(len(self.digests), dtype=np.int64), self.digests[self.split == VAL]
        occurrence = pd.Series(digests).groupby(digests).cumcount().to_numpy(np.uint64)
        keys[self.split == VAL] = combine([digests, occurrence]).astype(np.int64)
        return keys

    def rows(self, split: str) -> np.ndarray:
        """The positions of the model's ``train``, ``val`` or ``test`` rows."""
        return np.flatnonzero(self.split == NAMES[split])

    def labelled_rows(self, split: str) -> np.ndarray:
        """As :meth:`rows`, without those that have no label at all."""
        rows = self.rows(split)
        return rows[(self.target.numpy()[rows] >= 0).any(1)]

    def training_rows(self, unlabelled_too: bool) -> np.ndarray:
        """The positions of the rows that make an epoch. Only a student has a use for those with no label."""
        return self.rows("train") if unlabelled_too else self.labelled_rows("train")

    @property
    def usable_rows(self) -> np.ndarray:
        """The positions of all the rows that could be read."""
        return np.flatnonzero(self.given != UNUSED)

    def scored_rows(self, split: str) -> np.ndarray:
        """The positions of the rows to score the model on, as its ``val`` or ``test`` rows."""
        labels = self.schema.labels
        absent = [own.name for own in labels.columns if labels.names[own.dimensions[0]] not in self.cells]
        check(not absent, f"{self.source} has no column for the model's {listed(absent)}, so it cannot be scored.")
        rows = scored_rows(split, self.given, self.recall, self.source)
        self.note_unseen_classes(rows)
        return rows

    def note_unseen_classes(self, rows: np.ndarray) -> None:
        """Say which of some rows have a class that the model lacks."""
        labels = self.schema.labels
        for name, size, column in zip(labels.names, labels.num_classes, self.target.numpy()[rows].T, strict=True):
            if len(unseen := rows[column == size]):
                classes = listed(self.cells[name].iloc[unseen].unique())
                note(f"{self.source}: {len(unseen)} rows count as wrong: no training row has the {name!r} {classes}.")

    def batches(self, rows: Sequence[int] | np.ndarray, size: int = EVALUATION_BATCH) -> Batches:
        """Some rows in order, unaugmented and all in this process."""
        return Batches(self.inputs, self.target, np.asarray(rows), size, val_keys=self.val_keys)
