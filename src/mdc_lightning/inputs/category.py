"""A column of categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, listed, note
from mdc_lightning.inputs.base import Feature, Input
from mdc_lightning.inputs.identifiers import looks_unique
from mdc_lightning.tables.spellings import likeness, lookalikes
from mdc_lightning.tables.table import Table

MAX_CATEGORIES = 256
# A table's categories may always take this many floats in a row, and more while all its rows stay under the total.
_FREE_WIDTH, _TOTAL_FLOATS = 2_048, 40_000_000
# Columns that go with a label are never cut, but a table is refused where they would pass both of these.
_MOST_WIDTH, _MOST_FLOATS = 8_192, 150_000_000
_FEWEST_KEPT = 8
_CHANCE = 0.001


@dataclass(frozen=True)
class CategoryInput(Feature):
    """One float for each category, of which a row's own is 1. A gap or an unknown value is all zeros.

    Attributes:
        categories: The commonest values of the training rows.
        most: How many it keeps, unless they go with some label; see :func:`within_memory`.
    """

    categories: Sequence[str] = ()
    most: int = MAX_CATEGORIES

    kind: ClassVar = "category"

    @classmethod
    def claims(cls, column: pd.Series, table: Table) -> bool:
        return not looks_unique(column)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.categories),)

    def fit(self, values: pd.Series, train: np.ndarray, target: np.ndarray) -> Self:
        cells = values.iloc[train].str.normalize("NFC")
        commonest = cells.value_counts().sort_index().drop("", errors="ignore").nlargest(MAX_CATEGORIES).index
        is_cut = len(commonest) > self.most and not _goes_with_a_label(commonest.get_indexer(cells) + 1, target)
        most = self.most if is_cut else MAX_CATEGORIES
        categories = sorted(commonest[:most])
        for group in lookalikes(categories)[:3]:
            note(f"{listed(group)} in {self.name!r} count as different. Spell them alike if not.")
        return replace(self, categories=categories, most=most)

    def encode(self, values: pd.Series, table: Table) -> np.ndarray:
        """Each cell's position among the categories. A new spelling, such as ``North``, finds the only one like it."""
        exact = {name: k for k, name in enumerate(self.categories)}
        doubtful = {name for group in lookalikes(self.categories) for name in group}
        alike = {likeness(name): k for name, k in exact.items() if name not in doubtful and likeness(name)}
        codes, distinct = pd.factorize(values)
        found = np.array([exact.get(cell, alike.get(likeness(cell), np.nan)) for cell in distinct.str.normalize("NFC")])
        unknown = distinct[np.isnan(found) & (distinct != "")]
        if len(unknown) and len(self.categories) < self.most:
            note(
                f"{table.source}: {self.name!r} has values that no training row had, which count as gaps: "
                f"{listed(unknown)}."
            )
        return found[codes, None]

    @classmethod
    def expand(cls, features: Sequence[Self], raw: Any, xp: Any) -> Any:
        sources = [j for j, own in enumerate(features) for _ in own.categories]
        positions = [k for own in features for k in range(len(own.categories))]
        return xp.where(raw[:, sources] == xp.asarray(positions, dtype=raw.dtype), 1.0, 0.0)

    def identify(self, values: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(values)
        return pd.util.hash_array(np.array([likeness(cell) for cell in distinct], dtype=object))[codes]

    def may_be_serial(self, values: pd.Series) -> bool:
        return values.nunique() > MAX_CATEGORIES

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "categories": self.categories}

    def to_dict(self) -> dict[str, Any]:
        # A run's folder knows its data by this, so what is left at its default must not show.
        return {key: value for key, value in super().to_dict().items() if (key, value) != ("most", MAX_CATEGORIES)}


def within_memory(inputs: Mapping[str, Input], table: Table) -> dict[str, Input]:
    """Share out the floats among unfitted categories, where one for every value of every column would fill gigabytes.

    A hundred columns of 250 values make 25,000 floats of each row, from a few hundred bytes of text.
    """
    names = [name for name, own in inputs.items() if isinstance(own, CategoryInput)]
    allowed = max(_FREE_WIDTH, _TOTAL_FLOATS // len(table))
    if len(names) * MAX_CATEGORIES <= allowed:
        return dict(inputs)
    sizes = np.array([table.column(name).nunique() for name in names])
    fitting = (most for most in range(MAX_CATEGORIES, _FEWEST_KEPT, -1) if sizes.clip(max=most).sum() <= allowed)
    most = next(fitting, _FEWEST_KEPT)
    if most < min(MAX_CATEGORIES, sizes.max()):
        note(
            f"{table.source} has {sizes.sum():,} categories in {len(names):,} columns. To save memory, a column that "
            f"goes with no label in the training rows keeps only its {most} commonest values."
        )
    return dict(inputs) | {name: CategoryInput(name, most=most) for name in names}


def check_width(fitted: Mapping[str, Input], table: Table) -> None:
    """Refuse, before they are encoded, more categories than :func:`within_memory` could cut without loss."""
    width = sum(len(own.categories) for own in fitted.values() if isinstance(own, CategoryInput))
    check(
        width <= _MOST_WIDTH or width * len(table) <= _MOST_FLOATS,
        f"{table.source} has {width:,} categories that go with its labels, in {len(table):,} rows. The limit is "
        f"{max(_MOST_WIDTH, _MOST_FLOATS // len(table)):,} for so many rows. Name fewer --inputs, or merge values.",
    )


def _goes_with_a_label(codes: np.ndarray, target: np.ndarray) -> bool:
    """Pearson's test of ``(rows,)`` category codes against each dimension of ``(rows, dimensions)`` classes."""
    from scipy.special import chdtrc

    for labels in target.T:
        own, classes = codes[labels >= 0], labels[labels >= 0]
        of_code, of_class = np.bincount(own), np.bincount(classes)
        pairs, together = np.unique(own * len(of_class) + classes, return_counts=True)
        code, label = np.divmod(pairs, len(of_class))
        statistic = len(own) * ((together**2 / (of_code[code] * of_class[label])).sum() - 1)
        freedom = (np.count_nonzero(of_code) - 1) * (np.count_nonzero(of_class) - 1)
        if freedom and chdtrc(freedom, statistic) < _CHANCE / target.shape[1]:
            return True
    return False
