"""Tables whose inputs are their own columns."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.inputs.roles import Wishes
from mdc_lightning.schema import Schema
from mdc_lightning.tables.benchmark_formats import Described, read_described
from mdc_lightning.tables.frames import DATAFRAME, TableSource, frame_cells
from mdc_lightning.tables.sheets import photo_root
from mdc_lightning.tables.sides import TEST, TRAIN
from mdc_lightning.tables.table import Table


class FeatureTableDataModule(TableDataModule):
    """Numbers, categories and text, with gaps, from CSV, ``.xlsx``, Parquet, ``.mat`` or ARFF.

    Where a ``.mat`` file has as many official folds as ``test_fold`` asks for, they are used.

    Args:
        table: The table's path, or a DataFrame.
    """

    def __init__(self, table: TableSource, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(table, pd.DataFrame):
            self.source, self.described = DATAFRAME, Described(frame_cells(table))
        else:
            self.source = self.path = Path(table).expanduser()
            self.root = photo_root(self.path)

    @cached_property
    def described(self) -> Described:
        return read_described(self.path, self.dialect)

    def read(self, model: Schema | None) -> pd.DataFrame:
        return self.described.table

    def wishes(self, table: Table) -> Wishes:
        wishes, described = super().wishes(table), self.described
        categorical = [*wishes.categorical, *described.categorical]
        return replace(wishes, labels=wishes.labels or described.labels, categorical=categorical)

    def declared_classes(self) -> dict[str, list[str]]:
        return self.described.categorical

    @property
    def has_published_split(self) -> bool:
        return self.test_fold is not None and len(self.described.folds) == self.test_fold[1]

    def given_split(self, table: Table) -> np.ndarray:
        if self.test_fold and self.has_published_split:
            return np.where(np.isin(table.positions, self.described.folds[self.test_fold[0]]), TEST, TRAIN)
        return super().given_split(table)
