"""Label columns that determine others, as a product determines its department, and the answers that this allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Self

import numpy as np
import pandas as pd

from mdc_lightning.labels import LabelSpace

# A rule must spare this share of the mistakes that always giving the commonest class would make, and so many of them.
_LEAST_SHARE_SPARED, _FEWEST_SPARED = 0.9, 20
# Beyond one row, so much of a class may break a rule. With more, the class really has several parents.
_MOST_BREAKING = 0.03
_MOST_COLUMN_PAIRS, _MOST_COMBINATIONS = 5_000, 20_000


@dataclass(frozen=True)
class Rule:
    """One dimension determines another.

    Attributes:
        child: The name of the finer dimension.
        parent: That of the one which it determines.
        pairs: The ``[child class, parent class]`` positions that go together. A class that is in no pair, because no
            training row had both labels, goes with any.
    """

    child: str
    parent: str
    pairs: list[list[int]]

    def allowed(self, labels: LabelSpace) -> pd.DataFrame:
        """Every pair that may occur, in two columns that are named by the dimensions' positions."""
        child, parent = labels.position(self.child), labels.position(self.parent)
        seen = pd.DataFrame(self.pairs, columns=[child, parent])
        every = {j: pd.DataFrame({j: range(labels.num_classes[j])}) for j in seen}
        free = [every[j].drop(seen[j]).merge(every[other], how="cross") for j, other in permutations(seen)]
        return pd.concat([seen, *free]).drop_duplicates()

    def broken_by(self, target: np.ndarray, labels: LabelSpace) -> np.ndarray:
        """Which of some ``(rows, dimensions)`` targets have both labels, and a pair that may not occur."""
        allowed = self.allowed(labels)
        own = target[:, list(allowed)]
        return (own >= 0).all(1) & ~pd.MultiIndex.from_arrays(own.T).isin(pd.MultiIndex.from_frame(allowed))


@dataclass(frozen=True)
class Family:
    """Dimensions that rules tie together.

    Attributes:
        dimensions: Their positions.
        combinations: ``(combinations, dimensions)``: the classes of each answer that breaks no rule.
    """

    dimensions: list[int]
    combinations: np.ndarray


@dataclass(frozen=True)
class Hierarchy:
    """The rules that some training rows show. A combination that they merely lack stays possible."""

    labels: LabelSpace
    rules: Sequence[Rule] = ()

    @classmethod
    def find(cls, target: np.ndarray, labels: LabelSpace) -> Self:
        """Look for rules in ``(rows, dimensions)`` targets."""
        sizes, whole = labels.num_classes, labels.single_valued
        # Between yes/no columns, of which there may be hundreds, a rule could only say that one repeats another.
        children = sorted((j for j in whole if sizes[j] > 2), key=lambda j: -sizes[j])
        columns = [(j, other) for j in children for other in whole if j != other]
        rules = []
        for child, parent in columns[:_MOST_COLUMN_PAIRS]:
            if pairs := _determined_pairs(target[:, child], target[:, parent]):
                rules.append(Rule(labels.names[child], labels.names[parent], pairs))
        return cls(labels, rules)

    @cached_property
    def families(self) -> list[Family]:
        """A rule is passed over if it would leave a family no answer, or more than can be searched."""
        tables: list[pd.DataFrame] = []
        for rule in self.rules:
            joined = rule.allowed(self.labels)
            related = [own for own in tables if set(own) & set(joined)]
            for own in related:
                joined = joined.merge(own) if _joined_size(joined, own) <= _MOST_COMBINATIONS else joined.iloc[:0]
            if 0 < len(joined) <= _MOST_COMBINATIONS:
                tables = [own for own in tables if not set(own) & set(joined)] + [joined]
        return [Family(list(own), own.to_numpy(dtype=np.int64, copy=True)) for own in tables]


def _joined_size(first: pd.DataFrame, second: pd.DataFrame) -> float:
    shared = [column for column in first if column in second]
    return float((first.groupby(shared).size() * second.groupby(shared).size()).sum())


def _determined_pairs(child: np.ndarray, parent: np.ndarray) -> list[list[int]]:
    """The pairs of classes that go together, if the first column determines the second; or else none."""
    both = (child >= 0) & (parent >= 0)
    if not both.any():
        return []
    width = parent.max() + 1
    codes, counts = np.unique(child[both] * width + parent[both], return_counts=True)
    children, parents = np.divmod(codes, width)
    class_rows, commonest = np.bincount(children, counts), np.zeros(children.max() + 1)
    np.maximum.at(commonest, children, counts)
    exceptions = class_rows - commonest
    # A class's first row proves nothing, since any parent would fit it. So only the others count as evidence.
    evidence = np.bincount(parents, counts * (1 - 1 / class_rows[children]))
    mistakes_without = evidence.sum() - evidence.max()
    if mistakes_without - exceptions.sum() < max(_FEWEST_SPARED, _LEAST_SHARE_SPARED * mistakes_without):
        return []
    has_several_parents = exceptions > 1 + _MOST_BREAKING * class_rows
    kept = (counts == commonest[children]) | has_several_parents[children]
    return np.column_stack([children, parents])[kept].tolist()
