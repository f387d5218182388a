"""UT Zappos50K (Yu and Grauman, CVPR 2014), for non-commercial use."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd
from filelock import FileLock
from torch.hub import download_url_to_file

from mdc_lightning.data.image_table import ImageDataModule
from mdc_lightning.data.label_cells import OTHER
from mdc_lightning.errors import InputError, check
from mdc_lightning.inputs.paths import find_images
from mdc_lightning.inputs.roles import Wishes
from mdc_lightning.schema import Schema
from mdc_lightning.tables.reading import need_column, read_table
from mdc_lightning.tables.table import Table

_KEPT = {"Closure": 10, "SubCategory": 12}


class ZapposDataModule(ImageDataModule):
    """Shoes labelled by ``closure`` (11 classes) and ``subcategory`` (13): the commonest ones, and ``other``.

    The split is random, as in the paper. One product has several photos, so ``group: product`` is stricter.

    Args:
        root: A folder with ``ut-zap50k-data`` and ``ut-zap50k-images`` (or ``-images-square``), zipped or not.
        download: Fetch the archives that are absent from ``url``.
        url: Where the archives are published.
    """

    def __init__(
        self,
        root: str,
        download: bool = False,
        url: str = "https://vision.cs.utexas.edu/projects/finegrained/utzap50k",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.root, self.download, self.url = Path(root).expanduser(), download, url
        self.source = self.path = self.root / "ut-zap50k-data" / "meta-data.csv"

    def read(self, model: Schema | None) -> pd.DataFrame:
        self._unpacked("ut-zap50k-data")
        folder = self._unpacked("ut-zap50k-images", "ut-zap50k-images-square")
        # Brand folders are spelled differently from one archive to another, but file names are unique.
        found = {path.name: path.relative_to(self.root).as_posix() for path in find_images(folder)}
        published = read_table(self.path, self.dialect)
        ids = published[need_column(published.columns, "CID", self.path)]
        files = ids.str.replace("-", ".") + ".jpg"
        table = pd.DataFrame({"image": files.map(found).fillna(files), "product": ids.str.partition("-")[0]})
        for name, kept in _KEPT.items():
            column = published[need_column(published.columns, name, self.path)]
            commonest = column[column != ""].value_counts().sort_index().nlargest(kept).index
            table[name.lower()] = column.where(column.isin(["", *commonest]), OTHER)
        return table

    def wishes(self, table: Table) -> Wishes:
        return replace(super().wishes(table), labels=self.label_names or [name.lower() for name in _KEPT])

    def _unpacked(self, *names: str) -> Path:
        """The first of these folders that is there, or else can be had from its archive."""
        for name in names:
            if (self.root / name).is_dir():
                return self.root / name
        archives = [self.root / f"{name}.zip" for name in names]
        archive = next((path for path in archives if path.is_file()), archives[0])
        check(
            archive.is_file() or self.download,
            f"{self.root} lacks {archive.name}. Get it from {self.url}, or set --data.download true.",
        )
        folder, scratch = self.root / archive.stem, self.root / ".unpacking"
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / ".lock"):
                if not archive.is_file():
                    download_url_to_file(f"{self.url}/{archive.name}", str(archive))
                if not folder.is_dir():
                    with ZipFile(archive) as packed:
                        packed.extractall(scratch)
                    (scratch / archive.stem).rename(folder)
        except (OSError, BadZipFile) as error:
            raise InputError(f"Cannot get {folder.name} from {archive}: {error}") from error
        return folder
