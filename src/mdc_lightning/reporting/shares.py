"""A count out of a total, with how far it could move on other rows."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

Z_95 = 1.96


@dataclass(frozen=True)
class Share:
    """So many out of a total, with Wilson's 95% interval, which stays wide for ten out of ten."""

    count: int
    total: int

    @classmethod
    def of(cls, flags: Tensor) -> Self:
        """The share of some booleans that are true."""
        return cls(int(flags.sum()), flags.numel())

    def __add__(self, other: Self) -> Self:
        return type(self)(self.count + other.count, self.total + other.total)

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else math.nan

    @property
    def low(self) -> float:
        return self._end(-1) if self.count else 0.0

    @property
    def high(self) -> float:
        return self._end(1) if self.count < self.total else 1.0

    def is_clearly_below(self, other: Self) -> bool:
        """Whether the 95% interval of the difference between two independent shares, Newcombe's, lies below zero."""
        margin = math.hypot(self.high - self.value, other.value - other.low)
        return other.value - self.value > margin

    def _end(self, sign: int) -> float:
        spread = Z_95 * math.sqrt(self.count * (1 - self.value) + Z_95**2 / 4)
        return (self.count + Z_95**2 / 2 + sign * spread) / (self.total + Z_95**2)
