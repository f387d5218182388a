"""Med and Calligraphy, which are not public: whoever holds a copy supplies it as a table of photos."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from mdc_lightning.data.image_table import ImageDataModule
from mdc_lightning.errors import check
from mdc_lightning.inputs.roles import Wishes
from mdc_lightning.schema import Schema
from mdc_lightning.tables.markers import Markers
from mdc_lightning.tables.reading import need_column, read_table
from mdc_lightning.tables.table import Table


class _SuppliedDataModule(ImageDataModule):
    dimensions: ClassVar[dict[str, int]]

    def __init__(self, root: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.root = Path(root).expanduser()
        self.source = self.path = self.root / "labels.csv"

    def read(self, model: Schema | None) -> pd.DataFrame:
        wanted = ", ".join(f"{name} ({count} classes)" for name, count in self.dimensions.items())
        check(
            self.path.is_file(),
            f"This data set is not public and cannot be downloaded. Supply {self.path} with the columns image "
            f"(a path from that folder), {wanted}, and optionally split.",
        )
        table = read_table(self.path, self.dialect)
        for name, count in self.dimensions.items():
            found = len(
                set(table[need_column(table.columns, name, self.path)]) - {"", *Markers().plus(*self.missing).labels}
            )
            check(
                found == count or model,
                f"{self.path}: {name!r} has {found} classes, but the paper's has {count}. "
                "For other data, use ImageTableDataModule.",
            )
        return table

    def wishes(self, table: Table) -> Wishes:
        return replace(super().wishes(table), labels=self.label_names or list(self.dimensions))


class MedDataModule(_SuppliedDataModule):
    """The IMAM paper's 4,567 photos of blood samples.

    Args:
        root: The folder that holds ``labels.csv``.
    """

    dimensions: ClassVar = {"hemolysis": 4, "lipemia": 5, "jaundice": 2}


class CalligraphyDataModule(_SuppliedDataModule):
    """The IMAM paper's 23,195 images of Chinese calligraphy.

    Args:
        root: The folder that holds ``labels.csv``.
    """

    dimensions: ClassVar = {"calligraphy": 14, "font_type": 5}
