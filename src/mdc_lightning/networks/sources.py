"""The parts of a row that are judged apart: each column of photos, each text, and all the other columns together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from mdc_lightning.decisions.blending import Blend
from mdc_lightning.decisions.familiarity import Aspect, Aspects, Distance, NewTerms, blankness_of, contrasts
from mdc_lightning.decisions.fusion import Evidence
from mdc_lightning.errors import check
from mdc_lightning.experts import BinnedRidge, Boosting, Expert, Forest, KernelRidge, Logistic, PaletteRidge, TermSVM
from mdc_lightning.experts.base import Fitted
from mdc_lightning.experts.kernels import BinnedKernel, Kernel
from mdc_lightning.experts.perceptron import Perceptron
from mdc_lightning.inputs.base import GAPS, Feature, Input
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.inputs.terms import TermsInput
from mdc_lightning.networks.albums import is_photo, mean_over_photos
from mdc_lightning.networks.encoder import Encoder

# From a batch's photos to an encoder's features; and from a member and its entry to its logits.
Encode = Callable[[Tensor], Tensor]
Ask = Callable[[nn.Module, Tensor], Tensor]

# These learners fit each class by itself, so they are left out past so many. Two classes count as one.
_MOST_FOR_LOGISTIC, _MOST_FOR_BOOSTING = 128, 32
_LEARNABLE_GAPS, _DONORS = 20, 16
_FILLED_AT_ONCE = 256


class Source(Fitted):
    """Experts, and perhaps trained networks, that take the same entry of a batch, with the weights of their blend.

    Args:
        entry: Its name in a batch.
        num_classes: Per dimension.

    Attributes:
        weights: ``(experts and members, classes)``.
        offset: ``(classes,)``, which makes evidence of the weighted logits.
    """

    tensors: ClassVar[tuple[str, ...]] = ("weights", "offset", "log_prior")
    weights: Tensor
    offset: Tensor
    log_prior: Tensor

    def __init__(self, entry: str, num_classes: Sequence[int]) -> None:
        super().__init__()
        self.entry, self.num_classes = entry, list(num_classes)
        self.experts: Any = nn.ModuleList()
        self.members: Any = nn.ModuleList()

    def candidates(self) -> list[Expert]:
        """The experts to fit, of which the first always stays."""
        raise NotImplementedError

    def describe(self, inputs: Mapping[str, Tensor], encode: Encode) -> Tensor:
        """``(rows, width)``: a batch as the experts take it."""
        return inputs[self.entry]

    def is_present(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """``(rows,)``: whether a row has this input at all."""
        raise NotImplementedError

    def is_lacking(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """``(rows,)``: whether a row lacks any of it."""
        return ~self.is_present(inputs)

    def capacity(self, rows: int) -> int:
        """Of so many training rows, how many of the first it can give back in :meth:`remembered`."""
        return Kernel.anchor_count(rows)

    def note_gaps(self, gaps: np.ndarray | None, parent: "Source | None") -> None:
        """Before the fit, look at the ``(rows, width)`` gaps in the training rows' columns, and at a parent's."""

    def remember(self, rows: Tensor) -> None:
        """Keep what :meth:`remembered` needs of the training rows' features."""

    def remembered(self) -> Tensor:
        """The features of the first training rows that had this input."""
        return self.experts[0].kernel.anchors

    def embed(self, rows: Tensor) -> Tensor:
        """``(rows, width)``, of about unit length."""
        return self.experts[0].kernel.standardise(rows)

    def aspect(self, rows: Tensor, present: Tensor) -> Aspect:
        """The respect in which described rows may be unfamiliar."""
        return Aspect(Distance, rows, present)

    def aspects(self, rows: Tensor, inputs: Mapping[str, Tensor]) -> Aspects:
        """All such respects, for the described ``rows`` of a batch."""
        return {self.entry: self.aspect(rows, self.is_present(inputs))}

    def weigh(self, blends: Sequence[Blend], log_priors: Sequence[Tensor]) -> None:
        """Take each dimension's blend."""
        weights = torch.tensor([own.weights for own in blends]).repeat_interleave(torch.tensor(self.num_classes), dim=0)
        offsets = [(own.prior_weight - 1) * prior for own, prior in zip(blends, log_priors, strict=True)]
        self.keep(weights=weights.T, offset=torch.cat(offsets), log_prior=torch.cat(list(log_priors)))

    def blended(self, logits: Sequence[Tensor]) -> Tensor:
        """The evidence in the ``(rows, classes)`` logits of the experts and then the members."""
        return (torch.stack(list(logits), dim=1) * self.weights).sum(1) + self.offset

    def judge(self, rows: Tensor, inputs: Mapping[str, Tensor], ask: Ask) -> Evidence:
        """As :meth:`forward`, as the evidence of a model with this one source."""
        parts = self(rows, inputs, ask), self.is_present(inputs), self.is_lacking(inputs)
        return Evidence(*(own[:, None] for own in parts))

    def forward(self, rows: Tensor, inputs: Mapping[str, Tensor], ask: Ask) -> Tensor:
        """``(rows, classes)`` evidence, for the described ``rows`` of a batch."""
        members = [ask(member, inputs[self.entry]) for member in self.members]
        return self.blended([*(expert(rows) for expert in self.experts), *members])


class PhotoSource(Source):
    """A column of photos, through a frozen encoder.

    Args:
        widths: Of the parts of the encoder's features.
        is_optional: Whether a row may have no photo.
        perceptron: Whether one is among the candidates.
    """

    def __init__(
        self, entry: str, num_classes: Sequence[int], widths: Sequence[int], is_optional: bool, perceptron: bool
    ) -> None:
        super().__init__(entry, num_classes)
        self.widths, self.is_optional, self.perceptron = widths, is_optional, perceptron

    def candidates(self) -> list[Expert]:
        sizes = self.num_classes
        return [KernelRidge(sizes, self.widths), PaletteRidge(sizes), *([Perceptron(sizes)] if self.perceptron else [])]

    def describe(self, inputs: Mapping[str, Tensor], encode: Encode) -> Tensor:
        return mean_over_photos(encode, [inputs[self.entry]]) if self.is_optional else encode(inputs[self.entry])

    def is_present(self, inputs: Mapping[str, Tensor]) -> Tensor:
        photos = inputs[self.entry]
        return is_photo(photos) if self.is_optional else photos.new_ones(photos.shape[0], dtype=torch.bool)

    def aspect(self, rows: Tensor, present: Tensor) -> Aspect:
        # The palette stays out: most of its bins are nearly empty, so a few pixels of a rare shade would lie far away.
        return Aspect(Distance, self.embed(rows)[:, : sum(self.widths[:-1])], present)

    def aspects(self, rows: Tensor, inputs: Mapping[str, Tensor]) -> Aspects:
        own = super().aspects(rows, inputs)
        return own | blankness_of(self.entry, contrasts(inputs[self.entry]), own[self.entry].present)


class TextSource(Source):
    """A column of text, by its terms."""

    tensors: ClassVar = (*Source.tensors, "texts")
    texts: Tensor

    def candidates(self) -> list[Expert]:
        return [TermSVM(self.num_classes)]

    def is_present(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs[self.entry][:, 0] > 0

    def remember(self, rows: Tensor) -> None:
        first = rows[: self.capacity(len(rows))]
        self.keep(texts=first[self.is_present({self.entry: first})])

    def remembered(self) -> Tensor:
        return self.texts

    def aspect(self, rows: Tensor, present: Tensor) -> Aspect:
        return Aspect(NewTerms, rows, present)

    def embed(self, rows: Tensor) -> Tensor:
        scores = self.experts[0](rows)
        return nn.functional.normalize(scores - scores.mean(1, keepdim=True))


class ColumnSource(Source):
    """All the numbers and categories.

    A gap where training had hardly any is filled in turn from each of the 16 nearest remembered rows, and the
    probabilities are averaged. The answer is then as unsure as the missing value makes it.

    Attributes:
        had_gaps: ``(width,)``: where the training rows had enough gaps for the experts to learn what one means.
    """

    tensors: ClassVar = (*Source.tensors, "had_gaps")
    had_gaps: Tensor

    def candidates(self) -> list[Expert]:
        sizes = self.num_classes
        fits = sum(1 if size == 2 else size for size in sizes)
        linear = [Logistic(sizes, C=0.03), Logistic(sizes, C=3)] if fits <= _MOST_FOR_LOGISTIC else []
        return [BinnedRidge(sizes), *linear, *([Boosting(sizes)] if fits <= _MOST_FOR_BOOSTING else []), Forest(sizes)]

    def capacity(self, rows: int) -> int:
        return BinnedKernel.anchor_count(rows)

    def note_gaps(self, gaps: np.ndarray | None, parent: Source | None) -> None:
        had_gaps = torch.tensor([False] if gaps is None else gaps.sum(0) >= _LEARNABLE_GAPS)
        self.keep(had_gaps=had_gaps | parent.had_gaps.cpu() if isinstance(parent, ColumnSource) else had_gaps)

    def _gaps(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs[GAPS] if GAPS in inputs else torch.zeros_like(inputs[self.entry], dtype=torch.bool)

    def is_present(self, inputs: Mapping[str, Tensor]) -> Tensor:
        gaps = self._gaps(inputs)
        return ~gaps.all(1) | self.had_gaps.to(gaps.device).all()  # Where many rows had nothing, that says something.

    def is_lacking(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self._gaps(inputs).any(1)

    def forward(self, rows: Tensor, inputs: Mapping[str, Tensor], ask: Ask) -> Tensor:
        if GAPS not in inputs:
            return super().forward(rows, {self.entry: rows}, ask)
        gaps = inputs[GAPS] & ~self.had_gaps
        if not torch.compiler.is_exporting() and len(rows) > _FILLED_AT_ONCE and gaps.any(1).sum() > _FILLED_AT_ONCE:
            chunks = zip(rows.split(_FILLED_AT_ONCE), gaps.split(_FILLED_AT_ONCE), strict=True)
            return torch.cat([self(some, {GAPS: own}, ask) for some, own in chunks])
        lacking = gaps.any(1).nonzero()[:, 0]
        filled = self._filled(rows[lacking], gaps[lacking])
        # One pass for both, so that an exported graph holds the experts once and never gives them an empty batch.
        both = torch.cat([rows, filled.flatten(0, 1)])
        evidence = super().forward(both, {self.entry: both}, ask)
        positions = torch.arange(filled.shape[1], device=rows.device)
        of_filled = rows.shape[0] + filled.shape[1] * torch.arange(lacking.shape[0], device=rows.device)
        averaged = self._mean_evidence(evidence[of_filled[:, None] + positions])
        return evidence[: rows.shape[0]].index_put((lacking,), averaged)

    def _filled(self, rows: Tensor, gaps: Tensor) -> Tensor:
        """``(rows, donors, width)``."""
        donors, known = self.remembered(), (~gaps).to(rows)
        # Squared distances over the known columns, less each row's own length, which changes no order.
        distances = known @ donors.square().T - 2 * (rows * known) @ donors.T
        nearest = distances.topk(min(_DONORS, donors.shape[0]), largest=False).indices
        return torch.where(gaps[:, None], donors[nearest], rows[:, None])

    def _mean_evidence(self, evidence: Tensor) -> Tensor:
        parts = (evidence + self.log_prior).split(self.num_classes, dim=2)
        return torch.cat([(own.softmax(2).mean(1) + 1e-9).log() for own in parts], dim=1) - self.log_prior


def create_source(own: Input, num_classes: Sequence[int], encoder: Encoder | None, perceptron: bool) -> Source:
    """An unfitted source for the entry that holds an input."""
    if isinstance(own, PhotoInput) and encoder:
        return PhotoSource(own.entry, num_classes, encoder.widths, own.may_be_absent, perceptron)
    if isinstance(own, TermsInput):
        return TextSource(own.entry, num_classes)
    check(isinstance(own, Feature), f"No head takes {own.name!r}, which is a {own.kind}. Use --recipe scratch.")
    return ColumnSource(own.entry, num_classes)
