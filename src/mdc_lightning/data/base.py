"""What every DataModule shares: label columns, the split, the spec, and batches."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule

from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data.batches import Batches, ShuffledBatches
from mdc_lightning.data.cache import digest
from mdc_lightning.data.columns import label_cells, label_columns, merge_classes, rare_classes
from mdc_lightning.data.splits import NAMES, OPEN, TEST, TRAIN, UNUSED, Splitter, link_rows, parse_split
from mdc_lightning.data.tables import blanked, find_column, need_column
from mdc_lightning.errors import check, listed, note
from mdc_lightning.labels import LabelSpace, lookalikes

Spec = dict[str, Any]

_EVALUATION_BATCH = 256


class TableDataModule(LightningDataModule):
    """Rows with inputs and label columns. Nothing is read until it is needed.

    A subclass supplies :meth:`read`, :meth:`describe_inputs`, ``inputs`` and ``digests``.

    Args:
        labels: The label columns.
        group: A column, such as a product or a patient, whose rows stay on one side of a drawn split.
        test_fraction: The share of the rows with no given split that is drawn for testing.
        val_fraction: The share of the other rows that is drawn for validation.
        test_fold: ``[index, count]``, from 0: test on this fold of a cross-validation over all rows.
        val_fold: ``[index, count]``, from 0: validate on this fold of the training rows.
        seed: Of the split.
        batch_size: Per process.
        missing: Cell values that mean "no value", beside the empty cell.
        min_class_rows: Classes with fewer rows are merged into one called ``other``.
        encoding: Of a text table; UTF-8 by default.
        init_from: A checkpoint whose classes are kept, and whose preprocessing is used, for fine-tuning.
    """

    source: object = "The data"

    @property
    def augments(self) -> bool:
        """Whether training batches differ from the stored inputs."""
        return False

    def __init__(
        self,
        labels: list[str] | None = None,
        group: str | None = None,
        test_fraction: float = 0.2,
        val_fraction: float = 0.1,
        test_fold: tuple[int, int] | None = None,
        val_fold: tuple[int, int] | None = None,
        seed: int = 0,
        batch_size: int = 128,
        missing: list[str] | str | None = None,
        min_class_rows: int = 1,
        encoding: str | None = None,
        init_from: str | None = None,
    ) -> None:
        super().__init__()
        for name, share in (("test_fraction", test_fraction), ("val_fraction", val_fraction)):
            check(0 <= share < 1, f"{name} is {share}; it must be at least 0 and under 1.")
        for name, fold in (("test_fold", test_fold), ("val_fold", val_fold)):
            check(
                not fold or (0 <= fold[0] < fold[1] > 1),
                f"{name} is {fold}; give [index, count], as in [0, 5].",
            )
        check(batch_size >= 2, f"batch_size is {batch_size}; it must be at least 2.")
        check(0 <= seed < 2**32, f"seed is {seed}; it must be from 0 to {2**32 - 1}.")
        self.label_names, self.group, self.seed, self.batch_size = labels, group, seed, batch_size
        self.test_fold, self.test_share = test_fold, test_fold or float(test_fraction)
        self.val_share = val_fold or float(val_fraction)
        self.missing = [missing] if isinstance(missing, str) else missing or []
        self.min_class_rows, self.encoding, self.init_from = min_class_rows, encoding, init_from
        self.adopted: Spec | None = None

    def read(self) -> pd.DataFrame:
        """The table as text, indexed by the row numbers that messages should give."""
        raise NotImplementedError

    def describe_inputs(self) -> dict[str, Any]:
        """The ``kind`` and ``shape`` of an input and all else that preprocessing needs, as built-in types."""
        raise NotImplementedError

    @cached_property
    def inputs(self) -> Any:
        """All rows' inputs: anything that gives a NumPy batch when indexed by an array of rows."""
        raise NotImplementedError

    @cached_property
    def digests(self) -> np.ndarray:
        """``(rows,)`` uint64 fingerprints of the inputs."""
        raise NotImplementedError

    def default_labels(self, others: list[str]) -> list[str]:
        """The label columns where the user names none; ``others`` have no other job."""
        raise NotImplementedError

    def known_classes(self) -> dict[str, list[str]]:
        """By dimension, the classes that the model has even if no training row does."""
        labels = self.earlier["labels"] if self.earlier else {"names": [], "classes": []}
        return dict(zip(labels["names"], labels["classes"], strict=True))

    def links(self) -> list[np.ndarray]:
        """Codes whose rows stay on one side of a drawn split."""
        if self.group is None:
            return []
        column = self.table[need_column(self.table.columns, self.group, self.source)]
        return [pd.factorize(column.mask(column == ""))[0]]

    def given_split(self) -> np.ndarray:
        """``(rows,)``: the split that the table itself gives."""
        column = find_column(self.table.columns, "split")
        if column is None or self.test_fold:
            return np.full(len(self.table), OPEN)
        return parse_split(self.table[column], self.source)

    def adopt(self, spec: Spec) -> None:
        """Let a model's classes and preprocessing win over those that this table would give."""
        if spec != (self.adopted or vars(self).get("spec")):
            for name in list(vars(self)):
                if isinstance(getattr(type(self), name, None), cached_property):
                    delattr(self, name)
            self.adopted = spec

    @cached_property
    def table(self) -> pd.DataFrame:
        return blanked(self.read(), self.markers)

    @property
    def markers(self) -> list[str]:
        """The cell values that mean "no value": the user's, and an earlier model's."""
        return sorted({*self.missing, *(self.earlier["inputs"]["missing"] if self.earlier else [])})

    @cached_property
    def earlier(self) -> Spec | None:
        """The spec whose preprocessing applies, if it is not this table's own."""
        return self.adopted or (read_spec(self.init_from) if self.init_from else None)

    @property
    def earlier_labels(self) -> list[str]:
        return self.earlier["labels"]["names"] if self.earlier else []

    @property
    def key_columns(self) -> list[str]:
        """The columns that say where a row's input is."""
        return []

    @property
    def free_columns(self) -> list[str]:
        """All but the key, split and group columns, and those that ``classify --fill`` adds."""
        taken = [find_column(self.table.columns, name) for name in ("split", self.group, *self.key_columns) if name]
        filled = [name for name in self.label_names or self.table if f"{name}_confidence" in self.table]
        taken += [f"{name}_{suffix}" for name in filled for suffix in ("confidence", "review")]
        return [name for name in self.table if name not in taken]

    @cached_property
    def written_cells(self) -> pd.DataFrame:
        """The label columns, before rare classes are merged."""
        if self.adopted:
            found = {name: find_column(self.table.columns, name) for name in self.earlier_labels}
            return label_cells(self.table, {name: column for name, column in found.items() if column})
        names = self.label_names or self.default_labels(self.free_columns)
        columns = label_columns(self.table, names, self.source)
        if guessed := [name for name in columns if f"{name}_confidence" in self.table]:
            note(f"{self.source}: a model has filled in some of {listed(guessed)}; its answers count as true labels.")
        old = {find_column(columns, name): name for name in self.earlier_labels}
        if lost := [name for name in self.earlier_labels if not find_column(columns, name)]:
            note(f"{self.source} has no labels for the earlier model's {listed(lost)}, so the new model lacks them.")
        return label_cells(self.table, {old.get(column, column): column for column in columns})

    @cached_property
    def merged(self) -> dict[str, list[str]]:
        return self.adopted["merged"] if self.adopted else rare_classes(self.written_cells, self.min_class_rows)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The label columns as text."""
        return merge_classes(self.written_cells, self.merged)

    @cached_property
    def split(self) -> np.ndarray:
        """``(rows,)`` codes from :mod:`~mdc_lightning.data.splits`."""
        codes = np.zeros((len(self.cells), max(1, self.cells.shape[1])), dtype=int)
        for j, (_, column) in enumerate(self.cells.items()):
            codes[:, j] = pd.factorize(column.mask(column == ""), sort=True)[0]
        given, groups = self.given_split(), link_rows(len(codes), self.links())
        split = Splitter(codes, groups, self.seed).split(given, self.val_share, self.test_share)
        if shared := np.isin(groups[split == TEST], groups[split == TRAIN]).sum():
            note(f"{self.source}: its own split gives {shared} test rows an input or group that training has too.")
        return split

    def rows(self, split: str) -> np.ndarray:
        """The positions of the ``train``, ``val`` or ``test`` rows."""
        return np.flatnonzero(self.split == NAMES[split])

    @property
    def usable_rows(self) -> np.ndarray:
        return np.flatnonzero(self.given_split() != UNUSED)

    @property
    def train_id(self) -> str:
        """Identifies the training rows' inputs, in any order."""
        # The prefix stops jsonargparse from reading the rare one that has only digits as a number.
        return f"rows-{digest(np.sort(self.digests[self.rows('train')])):016x}"

    @cached_property
    def spec(self) -> Spec:
        """All that a model must know about its data, as built-in types. It travels in the checkpoint."""
        if self.adopted:
            return self.adopted
        train = self.rows("train")
        mend = f"Give {self.group!r} more values, or" if self.group else "To have some,"
        check(len(train), f"{self.source} has no training rows. {mend} write 'train' in a split column.")
        labels = LabelSpace.fit(self.cells.iloc[train], self.known_classes())
        target = labels.encode(self.cells)
        for j, name in enumerate(labels.names):
            self._note_unseen(name, (target[:, j] == labels.num_classes[j]) & (self.split != UNUSED))
        inputs = self.describe_inputs()
        categories = {column["name"]: column.get("categories", []) for column in inputs.get("columns", [])}
        for name, values in (categories | dict(zip(labels.names, labels.classes, strict=True))).items():
            for group in lookalikes(values)[:3]:
                note(f"{self.source}: {listed(group)} in {name!r} count as different. Spell them alike if not.")
        val = target[self.rows("val")].T + 1
        return {
            "labels": labels.to_dict(),
            "val_counts": [
                np.bincount(y, minlength=k + 2)[1:-1].tolist() for y, k in zip(val, labels.num_classes, strict=True)
            ],
            "merged": self.merged,
            "inputs": inputs | {"missing": self.markers},
            "train_rows": len(train),
            "train_id": self.train_id,
            "held_out": {s: self.digests[self.rows(s)].astype("<u8").tobytes().hex() for s in ("val", "test")},
        }

    @cached_property
    def target(self) -> torch.Tensor:
        """``(rows, dimensions)`` for the whole table."""
        return torch.from_numpy(LabelSpace(**self.spec["labels"]).encode(self.cells))

    def _note_unseen(self, name: str, unseen: np.ndarray) -> None:
        if unseen.any() and isinstance(self.val_share, float):  # What one inner fold lacks is of no concern.
            classes = listed(self.cells[name][unseen].unique())
            note(f"{self.source}: {unseen.sum()} rows have a {name!r} never trained on, and count as wrong: {classes}.")

    def held_out(self, split: str) -> np.ndarray:
        """The rows to score a trained model on.

        These are the split's rows if the table trained the model just so, or gives its whole split itself. Failing
        that, they are the rows that the model held out, if most are here; or else all, since the table is new.
        """
        labels = LabelSpace(**self.spec["labels"])
        for name in labels.names:
            need_column(self.cells.columns, name, self.source)
        rows = self.rows(split) if not self.adopted or self.train_id == self.spec["train_id"] else self._new_rows(split)
        if self.adopted:
            scored = np.isin(np.arange(len(self.target)), rows)
            for j, name in enumerate(labels.names):
                self._note_unseen(name, scored & (self.target[:, j] == labels.num_classes[j]).numpy())
        return rows

    def _new_rows(self, split: str) -> np.ndarray:
        known, mine = np.frombuffer(bytes.fromhex(self.spec["held_out"][split]), "<u8"), self.digests
        if OPEN not in self.given_split() and NAMES[split] in self.given_split():
            rows, which = self.rows(split), f"the rows that it marks {split}, whether or not the model trained on them"
        elif len(known) and np.isin(known, mine).mean() >= 0.5:
            rows, which = np.flatnonzero(np.isin(mine, known)), f"the rows that the model held out as {split} rows"
        else:
            rows, which = self.usable_rows, "all its rows, whether or not the model trained on them"
        note(f"{self.source} is not the training table with its split, so this scores {which}: {len(rows):,}.")
        return rows

    def batches(self, rows: Sequence[int] | np.ndarray) -> Batches:
        """Some rows in order, unaugmented and all in this process."""
        return Batches(self.inputs, self.target, np.asarray(rows), max(self.batch_size, _EVALUATION_BATCH))

    def _shared(self, batches: Batches) -> Batches:
        """Give this process its share; on a GPU with room to spare, from a copy of the inputs that stays there."""
        if self.trainer is not None:
            batches.rank, batches.world = self.trainer.global_rank, self.trainer.world_size
            device = self.trainer.strategy.root_device
            if device.type == "cuda" and self._resident is not None:
                batches.inputs, batches.target = self._resident, self.target.to(device)
        return batches

    @cached_property
    def _resident(self) -> torch.Tensor | None:
        assert self.trainer is not None
        device, inputs = self.trainer.strategy.root_device, self.inputs
        fits = isinstance(inputs, np.ndarray) and inputs.nbytes < torch.cuda.mem_get_info(device)[0] / 4
        return torch.tensor(inputs, device=device) if fits else None

    def train_dataloader(self) -> Batches:
        def epoch() -> int:
            return self.trainer.current_epoch if self.trainer else 0

        return self._shared(ShuffledBatches(self.inputs, self.target, self.rows("train"), self.batch_size, epoch=epoch))

    def val_dataloader(self) -> Batches | list[Batches]:
        rows = self.held_out("val")
        return self._shared(self.batches(rows)) if len(rows) else []

    def test_dataloader(self) -> Batches:
        rows = self.held_out("test")
        check(
            len(rows),
            f"{self.source} has no test rows. Write 'test' in its split column, or remove the column.",
        )
        return self._shared(self.batches(rows))

    def predict_dataloader(self) -> Batches:
        return self._shared(self.batches(self.usable_rows))

    def keys(self, rows: np.ndarray) -> pd.Series:
        """What names these rows in a table of predictions."""
        return pd.Series(rows, name="row")
