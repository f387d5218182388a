"""The names behind the integer targets."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, check, choices
from mdc_lightning.multi_valued import NO_AND_YES, YES, MultiValued
from mdc_lightning.tables.spellings import natural_order

MISSING = -1
ClassOrder = Literal["natural", "text"]


@dataclass(frozen=True)
class Column:
    """A label column as the user sees it.

    Attributes:
        name: In the table.
        dimensions: Their positions: one, or one for each value of a column with several.
        classes: The names of its classes, or of its values.
        counts: The training rows of each.
        several: The account of its values, if a cell can hold several.
    """

    name: str
    dimensions: list[int]
    classes: Sequence[str]
    counts: Sequence[int]
    several: MultiValued | None = None

    def confidence(self, of_answers: Any, of_no: Any) -> Any:
        """``(rows,)``: the chance that a cell's answer is right, from arrays or from tensors.

        Args:
            of_answers: ``(rows, its dimensions)``: the probability of each answer.
            of_no: The same for each dimension's first class, which for a value is that the cell lacks it.
        """
        if self.several and not self.several.may_be_empty:  # The values' chances are given that there is some value.
            return (of_answers.prod(1) / (1 - of_no.prod(1)).clip(min=1e-6)).clip(max=1)
        return of_answers.prod(1)

    def write(self, codes: np.ndarray) -> Sequence[str]:
        """The column's cells, from the ``(rows, all dimensions)`` classes."""
        if self.several:
            return pd.array(self.several.write(codes[:, self.dimensions]), dtype="str")
        return pd.array(self.classes, dtype="str")[codes[:, self.dimensions[0]]]


@dataclass(frozen=True)
class LabelSpace:
    """Dimension names, and each dimension's class names and training counts.

    A target is a class's position in ``classes``. An empty cell is ``MISSING``, and a class that the
    space lacks is one past the last position. Each column of ``multi_valued`` is a group of dimensions.
    """

    names: list[str]
    classes: list[list[str]]
    counts: list[list[int]]
    multi_valued: list[MultiValued] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        cells: pd.DataFrame,
        known: Mapping[str, Sequence[str]] | None = None,
        multi_valued: Sequence[MultiValued] = (),
        order: ClassOrder = "natural",
    ) -> Self:
        """Collect the classes in the training rows.

        Args:
            cells: One text column per dimension, ``""`` where the label is missing.
            known: By dimension, classes that come first, whether or not any row has them.
            multi_valued: The columns whose values are among the dimensions.
            order: Of the other classes. ``10`` comes after ``2`` if it is natural, and before it as text.
        """
        known = {**(known or {}), **{name: NO_AND_YES for own in multi_valued for name in own.dimensions}}
        classes, counts = [], []
        for name, column in cells.items():
            tally = column[column != ""].value_counts()
            check(len(tally), f"Column {name!r} has no label in any training row. Label some, or leave it out.")
            found = sorted(tally.index, key=natural_order if order == "natural" else str)
            classes.append(list(dict.fromkeys([*known.get(name, []), *found])))
            counts.append(tally.reindex(classes[-1], fill_value=0).tolist())
        return cls(list(cells), classes, counts, list(multi_valued))

    @property
    def num_classes(self) -> list[int]:
        return [len(classes) for classes in self.classes]

    @cached_property
    def columns(self) -> list[Column]:
        """The dimensions, grouped as the table has them."""
        groups = {name: own for own in self.multi_valued for name in own.dimensions}
        columns = []
        for j, name in enumerate(self.names):
            if not (own := groups.get(name)):
                columns.append(Column(name, [j], self.classes[j], self.counts[j]))
            elif name == own.dimensions[0]:
                members = [self.position(dimension) for dimension in own.dimensions]
                columns.append(Column(own.name, members, own.values, [self.counts[k][YES] for k in members], own))
        return columns

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def single_valued(self) -> list[int]:
        """The positions of the dimensions that are whole columns."""
        return [column.dimensions[0] for column in self.columns if not column.several]

    def position(self, name: str) -> int:
        """Find a dimension by name."""
        if name not in self.names:
            raise InputError(f"There is no dimension {name!r}. {choices(name, self.names)}")
        return self.names.index(name)

    def select(self, positions: Sequence[int]) -> Self:
        """Keep some dimensions."""
        names = [self.names[j] for j in positions]
        return type(self)(
            names=names,
            classes=[self.classes[j] for j in positions],
            counts=[self.counts[j] for j in positions],
            multi_valued=[own for own in self.multi_valued if set(own.dimensions) <= set(names)],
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
        """Built-in types only."""
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The reverse of :meth:`to_dict`."""
        return cls(**{**stored, "multi_valued": [MultiValued.from_dict(own) for own in stored["multi_valued"]]})
