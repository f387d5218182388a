"""Linear classifiers, fitted by scikit-learn."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch.nn.functional import embedding_bag

from mdc_lightning.experts.base import Expert
from mdc_lightning.inputs.terms import BUCKETS

_MOST_WEIGHTS = 40_000_000


class _Linear(Expert):
    """A classifier for each dimension, with their weights side by side.

    Attributes:
        unseen_score: Of a class that the fit had no row of.
    """

    tensors: ClassVar[tuple[str, ...]] = ("weight", "bias")
    unseen_score: ClassVar[float]
    weight: Tensor
    bias: Tensor

    def _fit_each(self, classifier: Any, matrix: Any, target: Tensor) -> None:
        weight = np.zeros((matrix.shape[1], sum(self.num_classes)), dtype=np.float32)
        bias = np.full(weight.shape[1], self.unseen_score, dtype=np.float32)
        for task in self.tasks(target):
            with warnings.catch_warnings(action="ignore"):  # One that has not quite converged is still of use.
                classifier.fit(matrix[task.rows], task.labels)
            own_weight, own_bias = classifier.coef_.T, classifier.intercept_
            if len(classifier.classes_) == 2:  # scikit-learn gives only the difference between the two.
                own_weight, own_bias = own_weight * [-0.5, 0.5], own_bias * [-0.5, 0.5]
            weight[:, task.first + classifier.classes_], bias[task.first + classifier.classes_] = own_weight, own_bias
        self.keep(weight=weight, bias=bias)


class Logistic(_Linear):
    """Logistic regression, with scikit-learn's ``C``."""

    most_rows: ClassVar = 20_000
    unseen_score: ClassVar = -20.0

    def __init__(self, num_classes: Sequence[int], C: float = 1.0) -> None:
        super().__init__(num_classes)
        self.C = C

    def fit(self, rows: Tensor, target: Tensor, seed: int) -> None:
        from sklearn.linear_model import LogisticRegression

        self._fit_each(LogisticRegression(C=self.C, max_iter=100, tol=1e-3), rows.numpy(), target)

    def forward(self, rows: Tensor) -> Tensor:
        return self.softened(rows @ self.weight + self.bias, doubt=0.006)


class TermSVM(_Linear):
    """A linear SVM on which terms a text has, scaled to unit length. Its rows are numbers of terms, and 0 for none."""

    tensors: ClassVar = (*_Linear.tensors, "position")
    most_rows: ClassVar = 200_000
    unseen_score: ClassVar = -1.5
    score_to_logit: ClassVar = 3.0
    position: Tensor

    def fit(self, rows: Tensor, target: Tensor, seed: int) -> None:
        from sklearn.svm import LinearSVC

        # Only the commonest of the terms that occur get weights. All others share the first, which stay 0.
        counts = np.bincount(rows.numpy().ravel(), minlength=BUCKETS)
        commonest = np.argsort(-counts, kind="stable")[
            : min(np.count_nonzero(counts), _MOST_WEIGHTS // sum(self.num_classes))
        ]
        terms, position = np.union1d(commonest, [0]), np.zeros(BUCKETS, dtype=np.int32)
        position[terms] = np.arange(len(terms))
        row, slot = position[rows.numpy()].nonzero()
        entries = _shares(rows).numpy()[row, slot], (row, position[rows.numpy()[row, slot]])
        matrix = csr_matrix(entries, shape=(len(rows), len(terms)), dtype=np.float64)
        self._fit_each(LinearSVC(C=2, dual=True, tol=1e-2, random_state=seed), matrix, target)
        self.keep(position=position)

    def forward(self, rows: Tensor) -> Tensor:
        positions, shares = self.position[rows.long()].long(), _shares(rows)
        if torch.compiler.is_exporting():  # ONNX has no bags.
            scores = (shares[:, None] @ self.weight[positions])[:, 0]
        else:
            scores = embedding_bag(positions, self.weight, mode="sum", per_sample_weights=shares)
        return self.score_to_logit * (scores + self.bias)


def _shares(rows: Tensor) -> Tensor:
    is_term = (rows > 0).float()
    return is_term / is_term.sum(1, keepdim=True).clamp(min=1).sqrt()
