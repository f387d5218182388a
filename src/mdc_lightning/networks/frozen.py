"""A frozen encoder with kernel heads, and perhaps trained networks whose logits are added to theirs."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from mdc_lightning.networks.classifier import Classifier, Outputs, example_batch
from mdc_lightning.networks.encoder import Encoder, has_native_bfloat16
from mdc_lightning.networks.kernel import Kernel
from mdc_lightning.networks.views import SYMMETRIES


class Member(Classifier):
    """A trained network that looks at each photo twice: as it is, and under all the symmetries that it trained with."""

    def __init__(
        self, backbone: str, shapes: Mapping[str, tuple[int, ...]], num_classes: Sequence[int], augment: Sequence[str]
    ) -> None:
        super().__init__(backbone, shapes, num_classes)
        self.symmetries = [name for name in augment if name in SYMMETRIES]

    def features(self, inputs: Mapping[str, Tensor] | Tensor) -> Tensor:
        photos = moved = inputs if isinstance(inputs, Tensor) else inputs[self.main]
        if not self.symmetries:
            return super().features(photos)
        for name in self.symmetries:
            moved = SYMMETRIES[name](moved)
        return (super().features(photos) + super().features(moved)) / 2


class FrozenClassifier(nn.Module):
    """The network of :class:`~mdc_lightning.modules.FrozenHeads`.

    Args:
        encoder: Describes the photos.
        shapes: The photos' entry in a batch, with the shape of one.
        num_classes: Per dimension.
        anchors: How many the kernel has.
        members: Networks that were trained on the same photos.

    Attributes:
        exact: Compute in float32 even where the device has bfloat16.
    """

    def __init__(
        self,
        encoder: Encoder,
        shapes: Mapping[str, tuple[int, ...]],
        num_classes: Sequence[int],
        anchors: int,
        members: Sequence[Member] = (),
    ) -> None:
        super().__init__()
        self.shapes, (self.main,) = dict(shapes), shapes
        self.encoder, self.members, self.exact = encoder, nn.ModuleList(members), False
        self.kernel = Kernel(sum(encoder.widths), anchors)
        self.heads = nn.ModuleList(nn.Linear(anchors, classes) for classes in num_classes)

    def example(self) -> dict[str, Tensor]:
        """A batch of two arbitrary rows."""
        return example_batch(self.shapes)

    def _in_bfloat16(self, photos: Tensor) -> bool:
        return not self.exact and has_native_bfloat16(photos.device)

    def ask(self, member: nn.Module, photos: Tensor) -> list[Tensor]:
        """A member's logits, at this network's precision."""
        with torch.autocast(photos.device.type, torch.bfloat16) if self._in_bfloat16(photos) else nullcontext():
            return [own.float() for own in member(photos).logits]

    def forward(self, inputs: Mapping[str, Tensor] | Tensor, features: Tensor | None = None) -> Outputs:
        """``features`` are the encoder's, where they are known already."""
        photos = inputs if isinstance(inputs, Tensor) else inputs[self.main]
        if features is None:
            features = self.encoder(photos, self._in_bfloat16(photos))
        likeness = self.kernel(features)
        logits = [head(likeness) for head in self.heads]
        for member in self.members:
            logits = list(map(torch.add, logits, self.ask(member, photos)))
        return Outputs(logits, [self.kernel.standardise(features)] * len(logits))
