"""What every kind of input does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mdc_lightning.inputs.sketches import Sketches
from mdc_lightning.tables.table import Table

FEATURES = "features"
# A batch has this entry too if its table has gaps: `(rows, width)`, true for the features that stand in for one.
GAPS = "gaps"


@dataclass(frozen=True)
class Input(ABC):
    """One thing that a model takes from a row.

    An input reads a table into *values*, in a form of its own; is fitted on those of the training rows; and encodes
    values as the array that a network gets. Its fields are built-in types, so that it can travel in a checkpoint.

    Attributes:
        name: Of its column.
        kind: What checkpoints and messages call this sort of input.
        backbone: The network that takes it, unless the user names another.
        rarely_repeats: Whether two unrelated rows hardly ever have the same value, even in a small table.
        may_be_absent: Whether new rows may lack its column altogether, if they have another input.
    """

    name: str

    kind: ClassVar[str]
    backbone: ClassVar[str]
    rarely_repeats: ClassVar[bool] = False
    may_be_absent: ClassVar[bool] = False

    @classmethod
    def claims(cls, column: pd.Series, table: Table) -> bool:
        """Whether a column holds this kind of input."""
        return False

    @property
    def entry(self) -> str:
        """The name under which a batch holds it."""
        return self.name

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one encoded row."""

    def columns(self, table: Table) -> list[str]:
        """The columns that it reads."""
        return [self.name]

    @abstractmethod
    def read(self, table: Table) -> Any:
        """The values of all the table's rows."""

    def fit(self, values: Any, train: np.ndarray, target: np.ndarray) -> Self:
        """Learn what encoding needs from the rows ``train``, whose labels are ``target``."""
        return self

    @abstractmethod
    def encode(self, values: Any, table: Table) -> Any:
        """Anything that gives a ``(rows, *shape)`` array when it is indexed by an array of rows."""

    def identify(self, values: Any) -> np.ndarray:
        """``(rows,)``: equal for rows with the same value, and the same in every table."""
        return pd.util.hash_pandas_object(values, index=False).to_numpy()

    def may_be_serial(self, values: Any) -> bool:
        """Whether the values could be serial numbers or notes, in which two copies of a row might differ."""
        return False

    def sketch(self, values: Any) -> Sketches | None:
        """For a kind whose copies need not be exact; see :mod:`~mdc_lightning.inputs.sketches`."""
        return None

    def errors(self, values: Any) -> dict[int, str]:
        """By position, why a row could not be read."""
        return {}

    def strays(self, values: Any) -> np.ndarray | None:
        """``(rows,)``: which values are unlike any in training, if encoding would hide that."""
        return None

    def keys(self, table: Table) -> pd.Series | None:
        """What names each row in a table of answers, if this input does."""
        return None

    def picture(self, values: Any, row: int) -> np.ndarray | None:
        """A row's value for people to look at, as ``(height, width, 3)`` uint8."""
        return None

    def tabulate(self, items: Any, rows: int) -> Iterator[Table] | None:
        """Turn bare items, such as a folder of photos, into tables of so many rows. None if they are no such items."""
        return None

    def describe(self) -> dict[str, Any]:
        """What a program that prepares this input for an exported model must know."""
        return {"name": self.name}

    def to_dict(self) -> dict[str, Any]:
        """Built-in types only."""
        return {"kind": self.kind, **asdict(self)}


@dataclass(frozen=True)
class Feature(Input):
    """An input that becomes a few floats. Those of all the features lie side by side, in one entry of a batch.

    :meth:`encode` gives ``(rows, raw_width)`` raw floats, which is what an exported model takes, and :meth:`expand`
    turns those into what the network gets.
    """

    backbone: ClassVar = "mlp"

    @property
    def entry(self) -> str:
        return FEATURES

    @property
    def raw_width(self) -> int:
        return 1

    def read(self, table: Table) -> pd.Series:
        return table.column(self.name)

    @classmethod
    def expand(cls, features: Sequence[Self], raw: Any, xp: Any) -> Any:
        """From the raw floats of some features of this kind to their encoded ones. ``xp`` is numpy or torch."""
        return raw


def find_gaps(features: Sequence[Feature], raw: Any, xp: Any) -> Any:
    """``(rows, width)``: which of the floats that :func:`expand_features` gives come from a gap."""
    first_raw = np.cumsum([0, *(feature.raw_width for feature in features)])[:-1]
    return xp.isnan(raw)[:, np.repeat(first_raw, [feature.shape[0] for feature in features]).tolist()]


def expand_features(features: Sequence[Feature], raw: Any, xp: Any) -> Any:
    """Encode ``(rows, raw floats)`` of features of any kinds. With torch as ``xp``, this can be exported."""
    raw_owners = np.repeat(np.arange(len(features)), [feature.raw_width for feature in features])
    owners = np.repeat(np.arange(len(features)), [feature.shape[0] for feature in features])
    blocks, positions = [], []
    for kind in dict.fromkeys(type(feature) for feature in features):
        members = [j for j, feature in enumerate(features) if type(feature) is kind]
        block = raw[:, np.flatnonzero(np.isin(raw_owners, members)).tolist()]
        blocks.append(kind.expand([features[j] for j in members], block, xp))
        positions.append(np.flatnonzero(np.isin(owners, members)))
    return xp.concatenate(blocks, 1)[:, np.argsort(np.concatenate(positions)).tolist()]
