"""Whole batches, fetched by one indexing operation and dealt out among the processes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data.samples import Samples
from mdc_lightning.data.workers import Workers
from mdc_lightning.inputs.ahead import batches_of
from mdc_lightning.inputs.cache import Photos
from mdc_lightning.inputs.packs import Scattered
from mdc_lightning.labels import MISSING

FILLER = -1
_COPIED_ROWS = 256

Inputs = dict[str, Tensor]


class Batch(NamedTuple):
    """Some rows.

    Attributes:
        inputs: By name: ``image``, ``(rows, size, size, 3)`` uint8; and ``features``, ``(rows, width)`` floats.
        target: ``(rows, dimensions)`` class indices, with -1 for a missing label.
        row: ``(rows,)``: each one's position in the table, or ``FILLER``.
    """

    inputs: Inputs
    target: Tensor
    row: Tensor


@dataclass
class Batches:
    """One process's batches of some rows, in order. Every process gets the same number of them.

    The batches are the same whatever the number of processes, so the results are too. A process that is one
    short gets a row marked ``FILLER``.

    Attributes:
        inputs: By name, of all the table's rows: a tensor, or anything that a NumPy array can index.
        target: Of all the table's rows, on the device of ``inputs``.
        rows: The positions of the rows to give.
        size: The most rows in a batch.
        rank: Of this process.
        world: The number of processes.
        val_keys: Of all the table's rows; see :attr:`PreparedTable.val_keys`.
        workers: They load any input that is a user's own samples.
    """

    inputs: Mapping[str, Any]
    target: Tensor
    rows: np.ndarray
    size: int
    rank: int = 0
    world: int = 1
    val_keys: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    workers: Workers = field(default_factory=Workers, init=False)

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / (self.size * self.world))

    def __iter__(self) -> Iterator[Batch]:
        rows = torch.from_numpy(self.rows).to(self.target.device)
        starts = [(step * self.world + self.rank) * self.size for step in range(len(self))]
        dealt = [rows[start : start + self.size] if start < len(rows) else rows[:1] for start in starts]
        for start, batch in zip(starts, self._fetch(dealt, seed=0), strict=True):
            if start < len(rows):
                yield batch
            else:
                yield Batch(batch.inputs, torch.full_like(batch.target, MISSING), torch.full_like(batch.row, FILLER))

    def _fetch(self, dealt: Sequence[Tensor], seed: int) -> Iterator[Batch]:
        streams = {name: self._stream(values, dealt, seed) for name, values in self.inputs.items()}
        for rows in dealt:
            yield Batch({name: next(stream) for name, stream in streams.items()}, self.target[rows], rows)

    def _stream(self, values: Any, dealt: Sequence[Tensor], seed: int) -> Iterator[Tensor]:
        if isinstance(values, Samples):
            return self.workers.stream(values, [rows.numpy() for rows in dealt], seed)
        if isinstance(values, Tensor):
            return (values[rows] for rows in dealt)
        return map(torch.from_numpy, batches_of(values, (rows.numpy() for rows in dealt)))


@dataclass
class ShuffledBatches(Batches):
    """Training batches of nearly equal size, so that none is a lone row, which BatchNorm cannot take.

    The order depends only on the seed and the epoch, so a resumed fit sees what an unbroken one would.
    """

    seed_and_epoch: Callable[[], tuple[int, int]] = lambda: (0, 0)

    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(self.seed_and_epoch())
        count = len(self) * self.world
        order = np.resize(rng.permutation(self.rows), max(len(self.rows), 2 * count))
        dealt = torch.from_numpy(order).to(self.target.device).tensor_split(count)[self.rank :: self.world]
        yield from self._fetch(dealt, seed=int(rng.integers(2**62)) + self.rank)


def on_device(inputs: Inputs, device: torch.device, dtype: Any = None) -> Inputs:
    """Move a batch's inputs, and give those that are floats a ``dtype``."""
    return {name: values.to(device, dtype if values.is_floating_point() else None) for name, values in inputs.items()}


def copy_to_gpu(inputs: Mapping[str, Any], device: torch.device) -> Inputs:
    """All the rows' inputs on a GPU, if they are in memory and take under a quarter of what is free; or else none."""
    inputs = {name: values.pixels if isinstance(values, Photos) else values for name, values in inputs.items()}
    in_memory = all(isinstance(values, np.ndarray | Scattered) for values in inputs.values())
    if not in_memory or sum(values.nbytes for values in inputs.values()) >= torch.cuda.mem_get_info(device)[0] / 4:
        return {}
    return {name: _copied(values, device) for name, values in inputs.items()}


def _copied(values: np.ndarray | Scattered, device: torch.device) -> Tensor:
    if isinstance(values, np.ndarray):
        return torch.tensor(values, device=device)
    copy = torch.empty(values.shape, dtype=torch.uint8, device=device)
    for start in range(0, len(copy), _COPIED_ROWS):
        copy[start : start + _COPIED_ROWS] = torch.from_numpy(values[start : start + _COPIED_ROWS])
    return copy
