"""The base classifiers that a config can name, and so the only ones that a checkpoint can hold."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

_FOLDS = 3
# Every node of a tree holds a float for each class. This keeps all the forests of a model to about 300 MB.
_LEAVES_TIMES_CLASSES, _FEWEST_LEAVES = 200_000, 16


class CalibratedSVM(ClassifierMixin, BaseEstimator):
    """An RBF SVM with probabilities, which also takes classes that have fewer rows than calibration has folds."""

    def __init__(self, C: float = 1.0, gamma: float | str = "scale") -> None:
        self.C = C
        self.gamma = gamma

    def fit(self, X: np.ndarray, y: np.ndarray) -> "CalibratedSVM":
        self.classes_, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        # Only the rarest rows are repeated, and only until each fold has one.
        rows = np.repeat(np.arange(len(y)), -(-_FOLDS // counts[codes]))
        svm = SVC(C=self.C, gamma=self.gamma)
        self.model_ = CalibratedClassifierCV(svm, method="temperature", cv=_FOLDS, ensemble=False).fit(X[rows], y[rows])
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict_proba(X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict(X)


def create_base(name: str, options: dict[str, Any], seed: int, rows: int = 0, classes: int = 1) -> Any:
    """Build a base classifier, with its ``options`` over our defaults, for so many rows and classes in all."""
    most_leaves = max(_FEWEST_LEAVES, _LEAVES_TIMES_CLASSES // classes)
    bases = {
        "logistic": LogisticRegression(max_iter=1000),
        "svm": CalibratedSVM(),
        "forest": RandomForestClassifier(max_leaf_nodes=most_leaves if rows > most_leaves else None, random_state=seed),
    }
    return bases[name].set_params(**options)
