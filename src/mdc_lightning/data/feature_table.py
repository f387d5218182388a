"""Tables whose inputs are their own columns."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.benchmark_formats import Described, read_described
from mdc_lightning.data.encoding import Column, encode, fit_encoding, width_of
from mdc_lightning.data.images import holds_images
from mdc_lightning.data.numbers import Decimal, decimal_mark
from mdc_lightning.data.splits import TEST, TRAIN, find_copies
from mdc_lightning.data.tables import find_column, is_delimited, need_column
from mdc_lightning.errors import check, listed


class FeatureTableDataModule(TableDataModule):
    """Numeric and categorical features with gaps, from CSV, ``.xlsx``, Parquet, ``.mat`` or ARFF.

    Scaling and categories are fitted on the training rows. Where a ``.mat`` file has as many official folds
    as ``test_fold`` asks for, they are used.

    Args:
        table: The table's path.
        features: The feature columns; by default, all that are not labels.
        categorical: Feature columns that are categories, though they look like numbers.
        decimal: The decimal mark, where the table's numbers leave it open.
    """

    def __init__(
        self,
        table: str,
        features: list[str] | None = None,
        categorical: list[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source = self.path = Path(table).expanduser()
        self.features, self.categorical, self.decimal = features, categorical or [], decimal
        self._described: Described | None = None

    @property
    def described(self) -> Described:
        self._described = self._described or read_described(self.path, self.encoding)
        return self._described

    def read(self) -> pd.DataFrame:
        return self.described.table

    def default_labels(self, others: list[str]) -> list[str]:
        self._refuse_images(others)
        names = self.described.labels or self.earlier_labels
        check(
            names,
            f"{self.path} has no 'image' column, so it is a feature table. Say which of its columns are labels, "
            f"with --labels. They are: {listed(others, 30)}.",
        )
        return names

    def known_classes(self) -> dict[str, list[str]]:
        declared = self.described.categorical.items()
        kept = {name: [c for c in own if c not in self.merged.get(name, [])] for name, own in declared}
        return kept | super().known_classes()

    def _refuse_images(self, names: list[str]) -> None:
        for name in names:
            check(
                not holds_images(self.table[name]),
                f"{self.path} has no 'image' column, but {name!r} holds image paths. To train on the photos, give "
                f"--data.image_column {name!r}; to train on the other columns, name them in --data.features.",
            )

    @cached_property
    def feature_cells(self) -> pd.DataFrame:
        if self.earlier:
            check(
                self.earlier["inputs"]["kind"] == "features",
                f"The model takes photos, but {self.path} has features.",
            )
            names = [column["name"] for column in self.earlier["inputs"]["columns"]]
            new = [name for name in self.features or [] if not find_column(names, name)]
            check(self.adopted or not new, f"The earlier model has no feature {listed(new)}. To add one, train afresh.")
        else:
            names = self.features or [name for name in self.free_columns if name not in self.cells]
            self._refuse_images([] if self.features else names)
        names = [name if name in self.table else need_column(self.table.columns, name, self.path) for name in names]
        both = [name for name in names if name in self.cells]
        check(not both, f"{self.path}: {listed(both)} cannot be both a feature and a label.")
        return self.table[names]

    @cached_property
    def mark(self) -> Decimal:
        cells = self.feature_cells
        declared = [*self.described.categorical, *(need_column(cells.columns, c, self.path) for c in self.categorical)]
        usual = self.earlier["inputs"]["decimal"] if self.earlier and is_delimited(self.path) else None
        return self.decimal or decimal_mark(cells.drop(columns=declared, errors="ignore"), self.path, usual)

    @cached_property
    def columns(self) -> list[Column]:
        """The encoding."""
        cells = self.feature_cells
        if self.earlier:
            return self.earlier["inputs"]["columns"]
        declared = [need_column(cells.columns, name, self.path) for name in self.categorical]
        return fit_encoding(cells, self.rows("train"), self.mark, {*declared, *self.described.categorical}, self.path)

    @cached_property
    def inputs(self) -> np.ndarray:
        return encode(self.feature_cells, self.columns, self.mark, self.path)

    @cached_property
    def digests(self) -> np.ndarray:
        return pd.util.hash_pandas_object(pd.DataFrame(self.inputs, copy=False), index=False).to_numpy()

    def describe_inputs(self) -> dict[str, Any]:
        shape = [sum(map(width_of, self.columns))]
        return {"kind": "features", "shape": shape, "columns": self.columns, "decimal": self.mark}

    def links(self) -> list[np.ndarray]:
        return super().links() + find_copies(self.feature_cells)

    def given_split(self) -> np.ndarray:
        if not self.test_fold or len(self.described.folds) != self.test_fold[1]:
            return super().given_split()
        given = np.full(len(self.table), TRAIN)
        given[self.described.folds[self.test_fold[0]]] = TEST
        return given
