"""Label columns that determine others, as a product determines its department, and the answers that this allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from mdc_lightning.labels import LabelSpace

# A rule must spare this share of the mistakes that always giving the commonest class would make, and so many of them.
_LEAST_SHARE_SPARED, _FEWEST_SPARED = 0.9, 20
# Beyond one row, so much of a class may break a rule. With more, the class really has several parents.
_MOST_BREAKING = 0.03
# A parent class that only ever breaks a rule is a slip, until it has this many rows.
_FEWEST_OF_A_RARE_PARENT = 5
_MOST_COLUMN_PAIRS, _MOST_COMBINATIONS = 5_000, 20_000


@dataclass(frozen=True)
class Rule:
    """One dimension determines another.

    Attributes:
        child: The name of the finer dimension.
        parent: That of the one which it determines.
        pairs: The ``[child class, parent class]`` positions that go together. A child class that is in no pair goes
            with any parent class.
        free_parents: The parent classes that go with any child class.
        reliability: The share of the training rows that keep the rule.
    """

    child: str
    parent: str
    pairs: list[list[int]]
    free_parents: list[int]
    reliability: float

    def allowed(self, labels: LabelSpace) -> pd.DataFrame:
        """Every pair that may occur, in two columns that are named by the dimensions' positions."""
        child, parent = labels.position(self.child), labels.position(self.parent)
        children, parents = range(labels.num_classes[child]), range(labels.num_classes[parent])
        free_children = sorted({*children} - {own for own, _ in self.pairs})
        pairs = [*self.pairs, *product(free_children, parents), *product(children, self.free_parents)]
        return pd.DataFrame(pairs, columns=[child, parent]).drop_duplicates()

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
        reliability: That of its least reliable rule.
    """

    dimensions: list[int]
    combinations: np.ndarray
    reliability: float


@dataclass(frozen=True)
class Hierarchy:
    """The rules that some training rows show. A combination that they merely lack stays possible."""

    labels: LabelSpace
    rules: Sequence[Rule] = ()

    @classmethod
    def find(cls, target: np.ndarray, labels: LabelSpace, inherited: Sequence[Rule] = ()) -> Self:
        """Look for rules in ``(rows, dimensions)`` targets. Those of a parent model hold until the rows refute them."""
        sizes, whole = labels.num_classes, labels.single_valued
        known = {(rule.child, rule.parent): rule for rule in inherited}
        # Between yes/no columns, of which there may be hundreds, a rule could only say that one repeats another.
        children = sorted((j for j in whole if sizes[j] > 2), key=lambda j: -sizes[j])
        columns = [(j, other) for j in children for other in whole if j != other]
        rules = []
        for child, parent in columns[:_MOST_COLUMN_PAIRS]:
            names, tally = (labels.names[child], labels.names[parent]), _Tally(target[:, child], target[:, parent])
            if names in known and tally.reliability >= _LEAST_SHARE_SPARED:
                rules.append(_renewed(known[names], tally.rule(*names, sizes[parent])))
            elif tally.shows_a_rule():
                rules.append(tally.rule(*names, sizes[parent]))
        return cls(labels, rules)

    @cached_property
    def families(self) -> list[Family]:
        """A rule is passed over if it would leave a family no answer, or more than can be searched."""
        families: list[Family] = []
        for rule in self.rules:
            joined = rule.allowed(self.labels)
            related = [family for family in families if set(family.dimensions) & set(joined)]
            for family in related:
                joined = _join(joined, pd.DataFrame(family.combinations, columns=family.dimensions))
            if 0 < len(joined) <= _MOST_COMBINATIONS:
                reliability = min([rule.reliability, *(family.reliability for family in related)])
                families = [family for family in families if not set(family.dimensions) & set(joined)]
                families.append(Family(list(joined), joined.to_numpy(dtype=np.int64, copy=True), reliability))
        return families


def _join(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The combinations that both tables allow; or none, if they would be too many."""
    shared = [column for column in first if column in second]
    size = (first.groupby(shared).size() * second.groupby(shared).size()).sum()
    return first.merge(second) if size <= _MOST_COMBINATIONS else first.iloc[:0]


def _renewed(old: Rule, new: Rule) -> Rule:
    """The new rows' rule, with the old one's pairs for the child classes that those rows lack."""
    children = {child for child, _ in new.pairs}
    pairs = new.pairs + [pair for pair in old.pairs if pair[0] not in children]
    bound = {parent for _, parent in old.pairs} - {*old.free_parents}
    free_parents = [parent for parent in new.free_parents if parent not in bound]
    return Rule(new.child, new.parent, pairs, free_parents, min(old.reliability, new.reliability))


class _Tally:
    """How often each pair of classes occurs in two columns of targets.

    Attributes:
        children: ``(pairs,)``, as are ``parents`` and ``counts``.
        class_rows: By child class, its rows; as ``commonest`` is those with its commonest parent.
    """

    def __init__(self, child: np.ndarray, parent: np.ndarray) -> None:
        both, width = (child >= 0) & (parent >= 0), parent.max(initial=0) + 1
        codes, self.counts = np.unique(child[both] * width + parent[both], return_counts=True)
        self.children, self.parents = np.divmod(codes, width)
        self.class_rows = np.bincount(self.children, self.counts)
        self.commonest = np.zeros(len(self.class_rows))
        np.maximum.at(self.commonest, self.children, self.counts)
        self.exceptions = self.class_rows - self.commonest
        self.reliability = 1 - self.exceptions.sum() / max(1, both.sum())

    def shows_a_rule(self) -> bool:
        # A class's first row proves nothing, since any parent would fit it. So only the others count as evidence.
        evidence = np.bincount(self.parents, self.counts * (1 - 1 / self.class_rows[self.children]))
        mistakes_without = evidence.sum() - evidence.max(initial=0)
        return mistakes_without - self.exceptions.sum() >= max(_FEWEST_SPARED, _LEAST_SHARE_SPARED * mistakes_without)

    def rule(self, child: str, parent: str, parent_classes: int) -> Rule:
        has_several_parents = self.exceptions > 1 + _MOST_BREAKING * self.class_rows
        kept = (self.counts == self.commonest[self.children]) | has_several_parents[self.children]
        pairs = np.column_stack([self.children, self.parents])[kept]
        parent_rows = np.bincount(self.parents, self.counts, minlength=parent_classes)
        unpaired = np.setdiff1d(np.arange(parent_classes), pairs[:, 1])
        free = unpaired[(parent_rows[unpaired] == 0) | (parent_rows[unpaired] >= _FEWEST_OF_A_RARE_PARENT)]
        return Rule(
            child,
            parent,
            pairs.tolist(),
            free.tolist(),
            float(1 - self.counts[~kept].sum() / max(1, self.counts.sum())),
        )
