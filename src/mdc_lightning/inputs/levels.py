"""Black and white in photos of more than 8 bits.

The scale is one for the whole set, never a photo's own, since brightness may be what tells the classes apart.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from mdc_lightning.errors import check, note

Levels = tuple[float, float]

_SIXTEEN_BITS = 65535
_HEADROOM = 0.05


def is_deep(image: Image.Image) -> bool:
    """Whether a photo is grey, in 16 or 32 bits or in floating point."""
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: Image.Image) -> bool:
    """Of these, Pillow keeps only the upper 8 of the 16 bits."""
    return not is_deep(image) and any(";16" in str(tile.args) for tile in getattr(image, "tile", []))


def _extremes(values: np.ndarray) -> Levels:
    """The darkest and the brightest patch of 2×2 pixels, so that a dead or a hot pixel does not count."""
    corners = np.stack([values[:-1, :-1], values[1:, :-1], values[:-1, 1:], values[1:, 1:]])
    darkest, brightest = float(np.nanmin(corners.max(0))), float(np.nanmax(corners.min(0)))
    return (darkest, brightest) if darkest < brightest else (float(np.nanmin(values)), float(np.nanmax(values)))


def find_levels(images: Iterable[Image.Image], source: object) -> Levels | None:
    """The range that a set's deep photos use, or None if it has none. Only those are decoded."""
    grey, colour = [], []
    for image in images:
        try:
            if _is_deep_colour(image):
                colour.append(_extremes(np.asarray(image.convert("RGB")).max(2))[1])
            elif is_deep(image):
                grey.append(_extremes(np.asarray(image)))
        except (OSError, ValueError):  # Decoding the set names the unreadable ones.
            continue
    check(
        not colour or max(colour) >= 64,
        f"{source}: its 16-bit colour photos use only the darkest quarter of their range, as 10, 12 or 14 bits do, "
        "and would lose most of their shades. Rescale them to the full 16 bits, or to 8.",
    )
    ranges = np.array([levels for levels in grey if np.isfinite(levels).all()])
    if not len(ranges) or ranges.min() == ranges.max():
        return None
    black, white = float(ranges.min()), float(ranges.max())
    headroom = _HEADROOM * (white - black)
    return black - headroom, white + headroom


def to_eight_bits(values: np.ndarray, levels: Levels | None) -> np.ndarray:
    """Scale a deep photo by its set's levels, or failing those by its format's."""
    black, white = levels or _format_levels(values)
    scaled = (values.astype(np.float64) - black) * (255 / (white - black))
    if levels and not -255 <= np.median(scaled) <= 2 * 255:
        raise ValueError(f"its values lie far outside {black:g} to {white:g}, the training photos' range; rescale it")
    return scaled.round().clip(0, 255).astype(np.uint8)


def _format_levels(values: np.ndarray) -> Levels:
    top = float(values.max())
    white = _SIXTEEN_BITS if values.dtype.kind != "f" else 1 if top <= 1.1 else 255
    if not top <= 1.1 * white or 0 < top < white / 128:
        raise ValueError(f"its values reach {top:g}, where white is {white}; rescale it")
    if 0 < top < white / 16:
        note(f"Some photos are nearly black, as white is {white}. If they hold 10 or 12 bits, rescale them to 16.")
    return 0, white
