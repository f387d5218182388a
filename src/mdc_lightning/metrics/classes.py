"""The metrics as torchmetrics classes: the functions' results, whatever the batching or process count."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from mdc_lightning.metrics import core
from mdc_lightning.metrics.functional import mean_macro_auc


class _DimensionMetric(Metric):
    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    def __init__(self, num_classes: list[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = list(num_classes)

    def _answers(self, logits: Sequence[Tensor], target: Tensor) -> Tensor:
        if (widths := [z.shape[-1] for z in logits]) != self.num_classes:
            raise ValueError(f"The logits have {widths} classes, the metric {self.num_classes}")
        return core.answers_of(logits, target)


class InstanceAccuracy(_DimensionMetric):
    """See :func:`~mdc_lightning.metrics.instance_accuracy`."""

    rows: Tensor

    def __init__(self, num_classes: list[int], **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.add_state("rows", torch.zeros(2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, logits: Sequence[Tensor], target: Tensor) -> None:
        self.rows += core.row_counts(self._answers(logits, target), target)

    def compute(self) -> Tensor:
        right, rows = core.precise(self.rows)
        return right / rows


class _ClassCountMetric(_DimensionMetric):
    counts: Tensor

    def __init__(self, num_classes: list[int], per_dimension: bool = False, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.per_dimension = per_dimension
        empty = torch.zeros(3, len(num_classes), max(num_classes) + 1, dtype=torch.long)
        self.add_state("counts", empty, dist_reduce_fx="sum")

    def update(self, logits: Sequence[Tensor], target: Tensor) -> None:
        self.counts += core.class_counts(self._answers(logits, target), target, self.num_classes)


class HammingAccuracy(_ClassCountMetric):
    """See :func:`~mdc_lightning.metrics.hamming_accuracy`."""

    def compute(self) -> Tensor:
        return core.accuracy(self.counts, self.per_dimension)


class MeanMacroF1(_ClassCountMetric):
    """See :func:`~mdc_lightning.metrics.mean_macro_f1`."""

    def __init__(
        self, num_classes: list[int], per_dimension: bool = False, per_class: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, per_dimension, **kwargs)
        self.per_class = per_class

    def compute(self) -> Tensor:
        return core.over_dimensions(core.macro_f1(self.counts, self.per_class), self.per_dimension)


class MeanMacroAUC(_DimensionMetric):
    """See :func:`~mdc_lightning.metrics.mean_macro_auc`. It is exact, so it keeps every row's logits."""

    logits: list[Tensor]
    targets: list[Tensor]

    def __init__(self, num_classes: list[int], per_dimension: bool = False, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.per_dimension = per_dimension
        self.add_state("logits", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")

    def update(self, logits: Sequence[Tensor], target: Tensor) -> None:
        self._answers(logits, target)
        # Flat and float32, like the empty state that torchmetrics syncs for a process that saw no row.
        self.logits.append(torch.cat(list(logits), dim=1).detach().float().flatten())
        self.targets.append(target.float().flatten())

    def compute(self) -> Tensor:
        logits, targets = (
            dim_zero_cat(state) if len(state) else torch.empty(0) for state in (self.logits, self.targets)
        )
        return mean_macro_auc(
            logits.view(-1, sum(self.num_classes)).split(self.num_classes, dim=1),
            targets.view(-1, len(self.num_classes)).long(),
            self.per_dimension,
        )
