"""The cell values that a user declares to mean "no value"."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError
from mdc_lightning.tables.numbers import Decimal, parse_numbers

Declared = Sequence[str] | str | None


def as_markers(declared: Declared) -> list[str]:
    """One marker, several or none, as a list."""
    return [declared] if isinstance(declared, str) else [str(marker) for marker in declared or []]


@dataclass(frozen=True)
class Markers:
    """What means "no value" among labels, and among inputs.

    Attributes:
        labels: The markers in label columns.
        inputs: Those in all other columns.
        unconfirmed: The markers of inputs that were declared for the whole table, perhaps with only labels in mind.
    """

    labels: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = field(default=(), compare=False)

    def plus(self, anywhere: Declared = None, labels: Declared = None, inputs: Declared = None) -> Self:
        """Add markers for the whole table, for labels alone and for inputs alone."""
        shared, confirmed = set(as_markers(anywhere)), {*self.inputs, *as_markers(inputs)}
        return type(self)(
            labels=tuple(sorted({*self.labels, *as_markers(labels), *shared})),
            inputs=tuple(sorted(confirmed | shared)),
            unconfirmed=tuple(sorted(shared - confirmed)),
        )

    def refuse_real_numbers(self, column: pd.Series, decimal: Decimal, source: object) -> None:
        """Stop where an unconfirmed marker lies among a numeric input's values, as -1 does among temperatures."""
        for marker in self.unconfirmed:
            marked = column.isin(_spellings([marker]))
            if not marked.any():
                continue
            (value,), _ = parse_numbers(pd.Series([marker], dtype="str"), decimal)
            others, _ = parse_numbers(blanked(column, self.inputs), decimal)
            if _is_plausible(value, np.unique(others[np.isfinite(others)])):
                raise InputError(
                    f"{source}, row {column.index[marked][0]}: {marker} could be a real value of {column.name!r}. "
                    f"If it only marks unknown labels, give --data.missing_labels {marker} in place of "
                    f"--data.missing. If it is a gap among the inputs too, add --data.missing_inputs {marker}."
                )


def blanked(column: pd.Series, markers: Collection[str]) -> pd.Series:
    """Empty the cells that hold a marker."""
    return column.mask(column.isin(_spellings(markers)), "") if markers else column


def _spellings(markers: Collection[str]) -> list[str]:
    """A program that has held a column as floats writes -1 as -1.0."""
    whole = [marker for marker in markers if marker.removeprefix("-").isdecimal()]
    return [*markers, *(marker + decimals for marker in whole for decimals in (".0", ",0"))]


def _is_plausible(value: float, distinct: np.ndarray) -> bool:
    """Whether a value lies among a column's sorted, distinct values, or just beyond them."""
    if np.isnan(value) or not len(distinct):
        return False
    if len(distinct) == 1:
        return abs(value - distinct[0]) <= 2 * max(1, abs(distinct[0]))
    slack = max(0.1 * (distinct[-1] - distinct[0]), np.median(np.diff(distinct)))
    return distinct[0] - slack <= value <= distinct[-1] + slack
