"""A tensor that the user has prepared, such as a normalised photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mdc_lightning.errors import check
from mdc_lightning.inputs.base import Input
from mdc_lightning.tables.table import Table

NAME = "tensor"


@dataclass(frozen=True)
class TensorInput(Input):
    """Floats that reach the backbone as they are. It comes from a Dataset, never from a table's cells.

    Attributes:
        sizes: Of one row's axes, as in ``(channels, height, width)``.
    """

    sizes: Sequence[int] = ()

    kind: ClassVar = "tensor"
    backbone: ClassVar = "resnet18"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes)

    def _refuse_unless(self, condition: object) -> None:
        check(
            condition,
            f"The model takes float tensors of shape {self.shape}, prepared as its Dataset prepared them. Give it a "
            "batch or a list of those. A model whose Dataset yields Pillow images or uint8 tensors takes files too.",
        )

    def read(self, table: Table) -> np.ndarray:
        self._refuse_unless(table.photos)
        rows = [np.asarray(own) for own in table.photos or ()]
        self._refuse_unless(all(own.shape == self.shape and own.dtype.kind == "f" for own in rows))
        return np.stack(rows, dtype=np.float32)

    def encode(self, values: np.ndarray, table: Table) -> np.ndarray:
        return values

    def tabulate(self, items: Any, rows: int) -> Iterator[Table]:
        self._refuse_unless(not isinstance(items, str | Path))
        remaining = iter([items] if tuple(getattr(items, "shape", ())) == self.shape else items)
        while some := list(islice(remaining, rows)):
            yield Table(pd.DataFrame({NAME: [NAME] * len(some)}, dtype="str"), "The list of tensors", photos=some)

    def describe(self) -> dict[str, Any]:
        return {NAME: list(self.sizes)}
