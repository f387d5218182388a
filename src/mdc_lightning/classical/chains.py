"""Ensembles of classifier chains (Read et al. 2011)."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from mdc_lightning.classical.base import MultiDimensionalClassifier


class EnsembleChains(MultiDimensionalClassifier):
    """Chains in random orders, each on a sample of the rows, with a plurality vote per dimension.

    A link sees the features and the earlier labels, one-hot: true ones in training, predicted ones afterwards.
    Probabilities are the shares of the votes, with the links' mean probabilities as one more vote, which only
    ever breaks a tie.

    Args:
        estimator: The base classifier; logistic regression by default.
        n_chains: How many chains vote.
        subsample: Each chain's share of the rows, drawn without replacement.
        random_state: Seeds the orders and the samples.
    """

    def __init__(
        self,
        estimator: Any = None,
        n_chains: int = 10,
        subsample: float = 0.67,
        random_state: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_chains = n_chains
        self.subsample = subsample
        self.random_state = random_state

    def _fit(self, X: np.ndarray, codes: np.ndarray) -> None:
        if self.n_chains < 1 or not 0 < self.subsample <= 1:
            raise ValueError("n_chains must be at least 1, and subsample over 0 and at most 1")
        rng = check_random_state(self.random_state)
        self.orders_ = np.array([rng.permutation(codes.shape[1]) for _ in range(self.n_chains)])
        self.chains_ = []
        for order in self.orders_:
            rows = np.sort(rng.permutation(len(X))[: max(1, round(self.subsample * len(X)))])
            seen, links = X[rows], []
            for j in order:
                links.append(self._fit_base(seen, codes[rows, j]))
                seen = np.hstack([seen, self._one_hot(codes[rows, j], j)])
            self.chains_.append(links)

    def _predict(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([shares.argmax(1) for shares in self._predict_proba(X)])

    def _predict_proba(self, X: np.ndarray) -> list[np.ndarray]:
        votes = [np.zeros((len(X), len(classes))) for classes in self.classes_]
        for order, links in zip(self.orders_, self.chains_, strict=True):
            seen = X
            for j, link in zip(order, links, strict=True):
                soft = self._base_proba(link, seen, j) if hasattr(link, "predict_proba") else None
                vote = self._one_hot(link.predict(seen) if soft is None else soft.argmax(1), j)
                votes[j] += vote + (vote if soft is None else soft) / self.n_chains
                seen = np.hstack([seen, vote])
        return [tally / (self.n_chains + 1) for tally in votes]
