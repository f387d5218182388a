"""A column of categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import listed, note
from mdc_lightning.inputs.base import Feature
from mdc_lightning.inputs.identifiers import looks_unique
from mdc_lightning.tables.spellings import likeness, lookalikes
from mdc_lightning.tables.table import Table

MAX_CATEGORIES = 256


@dataclass(frozen=True)
class CategoryInput(Feature):
    """One float for each category, of which a row's own is 1. A gap or an unknown value is all zeros.

    Attributes:
        categories: The commonest values of the training rows.
    """

    categories: Sequence[str] = ()

    kind: ClassVar = "category"

    @classmethod
    def claims(cls, column: pd.Series, table: Table) -> bool:
        return not looks_unique(column)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.categories),)

    def fit(self, values: pd.Series, train: np.ndarray, target: np.ndarray) -> Self:
        tally = values.iloc[train].str.normalize("NFC").value_counts().sort_index()
        categories = sorted(tally.drop("", errors="ignore").nlargest(MAX_CATEGORIES).index)
        for group in lookalikes(categories)[:3]:
            note(f"{listed(group)} in {self.name!r} count as different. Spell them alike if not.")
        return replace(self, categories=categories)

    def encode(self, values: pd.Series, table: Table) -> np.ndarray:
        """Each cell's position among the categories. A new spelling, such as ``North``, finds the only one like it."""
        exact = {name: k for k, name in enumerate(self.categories)}
        doubtful = {name for group in lookalikes(self.categories) for name in group}
        alike = {likeness(name): k for name, k in exact.items() if name not in doubtful and likeness(name)}
        codes, distinct = pd.factorize(values)
        found = np.array([exact.get(cell, alike.get(likeness(cell), np.nan)) for cell in distinct.str.normalize("NFC")])
        unknown = distinct[np.isnan(found) & (distinct != "")]
        if len(unknown) and len(self.categories) < MAX_CATEGORIES:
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
