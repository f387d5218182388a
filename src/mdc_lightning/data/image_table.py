"""Any table of photos and labels, or a folder tree whose folders name the classes."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.data.augment import random_flip, random_shift
from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.batches import Batch
from mdc_lightning.data.cache import Photos, cached_photos
from mdc_lightning.data.columns import plausible_labels
from mdc_lightning.data.images import (
    image_names,
    load_image,
    locate,
    open_photo,
    pattern_columns,
)
from mdc_lightning.data.splits import UNUSED
from mdc_lightning.data.tables import find_column, need_column, read_table
from mdc_lightning.data.trees import read_tree
from mdc_lightning.errors import InputError, check, note

_SIZES = range(8, 1025)


class ImageDataModule(TableDataModule):
    """What all sets of photos share: their size, their cache and their augmentation.

    Args:
        image_size: Photos are stretched to this square. None takes their own size, up to ``max_image_size``.
        max_image_size: See ``image_size``.
        shift: In training, move each photo by up to this many pixels.
        flip: In training, mirror half the photos. Off by default, since it turns a b into a d.
        skip_unreadable: Leave out the rows whose photo cannot be read, and count them, rather than stop.
        max_cache_gb: A set that is larger when decoded, or too large for the disk, is read from its files.
    """

    root = Path()

    def __init__(
        self,
        image_size: int | None = 32,
        max_image_size: int = 64,
        shift: int = 2,
        flip: bool = False,
        skip_unreadable: bool = False,
        max_cache_gb: float = 50.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        size = max_image_size if image_size is None else image_size
        check(size in _SIZES, f"The image size is {size}; it must be from {_SIZES[0]} to {_SIZES[-1]}.")
        check(shift >= 0, f"shift is {shift}; it cannot be negative.")
        self.image_size, self.max_image_size, self.shift, self.flip = image_size, max_image_size, shift, flip
        self.skip_unreadable, self.max_cache_gb = skip_unreadable, max_cache_gb

    @property
    def pattern(self) -> str:
        """What makes a row's path from its cells."""
        return "{image}"

    @property
    def augments(self) -> bool:
        return bool(self.shift or self.flip)

    @cached_property
    def names(self) -> pd.Series:
        """Each row's image as the table gives it."""
        return image_names(self.table, self.pattern, self.source).rename("image")

    @cached_property
    def paths(self) -> list[str]:
        return locate(self.names, self.root.absolute())

    @cached_property
    def size(self) -> int:
        if self.earlier:
            check(
                self.earlier["inputs"]["kind"] == "image",
                f"The model takes feature rows, but {self.source} has photos.",
            )
        if self.earlier and (self.adopted or self.image_size is None):
            return self.earlier["inputs"]["shape"][0]
        return self.image_size or min(self.max_image_size, max(32, 16 * round(self.own_size() / 16)))

    def own_size(self) -> float:
        """The longer side of a typical photo."""
        sides = []
        for path in sorted(self.paths)[:: max(1, len(self.paths) // 64)]:
            with suppress(Exception), open_photo(path) as image:  # Decoding names the unreadable ones.
                sides.append(max(image.size))
        return median(sides or [0])

    @cached_property
    def photos(self) -> Photos:
        return cached_photos(self.paths, self.size, self.max_cache_gb * 1e9)

    @cached_property
    def unreadable(self) -> list[int]:
        """The positions of the rows that are skipped."""
        errors = self.photos.errors
        if errors and (not self.skip_unreadable or len(errors) == len(self.table)):
            lines = [f"  row {self.names.index[i]}: {self.names.iloc[i]!r}: {errors[i]}" for i in list(errors)[:8]]
            raise InputError(
                "\n".join([f"{self.source}: {len(errors):,} of {len(self.table):,} photos cannot be read.", *lines])
                + f"\nPaths start from {self.root.absolute()}. Mend them, or set --data.skip_unreadable true."
            )
        if errors:
            note(f"{self.source}: skipping {len(errors):,} of {len(self.table):,} rows, whose photos cannot be read.")
        return list(errors)

    @cached_property
    def inputs(self) -> Any:
        return self.photos if self.photos.pixels is None else self.photos.pixels

    @cached_property
    def digests(self) -> np.ndarray:
        return self.photos.digests

    def describe_inputs(self) -> dict[str, Any]:
        return {"kind": "image", "shape": [self.size, self.size, 3], "pattern": self.pattern}

    @property
    def key_columns(self) -> list[str]:
        return [need_column(self.table.columns, name, self.source) for name in pattern_columns(self.pattern)]

    def default_labels(self, others: list[str]) -> list[str]:
        known = [find_column(others, name) for name in self.earlier_labels]
        new = plausible_labels(self.table, [name for name in others if name not in known], self.source)
        return [name for name in others if name in known + new]

    def links(self) -> list[np.ndarray]:
        links, photos = super().links(), pd.factorize(self.digests)[0]
        photos[self.unreadable] = -1
        return [*links, photos]

    def given_split(self) -> np.ndarray:
        given = super().given_split()
        given[self.unreadable] = UNUSED
        return given

    def keys(self, rows: np.ndarray) -> pd.Series:
        return self.names.iloc[rows].reset_index(drop=True)

    def preview(self, row: int) -> np.ndarray:
        """A row's photo at a size for people to look at."""
        return load_image(self.paths[row], 128)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if self.trainer is None or not self.trainer.training:
            return batch
        photos = random_shift(batch.inputs, self.shift) if self.shift else batch.inputs
        return batch._replace(inputs=random_flip(photos) if self.flip else photos)


class ImageTableDataModule(ImageDataModule):
    """A table with a column of image paths and some label columns; by default, all the other columns.

    Args:
        table: The table's path. A folder stands for the table that its tree spells out, as in
            ``<type>/<colour>/photo.jpg``; ``labels`` then names the levels.
        image_column: The column of paths, which are absolute or start from the table's folder.
        image_pattern: Makes the paths from other columns instead, as in ``images/{id}.jpg``.
    """

    def __init__(
        self, table: str, image_column: str = "image", image_pattern: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.source = self.path = Path(table).expanduser()
        self.root = self.path if self.path.is_dir() else self.path.parent
        self.given_pattern = image_pattern or f"{{{image_column}}}"

    def read(self) -> pd.DataFrame:
        if self.path.is_dir():
            return read_tree(self.path, self.label_names or self.earlier_labels, bool(self.adopted))
        return read_table(self.path, self.encoding)

    @property
    def pattern(self) -> str:
        """The user's; or for a table with no ``image`` column, that of an earlier model."""
        if self.earlier and self.given_pattern == "{image}" and not find_column(self.table.columns, "image"):
            return self.earlier["inputs"].get("pattern", self.given_pattern)
        return self.given_pattern
