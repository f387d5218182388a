"""What a :class:`~mdc_lightning.modules.FrozenHeads` keeps of its table, beside its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.decisions.fusion import Evidence
from mdc_lightning.errors import check, note
from mdc_lightning.labels import LabelSpace
from mdc_lightning.modules.heads import REMEMBERED, Examples
from mdc_lightning.networks.sources import Source
from mdc_lightning.tables.sides import VAL


@dataclass(frozen=True)
class Memory:
    """Some training rows, from which a fine-tuned model learns again. Their features are in the sources.

    Attributes:
        target: ``(rows, dimensions)``.
        present: ``(rows, sources)``.
        digests: ``(rows,)``.
        was_val: ``(rows,)``: which were validation rows.
        is_whole: Whether these are all the rows that the model and its ancestors learned from.
    """

    target: Tensor
    present: Tensor
    digests: Tensor
    was_val: Tensor
    is_whole: bool

    @classmethod
    def of(cls, examples: Examples, sources: Sequence[Source], table: PreparedTable, parent: Self | None) -> Self:
        """The first of some examples, as many as every source can give back."""
        count = min(own.capacity(len(examples.target)) for own in sources)
        position = examples.position[:count]
        return cls(
            target=examples.target[:count].short(),
            present=torch.stack([examples.present[own.entry][:count] for own in sources], dim=1),
            digests=examples.digests[:count].clone(),
            was_val=(position != REMEMBERED) & torch.from_numpy(table.split[position.numpy()] == VAL),
            is_whole=count == len(examples.target) and (parent is None or parent.is_whole),
        )

    def _is_among(self, table: PreparedTable) -> Tensor:
        """Which rows a table has again. Where inputs are coarse, each of its rows stands for only one of ours."""
        digests, theirs = pd.Series(self.digests.numpy()), table.digests.astype(np.int64)
        repeats = pd.Series(theirs).value_counts().reindex(digests, fill_value=0).to_numpy()
        is_same_item = digests.isin(theirs[table.provenance.own.rows.distinctive]).to_numpy()
        return torch.from_numpy(is_same_item | (digests.groupby(digests).cumcount().to_numpy() < repeats))

    def beside(self, new: Examples, table: PreparedTable, sources: Sequence[Source], labels: LabelSpace) -> Examples:
        """The rows that a new table lacks, in its classes. ``sources`` and ``labels`` are the remembering model's."""
        # A copy of a row that the parent validated on may be among the new validation rows, so those stay behind.
        lacking = ~self._is_among(table) & ~self.was_val
        if lacking.any() and not self.is_whole:
            note(f"The parent model remembers only {len(lacking):,} of its rows. To lose none, add them to the table.")
        features = {entry: own.new_zeros(len(lacking), own.shape[1]) for entry, own in new.features.items()}
        present = {entry: torch.zeros_like(lacking) for entry in features}
        for source, has in zip(sources, self.present.T, strict=True):
            features[source.entry][has], present[source.entry] = source.remembered()[: int(has.sum())].cpu(), has
        return Examples(
            features={entry: own[lacking] for entry, own in features.items()},
            present={entry: own[lacking] for entry, own in present.items()},
            target=_renumbered(self.target.long()[lacking], labels, table.schema.labels),
            digests=self.digests[lacking],
            position=torch.full((int(lacking.sum()),), REMEMBERED),
        )


@dataclass(frozen=True)
class ValidationRecord:
    """The final heads know the validation rows, so those are scored by the evidence of the heads that did not.

    Attributes:
        keys: Of all the validation rows; see :attr:`PreparedTable.val_keys`. The learned ones come first.
        values: The learned rows' held-out :attr:`Evidence.values`.
        present: And their :attr:`Evidence.present`.
    """

    keys: Tensor
    values: Tensor
    present: Tensor

    @classmethod
    def of(cls, table: PreparedTable, rows: np.ndarray, evidence: Evidence) -> Self:
        """From the held-out evidence of some of a table's rows."""
        is_val = table.split[rows] == VAL
        order = np.concatenate([rows[is_val], np.setdiff1d(table.rows("val"), rows)])
        return cls(torch.from_numpy(table.val_keys[order]), evidence.values[is_val], evidence.present[is_val])

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.values, self.present, ~self.present)

    def find(self, val_keys: np.ndarray) -> Tensor:
        """For each of some rows, its position in the record's evidence, or -1 if the heads can judge it themselves."""
        found = pd.Index(self.keys.numpy()).get_indexer(val_keys)
        check(
            not ((val_keys != 0) & (found < 0)).any(),
            "The model has learned from its validation rows, and their inputs have changed since, so they cannot be "
            "scored. Their held-out score is in the run's metrics.json.",
        )
        return torch.from_numpy(np.where(found < len(self.values), found, -1))


def _renumbered(target: Tensor, old: LabelSpace, new: LabelSpace) -> Tensor:
    renumbered = torch.full((len(target), len(new.names)), -1)
    for j, (name, classes) in enumerate(zip(new.names, new.classes, strict=True)):
        if name in old.names:
            numbers = pd.Index(classes).get_indexer(old.classes[old.position(name)])
            renumbered[:, j] = torch.tensor([*numbers, -1])[target[:, old.position(name)]]
    return renumbered
