"""KRAM: kNN feature augmentation (Jia and Zhang 2020)."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from mdc_lightning.classical.relevance import BinaryRelevance


class KRAM(BinaryRelevance):
    """Binary relevance on the features and, for every class, how many of a row's neighbours have it.

    A training row is not its own neighbour. The search runs in blocks, so it never holds all the distances.

    Args:
        estimator: The base classifier; logistic regression by default.
        n_neighbors: How many Euclidean neighbours are counted.
    """

    def __init__(self, estimator: Any = None, n_neighbors: int = 8) -> None:
        self.estimator = estimator
        self.n_neighbors = n_neighbors

    def _fit(self, X: np.ndarray, codes: np.ndarray) -> None:
        self.codes_ = codes
        self.search_ = NearestNeighbors(n_neighbors=min(self.n_neighbors, len(X) - 1), algorithm="brute").fit(X)
        super()._fit(self._with_counts(X, self.search_.kneighbors(return_distance=False)), codes)

    def _augment(self, X: np.ndarray) -> np.ndarray:
        return self._with_counts(X, self.search_.kneighbors(X, return_distance=False))

    def _with_counts(self, X: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        counts = [self._one_hot(codes, j)[neighbours].sum(1, dtype=np.float32) for j, codes in enumerate(self.codes_.T)]
        return np.hstack([X, *counts])
