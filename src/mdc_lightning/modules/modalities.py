"""Groups of feature columns that each cost something to obtain."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import torch

from mdc_lightning.errors import check, listed
from mdc_lightning.inputs.base import Feature
from mdc_lightning.tables.reading import need_column


@dataclass(frozen=True)
class Modalities:
    """Each modality's name, cost and columns.

    Attributes:
        members: ``(modalities, encoded width)`` booleans.
    """

    names: list[str]
    costs: list[float]
    columns: list[list[str]]
    members: torch.Tensor

    @classmethod
    def of(
        cls,
        inputs: Sequence[Feature],
        groups: list[int] | dict[str, list[str]] | None,
        costs: list[float] | dict[str, float] | None,
    ) -> Self:
        """Divide a table's feature columns by widths, in order, or by named groups."""
        features = [own.name for own in inputs]
        check(
            groups,
            f"Say how the {len(features)} feature columns fall into modalities, as in --modalities 32 32 8.",
        )
        if not isinstance(groups, dict):
            widths = groups or []
            check(
                min(widths) > 0 and sum(widths) == len(features),
                f"modalities are {widths}; widths must be over 0 and add up to the {len(features)} feature columns.",
            )
            ends = enumerate(zip(accumulate(widths), widths, strict=True), 1)
            groups = {f"m{number}": features[end - width : end] for number, (end, width) in ends}
        groups = {name: [need_column(features, c, "The feature table") for c in own] for name, own in groups.items()}
        uses = Counter(column for own in groups.values() for column in own)
        wrong = [name for name in features if uses[name] != 1] + [name for name, own in groups.items() if not own]
        check(not wrong, f"Each feature must be in one modality, and none be empty. See {listed(wrong)}.")
        if isinstance(costs, dict):
            check(
                set(costs) == set(groups),
                f"costs must name each of the modalities {listed(groups)}, and no other.",
            )
            costs = [costs[name] for name in groups]
        costs = [1.0] * len(groups) if costs is None else costs
        check(
            len(costs) == len(groups) and all(0 <= cost < math.inf for cost in costs),
            f"costs are {costs}; give one finite cost of 0 or more for each of the {len(groups)} modalities.",
        )
        members = torch.tensor([[name in own for name in features] for own in groups.values()])
        widths_encoded = torch.tensor([own.shape[0] for own in inputs])
        columns = [[name for name in features if name in own] for own in groups.values()]
        return cls(list(groups), costs, columns, members.repeat_interleave(widths_encoded, dim=1))
