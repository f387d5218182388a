"""The names behind the integer targets."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, check, choices

MISSING = -1


@dataclass(frozen=True)
class LabelSpace:
    """Dimension names, and each dimension's class names and training counts.

    A target is a class's position in ``classes``. An empty cell is ``MISSING``, and a class that the
    space lacks is one past the last position.
    """

    names: list[str]
    classes: list[list[str]]
    counts: list[list[int]]

    @classmethod
    def fit(cls, cells: pd.DataFrame, known: Mapping[str, Sequence[str]] | None = None) -> Self:
        """Collect the classes in the training rows.

        Args:
            cells: One text column per dimension, ``""`` where the label is missing.
            known: By dimension, classes that come first, whether or not any row has them.
        """
        classes, counts = [], []
        for name, column in cells.items():
            tally = column[column != ""].value_counts().sort_index()
            check(len(tally), f"Column {name!r} has no label in any training row. Label some, or leave it out.")
            classes.append(list(dict.fromkeys([*(known or {}).get(name, []), *tally.index])))
            counts.append(tally.reindex(classes[-1], fill_value=0).tolist())
        return cls(list(cells), classes, counts)

    @property
    def num_classes(self) -> list[int]:
        return [len(classes) for classes in self.classes]

    def position(self, name: str) -> int:
        """Find a dimension by name."""
        if name not in self.names:
            raise InputError(f"There is no dimension {name!r}. {choices(name, self.names)}")
        return self.names.index(name)

    def select(self, positions: Sequence[int]) -> Self:
        """Keep some dimensions."""
        return type(self)(
            names=[self.names[j] for j in positions],
            classes=[self.classes[j] for j in positions],
            counts=[self.counts[j] for j in positions],
        )

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        """Turn text into targets ``(rows, dimensions)``. A dimension with no column is missing throughout."""
        target = np.full((len(cells), len(self.names)), MISSING)
        for j, (name, classes) in enumerate(zip(self.names, self.classes, strict=True)):
            if name in cells:
                found = pd.Index(classes).get_indexer(cells[name])
                target[:, j] = np.where(cells[name] == "", MISSING, np.where(found < 0, len(classes), found))
        return target

    def count(self, target: np.ndarray) -> list[list[int]]:
        """By dimension, how many of some ``(rows, dimensions)`` targets each class has."""
        known = (
            column[(column >= 0) & (column < size)] for column, size in zip(target.T, self.num_classes, strict=True)
        )
        return [np.bincount(y, minlength=size).tolist() for y, size in zip(known, self.num_classes, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """Built-in types only; ``LabelSpace(**result)`` restores it."""
        return asdict(self)
