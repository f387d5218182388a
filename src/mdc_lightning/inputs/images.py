"""Decoding photos. Training and prediction share this one loader."""

import io
import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mdc_lightning.inputs.levels import Levels, is_deep, to_eight_bits


@dataclass(frozen=True)
class Absent:
    """A photo that a table names, and the reason why there is no file for it."""

    name: str
    reason: str

    def __str__(self) -> str:
        return self.name


Photo = str | Path | bytes | Image.Image | np.ndarray | Absent

MAX_PIXELS = 170_000_000
RESIZE_RULE = (
    "Decode a JPEG at the smallest scale that leaves twice the size (Pillow's draft), apply the EXIF "
    "orientation, lay transparency on white, convert to 8-bit RGB, and stretch to the size, bicubic."
)
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
# By EXIF's orientation, what sets a photo upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _open(file: str | Path | bytes, formats: tuple[str, ...]) -> Image.Image:
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=formats)


def open_photo(file: str | Path | bytes | Absent, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Read the header of a file, or of its bytes. Formats that Pillow hands to other programs are not tried."""
    if isinstance(file, Absent):
        raise ValueError(file.reason)
    try:
        image = _open(file, _FORMATS)
    except UnidentifiedImageError:  # Only now is the decoder of HEIC worth its import.
        _register_heif()
        image = _open(file, ("HEIF",))
    if image.width * image.height > max_pixels:
        image.close()
        raise Image.DecompressionBombError
    return image


def orientation(image: Image.Image) -> int:
    """EXIF's number, however it is typed, and whatever is wrong with the other tags. It is 1 for an upright photo."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        value = value[0] if isinstance(value, tuple | bytes) else value
        return int(value.strip("\0") if isinstance(value, str) else value)
    except Exception:  # A parser of damaged tags raises many kinds.
        return 1


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's own function also writes the tags back, which fails on one of a wrong type."""
    image.load()  # This sets a TIFF upright already.
    turn = _TURNS.get(orientation(image))
    return image if turn is None else image.transpose(turn)


def channels_last(pixels: np.ndarray) -> np.ndarray:
    """One photo, from torch's order of axes or Pillow's, as ``(height, width, channels)`` or if grey without them."""
    if pixels.ndim == 3 and len(pixels) in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def load_image(photo: Photo, size: int, levels: Levels | None = None, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """``(size, size, 3)`` uint8, by ``RESIZE_RULE``. ``levels`` are black and white in a photo of over 8 bits."""
    if isinstance(photo, np.ndarray):
        if photo.ndim != 2 and (photo.dtype != np.uint8 or photo.shape[2:] not in ((3,), (4,))):
            raise ValueError(f"a {photo.dtype} array of shape {photo.shape}; give uint8 (height, width, 3)")
        photo = Image.fromarray(photo)
    if isinstance(photo, Image.Image):
        return _resize(_upright(photo), size, levels)
    with open_photo(photo, max_pixels) as image:
        image.draft("RGB", (2 * size, 2 * size))
        return _resize(_upright(image), size, levels)


def _resize(image: Image.Image, size: int, levels: Levels | None) -> np.ndarray:
    if is_deep(image):
        image = Image.fromarray(to_eight_bits(np.asarray(image), levels))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def load_images(photos: Sequence[Photo], size: int, levels: Levels | None = None) -> tuple[np.ndarray, dict[int, str]]:
    """Decode in parallel.

    Returns:
        ``(photos, size, size, 3)`` uint8, and by position why a photo could not be read. The caller must not
        use the pixels at those positions.
    """
    if len(photos) and all(_is_loaded(photo, size) for photo in photos):
        return np.array(photos), {}
    pixels = np.zeros((len(photos), size, size, 3), dtype=np.uint8)
    errors = {}

    def decode(positions: Iterable[int]) -> None:
        for position in positions:
            try:
                with np.errstate(all="ignore"):
                    pixels[position] = load_image(photos[position], size, levels, MAX_PIXELS)
            except Exception as error:  # Decoders raise many kinds for a damaged file.
                errors[position] = why_unreadable(error, MAX_PIXELS)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = max(1, min(cores, 16, len(photos)))
    # `catch_warnings` is not safe in a thread, and this runs in one while batches are decoded ahead.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(decode, (range(first, len(photos), workers) for first in range(workers))))
    return pixels, dict(sorted(errors.items()))


def _is_loaded(photo: Photo, size: int) -> bool:
    return isinstance(photo, np.ndarray) and photo.dtype == np.uint8 and photo.shape == (size, size, 3)


def why_unreadable(error: Exception, max_pixels: int = MAX_PIXELS) -> str:
    """What :func:`load_image` raised, in the user's terms."""
    if isinstance(error, FileNotFoundError | IsADirectoryError):
        return "no such file"
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a known format"
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {max_pixels:,} pixels"
    return str(error) or type(error).__name__
