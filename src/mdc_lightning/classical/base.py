"""What the estimators share: label codes, missing labels, and one base classifier's fit."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from mdc_lightning.labels import MISSING


class MultiDimensionalClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):
    """A subclass implements ``_fit``, ``_predict`` and ``_predict_proba`` on class codes.

    Attributes:
        classes_: Per dimension, the classes seen in ``fit``, in the order of ``predict_proba``'s columns.
    """

    estimator: Any

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on ``(rows, features)`` and ``(rows, dimensions)``."""
        features, (labels, known) = self._features(X, reset=True), _labels(y)
        check_consistent_length(features, labels)
        codes = np.full(labels.shape, MISSING)
        self.classes_ = []
        for j in range(labels.shape[1]):
            if not known[:, j].any():
                raise ValueError(f"Dimension {j} has no label in any row")
            classes, codes[known[:, j], j] = np.unique(labels[known[:, j], j], return_inverse=True)
            self.classes_.append(classes)
        self._fit(features, codes)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """``(rows, dimensions)`` classes."""
        codes = self._predict(self._features(X))
        return np.column_stack([classes[column] for classes, column in zip(self.classes_, codes.T, strict=True)])

    def predict_proba(self, X: ArrayLike) -> list[np.ndarray]:
        """Per dimension, ``(rows, classes)`` probabilities."""
        return self._predict_proba(self._features(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """I-Acc, or exact match: the share of rows whose labelled cells are all right."""
        labels, known = _labels(y)
        right = ~known
        right[known] = self.predict(X)[known] == labels[known]
        weights = known.any(1) * (1.0 if sample_weight is None else np.asarray(sample_weight))
        return float(np.average(right.all(1), weights=weights))

    def _fit(self, X: np.ndarray, codes: np.ndarray) -> None:
        raise NotImplementedError

    def _predict(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _predict_proba(self, X: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def _features(self, X: ArrayLike, reset: bool = False) -> np.ndarray:
        if not reset:
            check_is_fitted(self)
        checked = validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite="allow-nan")
        return checked.toarray() if issparse(checked) else checked

    def _fit_base(self, X: np.ndarray, codes: np.ndarray) -> Any:
        """Fit a copy of the base classifier on the rows that have this label."""
        known = codes != MISSING
        if len(np.unique(codes[known])) < 2:
            return DummyClassifier().fit(X[:1], [max(codes.max(), 0)])
        base = LogisticRegression(max_iter=1000) if self.estimator is None else clone(self.estimator)
        return base.fit(X if known.all() else X[known], codes[known])

    def _base_proba(self, base: Any, X: np.ndarray, dimension: int) -> np.ndarray:
        """A base classifier's probabilities, with zeros for the classes that its rows lacked."""
        probabilities = np.zeros((len(X), len(self.classes_[dimension])))
        probabilities[:, base.classes_] = base.predict_proba(X)
        return probabilities

    def _one_hot(self, codes: np.ndarray, dimension: int) -> np.ndarray:
        """``(rows, classes)``; a missing label is all zeros."""
        return codes[:, None] == np.arange(len(self.classes_[dimension]))


def _labels(y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    labels = np.asarray(y)
    if labels.ndim != 2:
        raise ValueError(f"y must be (rows, dimensions), not {labels.shape}")
    return labels, ~(pd.isna(labels) | pd.DataFrame(labels).isin([MISSING, ""]).to_numpy())
