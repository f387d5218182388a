"""Finding and decoding photos. Training and prediction share this one loader."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps, UnidentifiedImageError

from mdc_lightning.data.tables import need_column
from mdc_lightning.errors import InputError, note

Photo = str | Path | Image.Image | np.ndarray

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
SUFFIXES += (".heic", ".heif")  # Pillow cannot read these, but they must get an error rather than be passed over.
MAX_PIXELS = 170_000_000
RESIZE_RULE = (
    "Decode a JPEG at the smallest scale that leaves twice the size (Pillow's draft), apply the EXIF "
    "orientation, lay transparency on white, convert to 8-bit RGB, and stretch to the size, bicubic."
)
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def open_photo(path: str | Path) -> Image.Image:
    """Read a photo's header. Formats that Pillow hands to other programs are not tried."""
    return Image.open(path, formats=_FORMATS)


def load_image(photo: Photo, size: int) -> np.ndarray:
    """``(size, size, 3)`` uint8, by ``RESIZE_RULE``."""
    if isinstance(photo, np.ndarray):
        if photo.ndim != 2 and (photo.dtype != np.uint8 or photo.shape[2:] not in ((3,), (4,))):
            raise ValueError(f"a {photo.dtype} array of shape {photo.shape}; give uint8 (height, width, 3)")
        photo = Image.fromarray(photo)
    if isinstance(photo, Image.Image):
        return _resize(ImageOps.exif_transpose(photo), size)
    with open_photo(photo) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft("RGB", (2 * size, 2 * size))
        ImageOps.exif_transpose(image, in_place=True)
        return _resize(image, size)


def _eight_bits(values: np.ndarray) -> Image.Image:
    """The scale is the format's, not the photo's own range, since brightness may be what tells the classes apart."""
    top = float(values.max())
    white = 65535 if values.dtype.kind != "f" else 1 if top <= 1.1 else 255
    if not top <= 1.1 * white or 0 < top < white / 128:
        raise ValueError(f"its values reach {top:g}, where white is {white}; rescale it")
    if 0 < top < white / 16:
        note(f"Some photos are nearly black, as white is {white}. If they hold 10 or 12 bits, rescale them to 16.")
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _resize(image: Image.Image, size: int) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def load_images(photos: Sequence[Photo], size: int) -> tuple[np.ndarray, dict[int, str]]:
    """Decode in parallel.

    Returns:
        ``(photos, size, size, 3)`` uint8, and by position why a photo could not be read. The caller must not
        use the pixels at those positions.
    """
    pixels = np.zeros((len(photos), size, size, 3), dtype=np.uint8)
    errors = {}

    def decode(positions: Iterable[int]) -> None:
        for position in positions:
            try:
                pixels[position] = load_image(photos[position], size)
            except Exception as error:  # Decoders raise many kinds for a damaged file.
                errors[position] = _reason(error)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = max(1, min(cores, 16, len(photos)))
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(workers) as pool:
        list(pool.map(decode, (range(first, len(photos), workers) for first in range(workers))))
    return pixels, dict(sorted(errors.items()))


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError | IsADirectoryError):
        return "no such file"
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a known format"
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {MAX_PIXELS:,} pixels"
    return str(error) or type(error).__name__


def find_images(folder: Path) -> Iterator[Path]:
    """Every photo under a folder, in the order of their names, without hidden files and folders."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename} ({error.strerror}).")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        # A link may lead back to a folder above it.
        if here != folder and here.is_symlink() and any(map(here.samefile, here.absolute().parents)):
            folders.clear()
            continue
        folders[:] = sorted(f for f in folders if not f.startswith((".", "__MACOSX", "@eaDir")))
        yield from (here / f for f in sorted(files) if f.lower().endswith(SUFFIXES) and f[0] != ".")


def pattern_columns(pattern: str) -> list[str]:
    """The columns that a pattern such as ``images/{id}.jpg`` names."""
    if not (names := _PLACEHOLDER.findall(pattern)):
        raise InputError(f"image_pattern {pattern!r} must name a column in braces, as in 'images/{{id}}.jpg'.")
    return names


def image_names(table: pd.DataFrame, pattern: str, source: object) -> pd.Series:
    """Each row's image as the table gives it."""
    names = pd.Series("", index=table.index, dtype="str")
    for position, part in enumerate(_PLACEHOLDER.split(pattern)):
        names += table[need_column(table.columns, part, source)] if position % 2 else part
    return names


def locate(names: Iterable[str], root: Path) -> list[str]:
    """Turn names, relative to ``root`` or absolute and with either kind of slash, into paths."""
    # Plain strings: a Path for each of a million rows costs seconds.
    return [os.path.join(root, name.replace("\\", "/")) for name in names]  # noqa: PTH118


def holds_images(column: pd.Series) -> bool:
    """Whether most of a column's cells end like a photo's file name."""
    return bool(column.head(200).str.lower().str.endswith(SUFFIXES).mean() > 0.5)
