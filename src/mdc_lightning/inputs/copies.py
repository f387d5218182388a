"""Finding the rows of a table that are copies of each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

# Rows that agree are copies if chance would bring about fewer such agreements than this, per row.
_CHANCE = 0.05
_SAME_LABELS = 0.8
_FEW_CASES = 30

Pairs = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Identity:
    """One input's part in telling rows apart.

    Attributes:
        hashes: ``(rows,)``, equal for equal values.
        rarely_repeats: See :class:`~mdc_lightning.inputs.base.Input`.
        may_be_serial: The same.
    """

    hashes: np.ndarray
    rarely_repeats: bool = False
    may_be_serial: bool = False


def combine(hashes: Iterable[np.ndarray]) -> np.ndarray:
    """One hash of several, row by row."""
    first, *others = hashes
    for other in others:
        first = pd.util.hash_array(first) ^ other
    return first


def is_small(groups: np.ndarray, share: float) -> np.ndarray:
    """``(rows,)``: whether a row's group has at most ten rows, or at most a share of them all."""
    return np.bincount(groups)[groups] <= max(10, share * len(groups))


def compare_rows(identities: Sequence[Identity]) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows by their inputs, and say which are distinctive: too particular for another to match by chance."""
    numbers, distinct = pd.factorize(combine(own.hashes for own in identities))
    first = np.empty(len(distinct), dtype=int)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    expected_matches = np.full(len(distinct), float(len(distinct)))
    for own in identities:
        codes, _ = pd.factorize(own.hashes[first])
        frequency = np.bincount(codes)[codes] / len(distinct)
        expected_matches *= frequency**3 if own.rarely_repeats else frequency
        if expected_matches.max() < _CHANCE:
            break
    # A handful of cases that each fill much of the table are its categories, however many columns spell them out.
    is_an_item = is_small(numbers, 0.02) | (len(distinct) > _FEW_CASES)
    return numbers, (expected_matches < _CHANCE)[numbers] & is_an_item


def find_copies(identities: Sequence[Identity], labels: np.ndarray) -> Pairs:
    """The pairs of rows with the same inputs, unless the inputs are so coarse that rows agree by chance.

    Args:
        identities: Of every input.
        labels: ``(rows, dimensions)`` class codes, negative where missing.
    """
    numbers, distinctive = compare_rows(identities)
    pairs = pairs_of(np.where(distinctive, numbers, -1))
    described = [own for own in identities if not own.may_be_serial]
    if 0 < len(described) < len(identities):
        # A copy may have got a new serial number. Rows that agree in all else, and nearly always in their labels too,
        # are such copies; those that merely come from one shop or city differ in their labels.
        numbers, distinctive = compare_rows(described)
        rows, originals = pairs_of(np.where(distinctive, numbers, -1))
        agree = (labels[rows] == labels[originals]) | (labels[rows] < 0) | (labels[originals] < 0)
        if len(rows) and agree.all(1).mean() >= _SAME_LABELS:
            return np.append(pairs[0], rows), np.append(pairs[1], originals)
    return pairs


def pairs_of(codes: np.ndarray) -> Pairs:
    """Pair each row with the first that has its code. A negative code pairs with nothing."""
    coded = np.flatnonzero(codes >= 0)
    _, first, inverse = np.unique(codes[coded], return_index=True, return_inverse=True)
    originals = coded[first][inverse]
    return coded[coded != originals], originals[coded != originals]


def link_rows(rows: int, links: Iterable[Pairs]) -> np.ndarray:
    """``(rows,)`` group numbers, in which both rows of every pair are in one group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts, ends = np.hstack([np.empty((2, 0), dtype=int), *map(np.stack, links)])
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(rows, rows))
    return connected_components(graph, directed=False)[1]
