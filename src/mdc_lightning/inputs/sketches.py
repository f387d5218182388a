"""Recognising a photo that was saved again or resized, by the coarsest waves of its brightness and colour."""

from typing import NamedTuple

import numpy as np

WIDTH = 44
_BRIGHTNESS_WAVES, _COLOUR_WAVES = 6, 2
_TO_YCBCR = np.array([[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], dtype=np.float32)
_STEPS_PER_LEVEL = 8

# Saving a thumbnail at JPEG quality 30, or at half its size, moves its sketch by up to 2.5 grey levels.
_FARTHEST_COPY = 3 * _STEPS_PER_LEVEL
# A copy is also far closer than the photo's other neighbours. This keeps a set of lookalikes from becoming one chain.
_NEIGHBOURS, _CLOSER = 16, 3
_SEARCHED_AXES = 10
_CHUNK = 8192


class Sketches(NamedTuple):
    """Some photos' ``(photos, WIDTH)`` sketches, and the ``(photos,)`` rows that they belong to."""

    values: np.ndarray
    rows: np.ndarray

    def shared_with(self, originals: "Sketches", most: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of rows, ours and those of ``originals``, that have a photo in common.

        A photo that over ``most`` of our rows have is left out.
        """
        if not len(self.rows) or not len(originals.rows):
            return self.rows[:0], self.rows[:0]
        found, original = near_copies(self.values, originals.values)
        is_rare = np.bincount(original)[original] <= most
        return self.rows[found[is_rare]], originals.rows[original[is_rare]]


def sketch(pixels: np.ndarray) -> np.ndarray:
    """From ``(photos, size, size, 3)`` uint8 to ``(photos, WIDTH)`` int16: the first terms of a cosine transform.

    The distance between two sketches is the root mean square difference of the blurred photos, whatever their size.
    """
    count, size = pixels.shape[:2]
    waves = np.cos(np.outer(np.arange(_BRIGHTNESS_WAVES), np.arange(size) + 0.5) * np.pi / size)
    waves = (waves / np.linalg.norm(waves, axis=1, keepdims=True) / np.sqrt(size)).astype(np.float32)
    down = (waves @ pixels.reshape(count, size, -1)).reshape(count, _BRIGHTNESS_WAVES, size, 3)
    terms = waves @ down @ _TO_YCBCR
    brightness, colour = terms[..., 0], terms[:, :_COLOUR_WAVES, :_COLOUR_WAVES, 1:]
    joined = np.hstack([brightness.reshape(count, -1), colour.reshape(count, -1)])
    return (joined * _STEPS_PER_LEVEL).round().astype(np.int16)


def near_copies(sketches: np.ndarray, originals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of positions, in ``sketches`` and in ``originals``, that show the same photo.

    Of originals with the very same sketch, only the first is named.
    """
    from scipy.spatial import KDTree

    distinct, first = np.unique(originals, axis=0, return_index=True)
    distinct = distinct.astype(np.float32)
    # A tree is only fast in a few dimensions, so it proposes neighbours, and the whole sketch measures them.
    axes = np.argsort(-distinct.var(0), kind="stable")[:_SEARCHED_AXES]
    tree = KDTree(distinct[:, axes])
    padded = np.vstack([distinct, np.full(WIDTH, np.inf, dtype=np.float32)])  # The tree's index for "no neighbour".
    nearest, _ = tree.query(sketches[:, axes], distance_upper_bound=_FARTHEST_COPY, workers=-1)
    candidates = np.flatnonzero(np.isfinite(nearest))
    pairs = [np.empty((2, 0), dtype=int)]
    for start in range(0, len(candidates), _CHUNK):
        rows = candidates[start : start + _CHUNK]
        reach = _CLOSER * _FARTHEST_COPY
        _, neighbours = tree.query(sketches[rows][:, axes], _NEIGHBOURS, distance_upper_bound=reach, workers=-1)
        distances = np.linalg.norm(padded[neighbours] - sketches[rows, None], axis=2)
        limit = np.minimum(_FARTHEST_COPY, np.median(distances, axis=1, keepdims=True) / _CLOSER)
        row, rank = np.nonzero(distances <= limit)
        pairs.append(np.stack([rows[row], first[neighbours[row, rank]]]))
    found, original = np.hstack(pairs)
    return found, original
