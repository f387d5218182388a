"""Photos as feature rows, by a frozen encoder and its cache."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.files import digest
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.inputs.feature_cache import FeatureCache
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.networks.encoder import Encoder, has_native_bfloat16
from mdc_lightning.networks.kernel import Kernel, anchor_count

_LARGEST_FLOAT16 = 6e4
_COMPONENTS = 256
_CHUNK = 4096


def encode_photos(encoder: Encoder, photos: Any, rows: np.ndarray, exact: bool = False) -> tuple[Tensor, Tensor]:
    """Some photos' float16 features, through the cache, and the digests of their pixels as int64.

    Args:
        encoder: On the device that is to do the work.
        photos: Anything that gives uint8 photos when it is indexed by an array of rows.
        rows: Which of them.
        exact: Encode in float32 even where the device has bfloat16.
    """
    bfloat16 = not exact and has_native_bfloat16(encoder.device)
    weights = [digest(own.cpu().contiguous().numpy().tobytes()) for own in encoder.state_dict().values()]
    cache = FeatureCache((encoder.name, weights, str(encoder.view), bfloat16), sum(encoder.widths))

    def encode(pixels: np.ndarray) -> np.ndarray:
        features = encoder(torch.from_numpy(pixels).to(encoder.device), bfloat16)
        return features.clamp(-_LARGEST_FLOAT16, _LARGEST_FLOAT16).cpu().numpy()

    features, digests = cache.get(photos, rows, encode)
    return torch.from_numpy(features), torch.from_numpy(digests.astype(np.int64))


def as_feature_table(table: PreparedTable, encoder: Encoder) -> PreparedTable:
    """The same rows and split, with each photo's features in its place, projected on their principal components.

    The components are those of the training rows. The columns are named ``component_0`` and so on.
    """
    rows, train = table.usable_rows, table.rows("train")
    features, _ = encode_photos(encoder, table.inputs[photo.NAME], rows)
    sample = np.random.default_rng(0).permutation(np.searchsorted(rows, train))[: anchor_count(len(train))]
    kernel = Kernel(features.shape[1], len(sample))
    kernel.fit(features[sample], encoder.widths)
    axes = _main_axes(kernel.standardise(kernel.anchors))
    count = axes.shape[1]
    components = np.zeros((len(table.cells), count), dtype=np.float32)
    components[rows] = torch.cat([kernel.standardise(chunk) @ axes for chunk in features.split(_CHUNK)]).numpy()
    inputs = {name: NumberInput(name) for name in (f"component_{k}" for k in range(count))}
    return replace(table, schema=replace(table.schema, inputs=inputs), inputs={FEATURES: components})


def _main_axes(rows: Tensor) -> Tensor:
    """``(width, count)`` axes that span the principal components of centred rows, and give a mean variance of 1."""
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    count = max(1, min(_COMPONENTS, len(variances), len(rows) - 1))
    variances, axes = variances[-count:], axes[:, -count:]
    # Rounding can flip or swap components, and a resumed comparison must get the features that it trained on. So turn
    # them to lie as near as can be to fixed directions.
    fixed = torch.randn(axes.shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(axes.T @ fixed)
    return axes @ left @ right / variances.mean().clamp(min=1e-12).sqrt()
