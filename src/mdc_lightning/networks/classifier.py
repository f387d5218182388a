"""A backbone with one head per dimension: the network of M-Head, M-Emb, a teacher and the student."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from mdc_lightning.decisions.familiarity import Aspect, Aspects, blankness_of, contrasts
from mdc_lightning.errors import InputError
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.inputs.photo import is_photo_entry
from mdc_lightning.losses.imbalance import COSINE_SCALE
from mdc_lightning.networks import own
from mdc_lightning.networks.albums import is_photo, mean_over_photos
from mdc_lightning.networks.backbones import DENSE_WIDTH, create_backbone, mlp, normalisation
from mdc_lightning.networks.small_maps import probe, shortcut_small_maps


class Outputs(NamedTuple):
    """Per dimension, ``(rows, classes)`` logits and ``(rows, width)`` embeddings."""

    logits: list[Tensor]
    embeddings: list[Tensor]


class Examination(NamedTuple):
    """All that a trained network makes of new rows.

    Attributes:
        logits: Per dimension, ``(rows, classes)``.
        embeddings: Per dimension, ``(rows, width)``.
        aspects: In which a row may be unfamiliar.
        lacking: ``(rows,)``: true for those that lack an input, if the network can tell.
    """

    logits: list[Tensor]
    embeddings: list[Tensor]
    aspects: Aspects
    lacking: Tensor | None = None


class CosineHead(nn.Linear):
    """Scaled cosines between an embedding and each class's weights, as LDAM needs."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return COSINE_SCALE * linear(normalize(input), normalize(self.weight))


class Classifier(nn.Module):
    """Shared features, an optional square projection per dimension, and a head per dimension.

    Heads are held by position, because a column's name need not be a valid attribute name.

    Args:
        backbone: See :func:`create_backbone`.
        shapes: By the name of a batch's entry, the shape of one row: ``(size, size, 3)`` in uint8, or
            ``(features,)``. The backbone takes the first, or else all the photos, whose features are averaged.
            Features beside them go through a side network.
        num_classes: Per dimension.
        project: Give each dimension its own embedding space.
        cosine: Per dimension, whether its head is a :class:`CosineHead`.
        dropout: In the backbone.
        instance: The backbone itself, where it is the user's own and is to be trained in place.
    """

    def __init__(
        self,
        backbone: str,
        shapes: Mapping[str, tuple[int, ...]],
        num_classes: Sequence[int],
        project: bool = False,
        cosine: Sequence[bool] | None = None,
        dropout: float = 0.0,
        instance: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.name, self.shapes = backbone, dict(shapes)
        self.main = next(iter(self.shapes))
        self.photo_entries = list(filter(is_photo_entry, self.shapes))
        others = [name for name in self.shapes if name not in (self.main, *self.photo_entries)]
        self.is_own, shape = backbone.startswith(own.PREFIX), backbone_shape(self.main, self.shapes[self.main])
        self.backbone = create_backbone(backbone, shape, dropout) if instance is None else instance
        self.normalise = normalisation(backbone, self.backbone, shape) if self.photo_entries else nn.Identity()
        example = example_batch({self.main: shape if self.photo_entries else self.shapes[self.main]})[self.main]
        example = self.normalise(example)
        try:
            self.backbone_width = probe(self.backbone, example.contiguous()).flatten(1).shape[1]
        except (RuntimeError, AttributeError) as error:
            mend = f"It must give one tensor for a batch: {error}" if self.is_own else "Raise image_size."
            raise InputError(
                f"Backbone {backbone!r} cannot take inputs of {list(example.shape[1:])}. {mend}"
            ) from error
        if not self.is_own:  # Other people's code may rely on its layers and its memory layout as they are.
            shortcut_small_maps(self.backbone, example)
            self.backbone.to(memory_format=torch.channels_last)
        # Backbones that stand side by side each keep the side networks that they were trained with.
        self.side_entries = [name for _ in backbone.split("+") for name in others]
        self.sides = nn.ModuleList(mlp(self.shapes[name], dropout) for name in self.side_entries)
        self.width = width = self.backbone_width + DENSE_WIDTH * len(self.sides)
        self.projections = nn.ModuleList(_projection(width) if project else nn.Identity() for _ in num_classes)
        self.heads = nn.ModuleList(
            (CosineHead if cosine and cosine[j] else nn.Linear)(width, classes) for j, classes in enumerate(num_classes)
        )

    def example(self) -> dict[str, Tensor]:
        """A batch of two arbitrary rows."""
        return example_batch(self.shapes)

    def look(self, values: Tensor) -> Tensor:
        """What the backbone makes of single photos, or of feature rows."""
        values = self.normalise(values)
        return self.backbone(values.contiguous()).flatten(1) if self.is_own else self.backbone(values)

    def features(self, inputs: Mapping[str, Tensor] | Tensor) -> Tensor:
        """``(rows, width)``: what the heads share. A network with one entry also takes the bare tensor."""
        named = {self.main: inputs} if isinstance(inputs, Tensor) else inputs
        photos = [named[name] for name in self.photo_entries]
        if len(photos) > 1 or (photos and photos[0].ndim > 4):
            shared = mean_over_photos(self.look, photos)
        else:
            shared = self.look(named[self.main])
        sides = [side(named[name]) for name, side in zip(self.side_entries, self.sides, strict=True)]
        return torch.cat([shared, *sides], dim=1) if sides else shared

    def forward(self, inputs: Mapping[str, Tensor] | Tensor) -> Outputs:
        features = self.features(inputs)
        embeddings = [projection(features) for projection in self.projections]
        return Outputs([head(e) for head, e in zip(self.heads, embeddings, strict=True)], embeddings)

    def examine(self, inputs: Mapping[str, Tensor]) -> Examination:
        """Feature rows are judged as they are, since a network learns to overlook what does not tell its classes."""
        outputs, aspects = self(inputs), {}
        if self.main != FEATURES:
            aspects["embedding"] = Aspect.of_vectors(normalize(outputs.embeddings[0]))
        if FEATURES in self.shapes:
            aspects[FEATURES] = Aspect.of_vectors(inputs[FEATURES])
        for entry in self.photo_entries:
            may_be_absent = len(self.shapes) > 1 or len(self.shapes[entry]) > 3
            present = is_photo(inputs[entry]) if may_be_absent else aspects["embedding"].present
            aspects |= blankness_of(entry, contrasts(inputs[entry]), present)
        return Examination(outputs.logits, outputs.embeddings, aspects)


def backbone_shape(entry: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """What :func:`create_backbone` must be told of an entry: a photo's axes, with the channels last."""
    if is_photo_entry(entry):
        return shape[-3:]
    return (*shape[1:], shape[0]) if len(shape) == 3 else shape


def example_batch(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """Two arbitrary rows of these shapes."""
    example = {}
    for name, shape in shapes.items():
        values = torch.randint(256, (2, *shape), generator=torch.Generator().manual_seed(0))
        example[name] = values.byte() if is_photo_entry(name) else values / 128 - 1
    return example


def _projection(width: int) -> nn.Linear:
    projection = nn.Linear(width, width, bias=False)
    nn.init.eye_(projection.weight)
    return projection
