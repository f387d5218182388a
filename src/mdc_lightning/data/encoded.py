"""Photos as feature rows, by a frozen encoder and its cache."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.experts.kernels import Kernel
from mdc_lightning.files import digest
from mdc_lightning.inputs.album import Album
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.inputs.feature_cache import FeatureCache
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.networks.encoder import Encoder, has_native_bfloat16

_LARGEST_FLOAT16 = 6e4
_COMPONENTS = 256
_CHUNK = 4096


def encode_photos(encoder: Encoder, photos: Any, rows: np.ndarray, exact: bool = False) -> Tensor:
    """Some rows' float16 features, through the cache: the mean over a row's photos, or zeros if it has none.

    Args:
        encoder: On the device that is to do the work.
        photos: An encoded photo input.
        rows: Which of them.
        exact: Encode in float32 even where the device has bfloat16.
    """
    bfloat16 = not exact and has_native_bfloat16(encoder.device)
    weights = [digest(own.cpu().contiguous().numpy().tobytes()) for own in encoder.state_dict().values()]
    cache = FeatureCache((encoder.name, weights, str(encoder.view), encoder.widths, bfloat16), sum(encoder.widths))

    def encode(pixels: np.ndarray) -> np.ndarray:
        features = encoder(torch.from_numpy(pixels).to(encoder.device), bfloat16)
        return features.clamp(-_LARGEST_FLOAT16, _LARGEST_FLOAT16).cpu().numpy()

    if not isinstance(photos, Album):
        return torch.from_numpy(cache.get(photos, rows, encode))
    sums, counts = torch.zeros(len(rows), cache.width), torch.zeros(len(rows), 1)
    for slot in photos.slots:
        if (filled := slot.positions[rows] >= 0).any():
            sums[filled] += torch.from_numpy(cache.get(slot, rows[filled], encode))
            counts[filled] += 1
    return sums.div_(counts.clamp(min=1)).half()


def as_feature_table(table: PreparedTable, encoder: Encoder) -> PreparedTable:
    """The same rows and split, with each photo's features in its place, projected on their principal components.

    The components are those of the training rows. The columns are named ``component_0`` and so on.
    """
    components = np.hstack([_components(table, table.inputs[own.entry], encoder) for own in table.schema.photos])
    numbers = [NumberInput(f"component_{k}") for k in range(components.shape[1])]
    inputs = {own.name: own for own in (*numbers, *table.schema.features)}
    features = np.hstack([components, table.inputs[FEATURES]]) if table.schema.features else components
    return replace(table, schema=replace(table.schema, inputs=inputs), inputs={FEATURES: features})


def _components(table: PreparedTable, photos: Any, encoder: Encoder) -> np.ndarray:
    rows, train = table.usable_rows, table.rows("train")
    features = encode_photos(encoder, photos, rows)
    sample = np.random.default_rng(0).permutation(np.searchsorted(rows, train))[: Kernel.anchor_count(len(train))]
    kernel = Kernel()
    kernel.fit(features[sample], encoder.widths)
    axes = _main_axes(kernel.standardise(kernel.anchors))
    components = np.zeros((len(table.cells), axes.shape[1]), dtype=np.float32)
    components[rows] = torch.cat([kernel.standardise(chunk) @ axes for chunk in features.split(_CHUNK)]).numpy()
    return components


def _main_axes(rows: Tensor) -> Tensor:
    """``(width, count)`` axes that span the principal components of centred rows, and give a mean variance of 1."""
    variances, axes = (own.float() for own in torch.linalg.eigh((rows.T @ rows / len(rows)).double()))
    count = max(1, min(_COMPONENTS, len(variances), len(rows) - 1))
    variances, axes = variances[-count:], axes[:, -count:]
    # Rounding can flip or swap components, and a resumed comparison must get the features that it trained on. So turn
    # them to lie as near as can be to fixed directions.
    fixed = torch.randn(axes.shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(axes.T @ fixed)
    return axes @ left @ right / variances.mean().clamp(min=1e-12).sqrt()
