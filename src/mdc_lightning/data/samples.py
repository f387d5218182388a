"""A user's own samples, ``(input, target)``, as the inputs and targets of a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.inputs import photo, tensor
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.images import channels_last, load_image
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.labels import MISSING

Collate = Callable[[list[Any]], Any]

_MIXED = "The model takes either photos or floats, and these samples give the other. Prepare every set in the same way."


def inputs_for(example: Any, image_size: int | None) -> dict[str, Input]:
    """The inputs of a model, from one sample's."""
    if isinstance(example, Image.Image) or torch.as_tensor(example).dtype == torch.uint8:
        sides = example.size if isinstance(example, Image.Image) else channels_last(np.asarray(example)).shape[:2]
        return {photo.NAME: photo.PhotoInput(photo.NAME, image_size or max(sides))}
    shape = list(torch.as_tensor(example).shape) or [1]
    if len(shape) > 1:
        return {tensor.NAME: tensor.TensorInput(tensor.NAME, shape)}
    return {name: NumberInput(name) for name in (f"x{k}" for k in range(1, shape[0] + 1))}


@dataclass(frozen=True)
class Reader:
    """Brings samples into the form of one model.

    Attributes:
        entry: The name of their input in a batch.
        shape: Of one input there.
        classes: By dimension, the names that the samples' class indices stand for.
    """

    entry: str
    shape: tuple[int, ...]
    classes: Mapping[str, Sequence[str]]

    def collate(self, samples: list[Any]) -> Any:
        """As torch's default, after bringing photos to their size."""
        if self.entry == photo.NAME:
            samples = [(self._photo(first), *rest) for first, *rest in samples]
        return default_collate(samples)

    def _photo(self, image: Any) -> Tensor:
        if isinstance(image, Tensor) and image.shape == (3, *self.shape[:2]):
            return image.permute(1, 2, 0)
        if not isinstance(image, Image.Image):
            image = channels_last(np.asarray(image))
            check(image.dtype == np.uint8, _MIXED)
        return torch.tensor(load_image(image, self.shape[0]))

    def inputs(self, collated: Any) -> Tensor:
        """``(rows, *shape)``."""
        values = collated[0]
        check((values.dtype == torch.uint8) == (self.entry == photo.NAME), _MIXED)
        if self.entry != photo.NAME:
            values = values.float() if values.ndim > 1 else values.float()[:, None]
        elif values.shape[1:] == (3, *self.shape[:2]):
            values = values.permute(0, 2, 3, 1).contiguous()
        elif values.shape[1:] != self.shape:
            values = torch.stack([self._photo(own) for own in values])
        if values.shape[1:] != self.shape:
            raise InputError(f"A sample's input has the shape {tuple(values.shape[1:])}; the model's is {self.shape}.")
        return values

    def target(self, collated: Any) -> Tensor:
        """``(rows, dimensions)``, from class indices or names, in a tensor, a sequence, or a mapping by dimension."""
        given = collated[1] if len(collated) == 2 else collated[1:]
        if isinstance(given, Mapping):
            check(set(self.classes) <= set(given), f"A target must have {listed(self.classes)}, not {listed(given)}.")
            given = [given[name] for name in self.classes]
        elif isinstance(given, Tensor):
            given = given.reshape(len(given), -1).unbind(1)
        elif given and isinstance(given[0], str):
            given = [given]
        check(
            len(given) == len(self.classes),
            f"A sample's target has {len(given)} labels, but classes names the dimensions {listed(self.classes)}.",
        )
        return torch.stack(list(map(_indices, given, self.classes, self.classes.values())), dim=1)


def _indices(labels: Any, dimension: str, classes: Sequence[str]) -> Tensor:
    if not isinstance(labels, Tensor):
        numbers = {"": MISSING} | {name: k for k, name in enumerate(classes)}
        if strangers := [label for label in labels if label not in numbers]:
            raise InputError(f"A sample has the {dimension} {strangers[0]!r}, which classes does not name.")
        return torch.tensor([numbers[label] for label in labels])
    indices = labels.long()
    if len(wrong := labels[(indices != labels) | (indices < MISSING) | (indices >= len(classes))]):
        raise InputError(
            f"A sample has the {dimension} {wrong[0].item()}. Give a class's index, from 0 to {len(classes) - 1}, "
            "or -1 for no label."
        )
    return indices


@dataclass(frozen=True)
class Part:
    """One side of a split.

    Attributes:
        samples: Anything with a length that gives a sample for each position.
        collate: The user's own way of joining samples, if there is one.
    """

    samples: Any
    collate: Collate | None = None


@dataclass(frozen=True)
class Samples:
    """Some parts, one after another. Indexing by an array of rows gives their inputs.

    Attributes:
        workers: How many processes are to load them.
    """

    parts: Sequence[Part]
    reader: Reader
    workers: int = 0

    def collated(self, rows: np.ndarray) -> Iterator[Any]:
        """A collated batch for each run of rows that lie in one part."""
        ends = np.cumsum([len(part.samples) for part in self.parts])
        owners = np.searchsorted(ends, rows, side="right")
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(owners)) + 1):
            part, end = self.parts[owners[run[0]]], ends[owners[run[0]]]
            positions = (rows[run] - end + len(part.samples)).tolist()
            yield (part.collate or self.reader.collate)([part.samples[position] for position in positions])

    def __getitem__(self, rows: Any) -> np.ndarray:
        runs = [self.reader.inputs(own).numpy() for own in self.collated(np.asarray(rows))]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)
