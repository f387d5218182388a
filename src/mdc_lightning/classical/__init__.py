"""Classical multi-dimensional classifiers, as scikit-learn estimators over any base classifier.

``y`` is ``(rows, dimensions)``. A missing label is ``-1`` or NaN among numbers, and None, NaN or ``""``
among text. scikit-learn's splitters cannot sort None or NaN, so give them ``-1`` or ``""``.
"""

from mdc_lightning.classical.chains import EnsembleChains
from mdc_lightning.classical.kram import KRAM
from mdc_lightning.classical.lefa import LEFA
from mdc_lightning.classical.relevance import BinaryRelevance

__all__ = ["KRAM", "LEFA", "BinaryRelevance", "EnsembleChains"]
