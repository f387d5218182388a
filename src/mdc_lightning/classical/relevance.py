"""Binary relevance."""

from typing import Any

import numpy as np

from mdc_lightning.classical.base import MultiDimensionalClassifier


class BinaryRelevance(MultiDimensionalClassifier):
    """One multi-class classifier per dimension.

    Args:
        estimator: The base classifier; logistic regression by default.
    """

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def _augment(self, X: np.ndarray) -> np.ndarray:
        return X

    def _fit(self, X: np.ndarray, codes: np.ndarray) -> None:
        self.estimators_ = [self._fit_base(X, column) for column in codes.T]

    def _predict(self, X: np.ndarray) -> np.ndarray:
        X = self._augment(X)
        return np.column_stack([base.predict(X) for base in self.estimators_])

    def _predict_proba(self, X: np.ndarray) -> list[np.ndarray]:
        X = self._augment(X)
        return [self._base_proba(base, X, j) for j, base in enumerate(self.estimators_)]
