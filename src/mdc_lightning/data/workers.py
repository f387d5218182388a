"""Loading a user's samples ahead, in processes that last a whole fit."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mdc_lightning.data.samples import Samples

Job = tuple[np.ndarray, int]


@dataclass(frozen=True)
class _Seeded(Dataset[Any]):
    """A batch's random numbers follow from a seed and its first row, whichever process loads it and after what."""

    samples: Samples

    def __getitem__(self, job: Job) -> np.ndarray:
        rows, seed = job
        for_torch, for_numpy, for_python = np.random.SeedSequence([seed, rows[0]]).generate_state(3).tolist()
        with isolate_rng(include_cuda=False):
            torch.default_generator.manual_seed(for_torch)
            np.random.seed(for_numpy)
            random.seed(for_python)
            return self.samples[rows]


class Workers:
    """The processes that load one side's batches. Starting them for each epoch would cost several steps' time."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._loader: DataLoader[Any] | None = None

    def stream(self, samples: Samples, batches: Sequence[np.ndarray], seed: int) -> Iterator[Tensor]:
        """The inputs of some batches of rows. It ends any earlier stream, which must have been of the same samples."""
        self._jobs[:] = [(rows, seed) for rows in batches]
        if self._loader is None:
            self._loader = DataLoader(
                _Seeded(samples),
                batch_size=None,
                sampler=self._jobs,
                num_workers=samples.workers,
                persistent_workers=samples.workers > 0,
                pin_memory=torch.cuda.is_available(),
                generator=torch.Generator(),  # Or it would draw from the user's.
            )
        return iter(self._loader)

    def stop(self) -> None:
        """Let the processes end, once no stream is being read."""
        self._loader = None
