"""A column of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, note
from mdc_lightning.inputs.base import Feature
from mdc_lightning.inputs.identifiers import looks_unique
from mdc_lightning.tables.numbers import is_numeric, parse_numbers
from mdc_lightning.tables.table import Table

_MOST_DEVIATIONS = 1e4
# A value is a stray when it lies this many times the others' whole range beyond them.
_STRAY_DISTANCE = 20
_MOST_STRAYS = 0.02


@dataclass(frozen=True)
class NumberInput(Feature):
    """Standardised numbers. A gap takes the mean, and a stray such as 2147483647 the nearer end of the usual range.

    Attributes:
        mean: Of the training rows, without strays.
        std: The same.
        flagged: Whether a second float marks gaps and strays, which it does if a training row had one.
        usual: The least and the greatest training value that is no stray. It is empty if no training row had a value,
            and the column is then ignored.
    """

    mean: float = 0.0
    std: float = 1.0
    flagged: bool = False
    usual: Sequence[float] | None = field(default=None, compare=False)

    kind: ClassVar = "number"

    @classmethod
    def claims(cls, column: pd.Series, table: Table) -> bool:
        return is_numeric(column, table.decimal or ".")

    @property
    def shape(self) -> tuple[int, ...]:
        return (1 + self.flagged,)

    @property
    def _was_empty(self) -> bool:
        return self.usual is not None and not self.usual

    @property
    def _learned_nothing(self) -> bool:
        """Also true for nothing but zeros and gaps, which is how a model of format 1 records an empty column."""
        return self.flagged and not self.usual and (self.mean, self.std) == (0, 1)

    def _numbers(self, values: pd.Series) -> np.ndarray:
        return np.full(len(values), np.nan) if self._was_empty else values.to_numpy()

    def read(self, table: Table) -> pd.Series:
        column = table.column(self.name)
        if table.markers.unconfirmed and not self._was_empty:
            table.markers.refuse_real_numbers(table.cells[column.name], table.decimal or ".", table.source)
        values, bad = parse_numbers(column, table.decimal or ".")
        if self._learned_nothing and (bad | (self._was_empty & np.isfinite(values))).any():
            note(f"{table.source}: ignoring what {self.name!r} holds, as it told the training rows nothing.")
            values[bad] = np.nan
        elif bad.any():
            raise InputError(
                f"{table.source}, row {column.index[bad][0]}: {column[bad].iloc[0]!r} in the numeric column "
                f"{column.name!r} is not a finite number. Mend it, or declare it a gap with --data.missing; or to "
                "train on the column as categories, name it in --data.categorical."
            )
        return pd.Series(values, index=column.index, copy=False)

    def fit(self, values: pd.Series, train: np.ndarray, target: np.ndarray) -> Self:
        seen = values.to_numpy()[train]
        seen = seen[np.isfinite(seen)]
        if not len(seen):
            return replace(self, flagged=True, usual=[])
        low, high = _usual_range(seen)
        seen = seen[(low <= seen) & (seen <= high)]
        mean, std = float(seen.mean()), float(seen.std())
        if std <= 1e-12 * abs(mean):
            return replace(self, mean=mean, flagged=len(seen) < len(train))
        return replace(self, mean=mean, std=std, flagged=len(seen) < len(train), usual=[low, high])

    def encode(self, values: pd.Series, table: Table) -> np.ndarray:
        numbers = self._numbers(values)
        if not self.flagged and np.isnan(numbers).any():
            note(f"{table.source}: {self.name!r} has gaps, which no training row had. They take its mean.")
        if self.usual and (is_stray := _is_stray(numbers, *self.usual)).any():
            strays = values[is_stray]
            more = f", as are {len(strays) - 1:,} more" if len(strays) > 1 else ""
            note(
                f"{table.source}, row {strays.index[0]}: {strays.iloc[0]:.12g} in {self.name!r} is far outside the "
                f"usual range, and is read as its nearer end{more}."
            )
        return numbers[:, None]

    def strays(self, values: pd.Series) -> np.ndarray | None:
        # With a flag, training may have had such codes for "unknown" too, and the flag shows them.
        return _is_stray(values.to_numpy(), *self.usual) if self.usual and not self.flagged else None

    @classmethod
    def expand(cls, features: Sequence[Self], raw: Any, xp: Any) -> Any:
        settings = [[own.mean, own.std, *(own.usual or (-np.inf, np.inf))] for own in features]
        mean, std, low, high = (xp.asarray(list(column), dtype=raw.dtype) for column in zip(*settings, strict=True))
        gap, stray = xp.isnan(raw), _is_stray(raw, low, high)
        tamed = xp.where(stray, xp.minimum(xp.maximum(raw, low), high), raw)
        scaled = xp.where(gap, 0.0, xp.clip((tamed - mean) / std, -_MOST_DEVIATIONS, _MOST_DEVIATIONS))
        flags = xp.where(gap | stray, 1.0, 0.0)
        # Each number is followed by its flag, if it has one.
        order = [j + part * len(features) for j, own in enumerate(features) for part in range(own.shape[0])]
        return xp.concatenate([scaled, flags], 1)[:, order]

    def identify(self, values: pd.Series) -> np.ndarray:
        return pd.util.hash_array(self._numbers(values) + 0.0)  # Adding zero turns -0 into 0.

    def may_be_serial(self, values: pd.Series) -> bool:
        known = values.dropna()
        stamped = known.is_monotonic_increasing or bool((known == known.round()).all())
        return stamped and looks_unique(known)


def _is_stray(values: Any, low: Any, high: Any) -> Any:
    margin = _STRAY_DISTANCE * (high - low)
    return (values < low - margin) | (values > high + margin)


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Grow the middle values' range over all that are no strays. A long tail is taken in step by step."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return float(distinct[0]), float(distinct[-1])
    quarter = len(distinct) // 4
    middle = distinct[quarter : len(distinct) - quarter]
    if len(distinct) == 3:  # Start from the closer two, as in 0, 1 and 999999.
        middle = distinct[np.diff(distinct).argmin() :][:2]
    while len(wider := distinct[~_is_stray(distinct, middle[0], middle[-1])]) > len(middle):
        middle = wider
    # One or two far values are codes for "unknown", however often they occur. Many are a second population.
    share = np.mean((values < middle[0]) | (values > middle[-1]))
    usual = middle if len(distinct) - len(middle) <= 2 or share <= _MOST_STRAYS else distinct
    return float(usual[0]), float(usual[-1])
