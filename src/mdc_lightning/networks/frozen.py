"""Heads on each source of a row, and the fusion of their evidence."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from mdc_lightning.decisions.familiarity import Aspects
from mdc_lightning.decisions.fusion import Evidence, Fusion
from mdc_lightning.networks.classifier import Classifier, Examination
from mdc_lightning.networks.encoder import Encoder, has_native_bfloat16
from mdc_lightning.networks.sources import Source
from mdc_lightning.networks.views import SYMMETRIES


class Member(Classifier):
    """A trained network that looks at each photo twice: as it is, and under all the symmetries that it trained with."""

    def __init__(
        self, backbone: str, shapes: Mapping[str, tuple[int, ...]], num_classes: Sequence[int], augment: Sequence[str]
    ) -> None:
        self.symmetries = [name for name in augment if name in SYMMETRIES]
        super().__init__(backbone, shapes, num_classes)

    def look(self, values: Tensor) -> Tensor:
        if not self.symmetries:
            return super().look(values)
        moved = values
        for name in self.symmetries:
            moved = SYMMETRIES[name](moved)
        return (super().look(values) + super().look(moved)) / 2


class FrozenClassifier(nn.Module):
    """The network of :class:`~mdc_lightning.modules.FrozenHeads`.

    Args:
        encoder: Describes the photos, if there are any.
        sources: The parts of a row.
        log_priors: Per dimension.
        exact: Compute in float32 even where the device has bfloat16.
    """

    def __init__(
        self, encoder: Encoder | None, sources: Sequence[Source], log_priors: Sequence[Tensor], exact: bool
    ) -> None:
        super().__init__()
        self.encoder, self._sources, self.exact = encoder, nn.ModuleList(sources), exact
        self.fusion = Fusion(len(sources), log_priors)

    @property
    def sources(self) -> list[Source]:
        return [own for own in self._sources if isinstance(own, Source)]

    def _in_bfloat16(self, values: Tensor) -> bool:
        return values.dtype == torch.uint8 and not self.exact and has_native_bfloat16(values.device)

    def encode(self, photos: Tensor) -> Tensor:
        """The encoder's features, at this network's precision."""
        assert self.encoder is not None
        return self.encoder(photos, self._in_bfloat16(photos))

    def ask(self, member: nn.Module, values: Tensor) -> Tensor:
        """A member's ``(rows, classes)`` logits, at this network's precision."""
        with torch.autocast(values.device.type, torch.bfloat16) if self._in_bfloat16(values) else nullcontext():
            return torch.cat(member(values).logits, dim=1).float()

    def describe(self, inputs: Mapping[str, Tensor], known: Mapping[str, Tensor] | None = None) -> list[Tensor]:
        """Each source's features. ``known`` has those that need not be worked out again, by entry."""
        known = known or {}
        return [known[own.entry] if own.entry in known else own.describe(inputs, self.encode) for own in self.sources]

    def evidence(self, inputs: Mapping[str, Tensor], described: Sequence[Tensor]) -> Evidence:
        """What each source says of a batch."""
        each = [own.judge(rows, inputs, self.ask) for own, rows in zip(self.sources, described, strict=True)]
        return Evidence(*(torch.cat(parts, dim=1) for parts in zip(*each, strict=True)))

    def embed(self, inputs: Mapping[str, Tensor], described: Sequence[Tensor]) -> Tensor:
        """``(rows, width)``: the sources' embeddings side by side."""
        pairs = zip(self.sources, described, strict=True)
        return torch.cat([own.embed(rows) * own.is_present(inputs)[:, None] for own, rows in pairs], dim=1)

    def examine(self, inputs: Mapping[str, Tensor]) -> Examination:
        """All that the heads make of a batch. The dimensions share one embedding."""
        described = self.describe(inputs)
        evidence, aspects = self.evidence(inputs, described), Aspects()
        for source, rows in zip(self.sources, described, strict=True):
            aspects |= source.aspects(rows, inputs)
        logits = self.fusion(evidence)
        return Examination(logits, [self.embed(inputs, described)] * len(logits), aspects, evidence.lacking.any(1))

    def forward(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        return self.fusion(self.evidence(inputs, self.describe(inputs)))
