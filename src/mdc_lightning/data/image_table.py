"""Any table of photos and labels, or a folder tree whose folders name the classes."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from mdc_lightning.addresses import without_secrets
from mdc_lightning.data.augment import augmented, random_shift, transformed, with_photos_changed
from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.batches import Batch
from mdc_lightning.data.encoded import as_feature_table
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.album import AlbumInput
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.described_folders import read_folder
from mdc_lightning.inputs.paths import choose_pattern, given_pattern, lists_photos, pattern_columns
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.inputs.roles import Wishes
from mdc_lightning.inputs.trees import has_classes, read_tree
from mdc_lightning.networks.encoder import SIZE_STEP, Encoder, find_weights
from mdc_lightning.schema import Schema
from mdc_lightning.tables.frames import DATAFRAME, TableSource, frame_cells
from mdc_lightning.tables.reading import find_column, read_table
from mdc_lightning.tables.sheets import photo_root
from mdc_lightning.tables.table import Table

_SIZES = range(8, 1025)


class ImageDataModule(TableDataModule):
    """What all sets of photos share: their size, their cache and their augmentation.

    Args:
        image_size: Photos are stretched to this square. None takes their own size, up to ``max_image_size``.
        max_image_size: See ``image_size``.
        shift: In training, move each photo by up to this many pixels.
        flip: In training, mirror half the photos. Off by default, since it turns a b into a d.
        skip_unreadable: Leave out the rows whose photo cannot be read, and count them, rather than stop.
        max_cache_gb: A set that is larger when decoded, or too large for the cache or the disk, is read from its files.
        max_megapixels: Where ``image_size`` is None, a large set's photos shrink until together they have no more than
            this, which bounds the work. They stay at least 112 pixels.
        min_image_size: Where ``image_size`` is None, smaller photos are enlarged to this.
        encoder: A timm model whose frozen features take the photos' place, so that methods are compared in seconds.
            Models of such data take those features, and cannot label photos.
        encoder_weights: A folder that holds its ``model.safetensors``, in place of a download.
        transform: In training, applied to each photo, a uint8 ``(3, size, size)`` tensor. A list is applied in order.

    Attributes:
        pattern: What makes a row's path from its cells, where the user has said so.
    """

    pattern: str | None = None

    def __init__(
        self,
        image_size: int | None = 32,
        max_image_size: int = 64,
        shift: int = 2,
        flip: bool = False,
        skip_unreadable: bool = False,
        max_cache_gb: float = 50.0,
        max_megapixels: float | None = None,
        min_image_size: int = 32,
        encoder: str | None = None,
        encoder_weights: str | None = None,
        transform: torch.nn.Module | list[torch.nn.Module] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        size = max_image_size if image_size is None else image_size
        check(size in _SIZES, f"The image size is {size}; it must be from {_SIZES[0]} to {_SIZES[-1]}.")
        check(shift >= 0, f"shift is {shift}; it cannot be negative.")
        self.image_size, self.max_image_size, self.shift, self.flip = image_size, max_image_size, shift, flip
        self.skip_unreadable, self.max_cache_gb = skip_unreadable, max_cache_gb
        self.max_megapixels, self.min_image_size = max_megapixels, min_image_size
        self.encoder, self.encoder_weights = encoder, encoder_weights
        self.transforms = transform if isinstance(transform, list) else [transform] if transform else []

    @property
    def augments(self) -> bool:
        return bool(self.shift or self.flip or self.transforms) and not self.encoder

    @property
    def _parent_photo(self) -> PhotoInput | None:
        found = self.parent_schema.inputs.get(photo.NAME) if self.parent_schema else None
        return found if isinstance(found, PhotoInput) else None

    def open_table(self, model: Schema | None = None) -> Table:
        check(not model or photo.NAME in model.inputs, f"The model takes feature rows, but {self.source} has photos.")
        return replace(super().open_table(model), pattern=self.pattern, cache_bytes=self.max_cache_gb * 1e9)

    def photo_pattern(self, table: Table) -> str:
        return self._parent_photo.pattern_for(table) if self._parent_photo else choose_pattern(table)

    def wishes(self, table: Table) -> Wishes:
        return replace(super().wishes(table), photo=pattern_columns(self.photo_pattern(table)))

    def create_photo(self, table: Table) -> PhotoInput:
        """The main photo input of a model with no parent, at any size."""
        plain = PhotoInput(photo.NAME, pattern=self.photo_pattern(table))
        if len(self.roles.inputs) == 1 and not lists_photos(plain.cells(table)):
            return plain
        beside = [name for name in self.roles.inputs if name != photo.NAME]
        return AlbumInput(photo.NAME, pattern=plain.pattern, beside=beside)

    def photo_aspect(self) -> float:
        """How many times as wide as high the photos usually are."""
        return photo.usual_aspect(self.create_photo(self.roles.table).paths(self.roles.table))

    def create_inputs(self) -> dict[str, Input]:
        table, parent, inputs = self.roles.table, self._parent_photo, super().create_inputs()
        inputs[photo.NAME] = replace(parent, pattern=self.photo_pattern(table)) if parent else self.create_photo(table)
        photos = {name: own for name, own in inputs.items() if isinstance(own, PhotoInput)}
        if parent:
            return inputs | {name: replace(own, size=self.image_size or own.size) for name, own in photos.items()}
        return inputs | self.suit_photos(photos, table)

    def suit_photos(self, photos: dict[str, PhotoInput], table: Table) -> dict[str, PhotoInput]:
        """Settle what depends on the photos themselves. All get the size of the main one."""
        size, largest, suited = self.image_size, self.max_image_size, {}
        if self.max_megapixels:
            count = sum(len(own.names(table)) for own in photos.values())
            affordable = math.sqrt(1e6 * self.max_megapixels / max(1, count))
            largest = min(largest, SIZE_STEP * max(2, int(affordable / SIZE_STEP)))
        for name, own in photos.items():
            suited[name] = own.suited_to(table, size, self.min_image_size, largest)
            size = suited[name].size
        return suited

    def prepare(self) -> PreparedTable:
        if not self.encoder:
            return super().prepare()
        weights, table = find_weights(self.encoder, self.encoder_weights), super().prepare()
        encoder = Encoder(self.encoder, table.schema.photo_size, weights)
        return as_feature_table(table, encoder.to(self.device))

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if self.trainer is None or not self.trainer.training or not self.augments:
            return batch
        return with_photos_changed(batch, self._augmented)

    def _augmented(self, photos: torch.Tensor) -> torch.Tensor:
        photos = random_shift(photos, self.shift) if self.shift else photos
        photos = augmented(photos, ["mirror"] if self.flip else [])
        return transformed(photos, self.transforms) if self.transforms else photos


class ImageTableDataModule(ImageDataModule):
    """A table with a column of image paths and some label columns; by default, all that look like classes.

    Args:
        table: The table's path, or a DataFrame. A folder stands for the table that its tree spells out, as in
            ``<type>/<colour>/photo.jpg``; ``labels`` then names the levels. A folder in one of Hugging
            Face's layouts stands for the tables in it.
        image_column: The column of paths, which are absolute or start from the table's folder. Where the table
            has no ``image``, its one column of photos is found.
        image_pattern: Makes the paths from other columns instead, as in ``images/{id}.jpg``.
        root: The folder that the paths start from instead. For a DataFrame, it is the working folder by default.
    """

    def __init__(
        self,
        table: TableSource,
        image_column: str = "image",
        image_pattern: str | None = None,
        root: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._cells = frame_cells(table) if isinstance(table, pd.DataFrame) else None
        self.path = Path() if isinstance(table, pd.DataFrame) else Path(table).expanduser()
        self.source = self.path if self._cells is None else DATAFRAME
        self.root = Path(root or (self.path if self.path.is_dir() else photo_root(self.path))).expanduser()
        self.pattern = given_pattern(None if image_column == "image" else image_column, image_pattern)
        check(
            without_secrets(image_pattern or "") == (image_pattern or ""),
            "image_pattern is kept in the config and the model, so its address cannot have a password or a query. "
            "Put the whole addresses in a column.",
        )

    def read(self, model: Schema | None) -> pd.DataFrame:
        if self._cells is not None:
            return self._cells
        if not self.path.is_dir():
            return read_table(self.path, self.dialect)
        known = model or self.parent_schema
        labels = self.label_names or (known.labels.column_names if known else [])
        if (described := read_folder(self.path, self.dialect)) is None:
            return read_tree(self.path, labels, unlabelled=bool(model))
        return self._tree_or_metadata(described, labels)

    def _tree_or_metadata(self, described: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
        """Folders that could be classes give the labels, unless the metadata's columns are asked for."""
        tree = None
        with suppress(InputError):  # Then the folders are no tree of these labels.
            tree = read_tree(self.path, labels)
        if tree is None or not has_classes(tree):
            return described
        has_labels = bool(labels) and all(find_column(described.columns, name) for name in labels)
        if has_labels or self.pattern or self.multi_valued:
            note(
                f"{self.path}: the labels come from its metadata. For those of its folders, give --labels with a new "
                "name for each level."
            )
            return described
        note(
            f"{self.path}: the labels come from its folders' names. For those of its metadata, name some of "
            f"{listed(described)} in --labels."
        )
        return tree
