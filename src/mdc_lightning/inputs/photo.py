"""A photo."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from PIL import Image

from mdc_lightning.addresses import is_address
from mdc_lightning.errors import check
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.cache import Photos, cached
from mdc_lightning.inputs.described_folders import read_folder
from mdc_lightning.inputs.finding import find_photos
from mdc_lightning.inputs.images import RESIZE_RULE, Photo, channels_last, load_images, open_photo, orientation
from mdc_lightning.inputs.levels import Levels, find_levels
from mdc_lightning.inputs.paths import IMAGE_COLUMN, SUFFIXES, choose_pattern, find_images, shown_names, written_names
from mdc_lightning.inputs.sketches import Sketches
from mdc_lightning.tables.embedded import shown_name
from mdc_lightning.tables.table import Table

NAME = "image"
_SIZE_SAMPLE, _LEVEL_SAMPLE = 64, 500
_PREVIEW_SIZE = 128
_QUARTER_TURNS = (5, 6, 7, 8)  # Among EXIF's orientations.


@dataclass(frozen=True)
class PhotoInput(Input):
    """A square of 8-bit RGB pixels, by the one resize rule.

    Attributes:
        size: Of a side, in pixels.
        pattern: What made the training photos' paths from their rows' cells.
        levels: Black and white in the training photos, if they had over 8 bits.
    """

    size: int = 32
    pattern: str = IMAGE_COLUMN
    levels: Sequence[float] | None = None

    kind: ClassVar = "photo"
    backbone: ClassVar = "resnet18"
    rarely_repeats: ClassVar = True

    def pattern_for(self, table: Table) -> str:
        """What makes the paths in some table, which may have other columns than the training table had."""
        return choose_pattern(table, self.pattern)

    def cells(self, table: Table) -> pd.Series:
        """What finds each row's photo."""
        if table.attached is not None:  # No pattern makes these names.
            return table.cells[NAME]
        return written_names(table, self.pattern_for(table))

    def names(self, table: Table) -> list[str]:
        """Of all the photos that a table has."""
        return self.cells(table).tolist()

    def paths(self, table: Table) -> list[Photo]:
        """Those photos, in the order of their names."""
        names = self.names(table)
        named = zip(names, find_photos(names, table), strict=True)
        return [file for _, file in sorted(named, key=lambda pair: shown_name(pair[0]).replace("\\", "/"))]

    def suited_to(self, table: Table, size: int | None, min_size: int, max_size: int) -> Self:
        """Look at a sample of a table's photos, for their levels and, unless ``size`` is given, their size."""
        paths = self.paths(table)
        if size is None:
            longer_side = median([max(image.size) for image in _sample(paths, _SIZE_SAMPLE)] or [0])
            size = min(max_size, max(min_size, 16 * round(longer_side / 16)))
        levels = find_levels(_sample(paths, _LEVEL_SAMPLE), table.source)
        return replace(self, size=size, levels=levels and list(levels))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size, self.size, 3

    @property
    def black_and_white(self) -> Levels | None:
        """The ``levels`` as a pair."""
        return (self.levels[0], self.levels[1]) if self.levels else None

    def keys(self, table: Table) -> pd.Series:
        return self.cells(table) if table.attached is not None else shown_names(self.cells(table))

    def read(self, table: Table) -> Any:
        return self.decode(find_photos(self.names(table), table) if table.photos is None else own_photos(table), table)

    def decode(self, files: Sequence[Photo], table: Table) -> Photos:
        """Through the cache, if the table uses one."""
        photos = Photos(files, self.size, self.black_and_white)
        if table.cache_bytes is not None:
            return cached(photos, table.cache_bytes)
        pixels, errors = load_images(files, self.size, photos.levels)
        return replace(photos, pixels=pixels, errors=errors)

    def encode(self, values: Any, table: Table) -> Any:
        return values.pixels if isinstance(values.pixels, np.ndarray) else values

    def identify(self, values: Any) -> np.ndarray:
        assert values.digests is not None
        return values.digests

    def sketch(self, values: Any) -> Sketches | None:
        return None if values.sketches is None else Sketches(values.sketches, np.arange(len(values.sketches)))

    def errors(self, values: Any) -> dict[int, str]:
        return values.errors

    def picture(self, values: Any, row: int) -> np.ndarray | None:
        """From the photo's file; or, if that is gone, as the model saw it."""
        (larger,), errors = load_images([values.files[row]], _PREVIEW_SIZE, values.levels)
        if not errors:
            return larger
        return None if values.pixels is None else values.pixels[row]

    def tabulate(self, items: Any, rows: int) -> Iterator[Table] | None:
        """``items`` is a folder, or one or several photos: paths, the bytes of files, Pillow images or arrays."""
        if isinstance(items, str | Path):
            path = Path(items).expanduser()
            if path.is_dir() and (cells := read_folder(path, unlisted=True)) is not None:
                return iter([Table(cells, path, path)])
            if path.is_dir():
                return _tables(_photos_under(path), rows)
            return _tables([path], rows) if path.suffix.lower() in SUFFIXES else None
        items = _from_torch(items)
        single = isinstance(items, bytes | bytearray | memoryview | io.IOBase | Image.Image)
        return _tables([items] if single or (isinstance(items, np.ndarray) and items.ndim < 4) else items, rows)

    def describe(self) -> dict[str, Any]:
        return {"image_size": self.size, "resize": RESIZE_RULE} | ({"levels": self.levels} if self.levels else {})


def own_photos(table: Table) -> list[Photo]:
    """The photos that came in place of a table. A path is taken as it is, and an address is fetched."""
    photos = table.photos or []
    addresses = [own for own in photos if isinstance(own, str) and is_address(own)]
    fetched = dict(zip(addresses, find_photos(addresses, table), strict=True))
    return [fetched.get(own, own) if isinstance(own, str) else own for own in photos]


def is_photo_entry(entry: str) -> bool:
    """Whether a batch holds photos under this name."""
    return entry.partition(".")[0] == NAME


def usual_aspect(paths: Sequence[Photo]) -> float:
    """The median of width over height in a sample of some photos, as they are shown."""
    aspects = []
    for image in _sample(paths, _SIZE_SAMPLE):
        on_its_side = orientation(image) in _QUARTER_TURNS
        aspects.append(image.height / image.width if on_its_side else image.width / image.height)
    return round(median(aspects or [1.0]), 2)


def _sample(paths: Sequence[Any], about: int) -> Iterator[Image.Image]:
    for path in paths[:: max(1, len(paths) // about)]:
        try:
            image = open_photo(path)
        except Exception:  # Decoding the set names the unreadable ones.
            continue
        with image:
            yield image


def _photos_under(folder: Path) -> Iterator[Path]:
    found = find_images(folder)
    first = list(islice(found, 1))
    check(first, f"There are no photos under {folder}.")
    return chain(first, found)


def _tables(items: Iterable[Any], rows: int) -> Iterator[Table]:
    numbered = enumerate(items)
    while some := list(islice(numbered, rows)):
        names = [str(item if isinstance(item, str | Path) else number) for number, item in some]
        # A file name need not be valid text, but a table's cell must.
        cells = pd.DataFrame({NAME: [name.encode(errors="backslashreplace").decode() for name in names]}, dtype="str")
        yield Table(cells, "The list of photos", pattern=IMAGE_COLUMN, photos=[_as_photo(item) for _, item in some])


def _from_torch(item: Any) -> Any:
    return item.cpu().numpy() if hasattr(item, "cpu") else item


def _as_photo(item: Any) -> Photo:
    if isinstance(item := _from_torch(item), np.ndarray):
        return channels_last(item)
    if isinstance(item, io.IOBase):
        return item.read()
    return bytes(item) if isinstance(item, bytearray | memoryview) else item
