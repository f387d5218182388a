"""A researcher's own Datasets, DataLoaders or LightningDataModule."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    WeightedRandomSampler,
    default_collate,
)

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.batches import FILLER, Batch, Batches, on_device
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.data.samples import Part, Reader, Samples, inputs_for
from mdc_lightning.data.workers import Workers
from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.inputs.copies import combine
from mdc_lightning.inputs.fingerprints import Fingerprints
from mdc_lightning.labels import LabelSpace
from mdc_lightning.provenance import Generation
from mdc_lightning.schema import Provenance, Recall, Schema
from mdc_lightning.tables.sides import NAMES, TRAIN, VAL

Own = Dataset | DataLoader | None

_CHECKED_TARGETS = 16
_TAKE_ALL = (SequentialSampler, RandomSampler, WeightedRandomSampler, DistributedSampler)
_BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


class DatasetDataModule(TableDataModule):
    """Samples of the form ``(input, target)``, in a split of your own.

    An input is a Pillow image or a uint8 tensor, which the model resizes and normalises; or a float tensor, which it
    takes as it is. A target has a class's index or name for each dimension: in a tensor, a sequence or a mapping.

    Args:
        classes: By dimension, in the order of a target, the names of its classes.
        train: A Dataset; or a DataLoader, which is then used as it is, with its sampler.
        val: A Dataset, or a DataLoader, whose samples are each scored once on any number of processes.
        test: The same.
        datamodule: Gives the three DataLoaders instead.
        batch_size: Per process, for a Dataset.
        num_workers: The processes that load a Dataset's samples.
        image_size: Photos are stretched to this square. By default it is the first one's longer side.
    """

    source = "The Dataset"

    def __init__(
        self,
        classes: dict[str, list[str]],
        train: Own = None,
        val: Own = None,
        test: Own = None,
        datamodule: LightningDataModule | None = None,
        batch_size: int = 128,
        num_workers: int = 0,
        image_size: int | None = None,
    ) -> None:
        given = _loaders_of(datamodule) if datamodule else {"train": train, "val": val, "test": test}
        self.given: dict[str, Any] = {side: own for side, own in given.items() if own is not None}
        check(self.given, "Give DatasetDataModule a train, val or test set, or a datamodule.")
        super().__init__(batch_size=getattr(self.given.get("train"), "batch_size", None) or batch_size)
        self.classes = {name: [str(label) for label in own] for name, own in classes.items()}
        for name, own in self.classes.items():
            check(own and len({*own, ""}) == len(own) + 1, f"The classes of {name!r} must have different names.")
        self.num_workers = max([num_workers, *(getattr(own, "num_workers", 0) for own in self.given.values())])
        self.image_size = image_size
        self._workers: list[Workers] = []

    @property
    def augments(self) -> bool:
        return True

    @property
    def knows_rows(self) -> bool:
        return not isinstance(self.given.get("train"), DataLoader | IterableDataset)

    def read(self, model: Schema | None) -> pd.DataFrame:
        raise InputError("A DatasetDataModule is for a Trainer, or for mdc fit. This command needs a table.")

    def describe(self) -> str:
        sizes = ", ".join(f"{len(self.rows(side)):,} {side}" for side in self.given)
        return f"{self.source} has {sizes} samples, with the dimensions {listed(self.classes)}."

    @cached_property
    def _parts(self) -> dict[str, Part]:
        """What can be indexed. A stream of training samples stays a stream; the others are few enough to keep."""
        parts = {}
        for side, own in self.given.items():
            dataset, collate = _dataset_of(own), getattr(own, "collate_fn", default_collate)
            if isinstance(dataset, IterableDataset):
                dataset = _Unindexed(sum(1 for _ in dataset)) if side == "train" else list(dataset)
            check(len(dataset), f"The {side} set has no samples.")
            parts[side] = Part(dataset, None if collate is default_collate else collate)
        return parts

    def _reader(self, schema: Schema | None) -> tuple[Reader, dict[str, Any]]:
        first = next(iter(self.given.values()))
        sample = next(iter(first)) if isinstance(first, DataLoader | IterableDataset) else first[0]
        check(isinstance(sample, tuple | list) and len(sample) > 1, "Each sample must be a pair: (input, target).")
        inputs = inputs_for(sample[0][0] if isinstance(first, DataLoader) else sample[0], self.image_size)
        main = next(iter(inputs.values()))
        if schema and list(schema.shapes) != [main.entry]:
            raise InputError(f"The model takes {listed(schema.shapes)}, but the samples give {main.entry!r}.")
        shape = schema.shapes[main.entry] if schema else (len(inputs),) if len(inputs) > 1 else main.shape
        return Reader(main.entry, shape, self.classes), inputs

    def _targets(self, side: str, reader: Reader) -> torch.Tensor:
        """Read once, since the losses need the classes' counts. A Dataset's ``targets`` spare loading its inputs."""
        part = self._parts[side]
        samples = _dataset_of(self.given[side]) if isinstance(part.samples, _Unindexed) else part.samples
        collate = part.collate or reader.collate
        if (listed_targets := _listed_targets(samples)) is not None:
            probes = np.linspace(0, len(samples) - 1, _CHECKED_TARGETS).astype(int).tolist()
            with suppress(InputError, TypeError, RuntimeError):  # They may be those before a `target_transform`.
                target = reader.target(default_collate([(0, own) for own in listed_targets]))
                if torch.equal(target[probes], reader.target(collate([samples[k] for k in probes]))):
                    return target
        workers = 0 if isinstance(samples, IterableDataset | list) else self.num_workers
        return torch.cat(
            [reader.target(own) for own in DataLoader(samples, 64, num_workers=workers, collate_fn=collate)]
        )

    def prepare(self) -> PreparedTable:
        check("train" in self.given, "A new model needs a train set.")
        return self._table(None, None)

    def prepare_for(self, schema: Schema, provenance: Provenance, fitting: bool) -> PreparedTable:
        if not fitting:
            return self._table(schema, provenance)
        own = self.prepared
        check(
            own.schema == schema and own.provenance.own.train_id == provenance.own.train_id,
            "The model was built for other training samples. Build it from this DataModule's spec.",
        )
        return own

    def _table(self, schema: Schema | None, provenance: Provenance | None) -> PreparedTable:
        with torch.random.fork_rng(devices=[]):  # Reading the samples must not change what the user's seed gives.
            reader, inputs = self._reader(schema)
            targets = {side: self._targets(side, reader).numpy() for side in self.given}
        target, sizes = np.concatenate(list(targets.values())), [len(own) for own in targets.values()]
        split = np.repeat([NAMES[side] for side in targets], sizes)
        names = {name: np.array([*own, ""])[target[:, j]] for j, (name, own) in enumerate(self.classes.items())}
        cells, places = pd.DataFrame(names, dtype="str"), np.concatenate([np.arange(size) for size in sizes])
        # A sample may differ each time that it is loaded, so it is known by its side, its place and its labels.
        digests = combine(pd.util.hash_array(own) for own in (split, places, *target.T))
        if schema is None or provenance is None:
            labels = LabelSpace.fit(cells[split == TRAIN], self.classes)
            schema = Schema(inputs, labels, labels.count(target[split == VAL]), exact_labels=True)
            provenance = Provenance((Generation.of(Fingerprints(digests, np.zeros(len(split), bool)), split),))
        self._batch_reader, rows = reader, np.arange(len(split))
        return PreparedTable(
            source=self.source,
            schema=schema,
            provenance=provenance,
            inputs={reader.entry: Samples(list(self._parts.values()), reader, self.num_workers)},
            cells=cells,
            digests=digests,
            given=split,
            recall=Recall.of(split),
            groups=rows,
            keys=pd.Series(rows, name="row"),
            picture=lambda row: None,
        )

    def train_dataloader(self) -> Any:
        own = self.given["train"]
        if isinstance(self._parts["train"].samples, _Unindexed):
            collate = self._batch_reader.collate
            loader = own if isinstance(own, DataLoader) else DataLoader(own, self.batch_size, collate_fn=collate)
            rank, world = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
            steps = len(self.rows("train")) // (self.batch_size * world)
            check(steps, "The stream of training samples is too short for one batch on each device. Lower batch_size.")
            return _Stream(loader, steps, rank, world)
        return own if isinstance(own, DataLoader) else super().train_dataloader()

    def _share(self, batches: Batches) -> Batches:
        if self.trainer:
            self._workers.append(batches.workers)
        return super()._share(batches)

    def teardown(self, stage: str) -> None:
        for workers in self._workers:
            workers.stop()

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        if isinstance(batch, Batch):
            return batch
        reader = self._batch_reader
        target = reader.target(batch)
        dtype = self.trainer.lightning_module.dtype if self.trainer else None
        inputs = on_device({reader.entry: reader.inputs(batch)}, target.device, dtype)
        return Batch(inputs, target, torch.full((len(target),), FILLER))


@dataclass(frozen=True)
class _Stream:
    """One process's share of a stream's whole batches, with a length for the schedule of learning rates."""

    loader: DataLoader[Any]
    steps: int
    rank: int
    world: int

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.loader)
        for _ in range(self.steps):
            dealt = list(islice(batches, self.world))
            check(len(dealt) == self.world, "The stream ended early. It must give every process all its samples.")
            yield dealt[self.rank]


@dataclass(frozen=True)
class _Unindexed:
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> Any:
        raise InputError("This method picks single training samples, which an IterableDataset cannot give.")


def _dataset_of(own: Any) -> Any:
    """The samples that a DataLoader draws from: all of its Dataset's, or those that its sampler picks."""
    if not isinstance(own, DataLoader):
        return own
    if isinstance(own.dataset, IterableDataset):
        return own.dataset
    sampler: Any = own.batch_sampler
    check(sampler is not None, "A DataLoader needs a batch_size or a batch_sampler.")
    if isinstance(getattr(sampler, "sampler", None), _TAKE_ALL):
        return own.dataset
    with torch.random.fork_rng(devices=[]):
        return Subset(own.dataset, sorted({int(position) for batch in sampler for position in batch}))


def _listed_targets(samples: Any) -> list[Any] | None:
    if isinstance(samples, Subset):
        whole = _listed_targets(samples.dataset)
        return whole and [whole[k] for k in samples.indices]
    targets = None if isinstance(samples, IterableDataset) else getattr(samples, "targets", None)
    return list(targets) if targets is not None and len(targets) == len(samples) else None


def _loaders_of(datamodule: LightningDataModule) -> dict[str, Any]:
    def has_own(hook: str) -> bool:
        return getattr(type(datamodule), hook) is not getattr(LightningDataModule, hook)

    hooks = list(filter(has_own, _BATCH_HOOKS))
    check(not hooks, f"Only the datamodule's loaders are used. Move its {listed(hooks)} into their Datasets.")
    has = [side for side in ("train", "val", "test") if has_own(f"{side}_dataloader")]
    datamodule.prepare_data()
    datamodule.setup("fit")
    if "test" in has:
        datamodule.setup("test")
    return {side: getattr(datamodule, f"{side}_dataloader")() for side in has}
