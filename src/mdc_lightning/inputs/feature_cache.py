"""What an encoder has made of each photo, kept so that no photo is encoded twice."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from tqdm import tqdm

from mdc_lightning.errors import InputError
from mdc_lightning.files import atomic, cache_home, digest
from mdc_lightning.inputs.ahead import batches_of
from mdc_lightning.inputs.cache import digests_of
from mdc_lightning.store import Lease, grew_by, private_folder

_VERSION = 1
_BATCH = 16
_SHARD = 1024


class FeatureCache:
    """Features by a photo's pixels, in files of up to a thousand photos. An interruption loses at most one file's work.

    Args:
        identity: Everything that the features depend on, beside the pixels.
        width: Of one photo's features.
    """

    def __init__(self, identity: object, width: int) -> None:
        self.folder = cache_home() / "features" / f"{digest(repr((_VERSION, identity)).encode()):016x}"
        self.width, self._lease = width, Lease()

    def get(self, photos: Any, rows: np.ndarray, encode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The ``(rows, width)`` float16 features of some rows of ``photos``."""
        digests = _digests(photos, rows)
        distinct, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
        features = np.empty((len(distinct), self.width), dtype=np.float16)
        lacking = np.flatnonzero(~self._read(distinct, features))
        lacking = lacking[np.argsort(first[lacking])]
        with tqdm(total=len(lacking), desc="Encoding", unit="photo", leave=False, delay=1, mininterval=1) as bar:
            for start in range(0, len(lacking), _SHARD):
                shard = lacking[start : start + _SHARD]
                batches = _in_batches(shard)
                for batch, pixels in zip(batches, batches_of(photos, (rows[first[b]] for b in batches)), strict=True):
                    features[batch] = encode(pixels)
                    bar.update(len(batch))
                self._write(distinct[shard], features[shard])
        return features[inverse]

    def _read(self, digests: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Fill in the features that are kept, and say which those are."""
        found, wanted = np.zeros(len(digests), dtype=bool), pd.Index(digests)
        for path in sorted(self.folder.glob("[!.]*.npz")):
            with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as shard:  # Else it is made again.
                positions = wanted.get_indexer(shard["digests"])
                if (useful := positions >= 0).any():
                    features[positions[useful]] = shard["features"][useful]
                    found[positions[useful]] = True
                    self._lease.hold([path])
        return found

    def _write(self, digests: np.ndarray, features: np.ndarray) -> None:
        with suppress(OSError, InputError):  # A run can do without its cache.
            path = private_folder("features", self.folder.name) / f"{uuid4().hex}.npz"
            self._lease.hold([path])
            with atomic(path) as scratch:
                np.savez(scratch, digests=digests, features=features)
            grew_by(path.stat().st_size)


def _in_batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_BATCH, len(rows), _BATCH))


def _digests(photos: Any, rows: np.ndarray) -> np.ndarray:
    """Photos that come from their files know theirs, and need not be decoded for it."""
    if getattr(photos, "digests", None) is not None:
        return photos.digests[rows]
    return np.concatenate([digests_of(pixels) for pixels in batches_of(photos, _in_batches(rows))])
