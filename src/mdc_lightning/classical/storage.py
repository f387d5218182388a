"""A fitted estimator as bytes that load without unpickling."""

from typing import Any
from zipfile import ZIP_DEFLATED

import sklearn
import skops.io

from mdc_lightning.errors import InputError

_TRUSTED = [
    "mdc_lightning.classical.bases.CalibratedSVM",
    "mdc_lightning.classical.chains.EnsembleChains",
    "mdc_lightning.classical.kram.KRAM",
    "mdc_lightning.classical.lefa.LEFA",
    "mdc_lightning.classical.relevance.BinaryRelevance",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.tree._tree.Tree",
]


def dump_estimator(estimator: Any) -> tuple[bytes, str]:
    """The estimator's bytes, and the scikit-learn version that wrote them."""
    return skops.io.dumps(estimator, compression=ZIP_DEFLATED, compresslevel=1), sklearn.__version__


def load_estimator(data: bytes, version: str) -> Any:
    """Rebuild an estimator from a fixed list of types."""
    try:
        return skops.io.loads(data, trusted=_TRUSTED)
    except Exception as error:  # An estimator's state can fail in any way under another version.
        raise InputError(
            f"The checkpoint's estimator, written by scikit-learn {version}, cannot be loaded under "
            f"{sklearn.__version__}: {error}"
        ) from error
