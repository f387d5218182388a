"""LEFA: label embedding for feature augmentation (Wang et al. 2020), reconstructed from its abstract."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor, nn

from mdc_lightning.classical.relevance import BinaryRelevance
from mdc_lightning.losses import masked_cross_entropy

_BATCH = 128
_HIDDEN = 64


def pool_pairs(vectors: Tensor, attention: nn.Module) -> Tensor:
    """An attentional factorisation machine: ``(rows, dimensions, width)`` class vectors to ``(rows, width)``."""
    if vectors.shape[1] == 1:
        return vectors[:, 0]
    first, second = torch.triu_indices(vectors.shape[1], vectors.shape[1], offset=1)
    products = vectors[:, first] * vectors[:, second]
    return (attention(products).softmax(1) * products).sum(1)


class LEFA(BinaryRelevance):
    """Binary relevance on the features and a code of the row's labels, predicted from the features.

    The labels must be recoverable from their code, which keeps it from collapsing.

    Args:
        estimator: The base classifier; logistic regression by default.
        code_size: The code's width.
        n_steps: Steps of Adam for the code and its predictor.
        random_state: Seeds their weights and batches.

    Attributes:
        layers_: The predictor's two weight matrices and biases.
    """

    def __init__(
        self, estimator: Any = None, code_size: int = 16, n_steps: int = 500, random_state: int | None = None
    ) -> None:
        self.estimator = estimator
        self.code_size = code_size
        self.n_steps = n_steps
        self.random_state = random_state

    def _fit(self, X: np.ndarray, codes: np.ndarray) -> None:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(check_random_state(self.random_state).randint(2**31))
            predictor = self._train(torch.tensor(X, dtype=torch.float32), torch.tensor(codes))
        self.layers_ = [parameter.detach().numpy() for parameter in predictor.parameters()]
        super()._fit(self._augment(X), codes)

    def _train(self, X: Tensor, codes: Tensor) -> nn.Module:
        sizes, width = [len(classes) for classes in self.classes_], self.code_size
        # Each dimension has one more vector, for a missing label.
        starts = torch.tensor([0, *sizes[:-1]]).add(1).cumsum(0)
        vectors = nn.Embedding(sum(sizes) + len(sizes), width)
        attention = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1, bias=False))
        decoder = nn.Linear(width, sum(sizes))
        predictor = nn.Sequential(nn.Linear(X.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, width))
        parts = nn.ModuleList([vectors, attention, decoder, predictor])
        optimizer = torch.optim.AdamW(parts.parameters(), lr=5e-3, weight_decay=0.1, fused=True)
        for rows in torch.randint(len(X), (self.n_steps, _BATCH)):
            code = nn.functional.layer_norm(pool_pairs(vectors(codes[rows] + starts), attention), [width])
            recovery = map(masked_cross_entropy, decoder(code).split(sizes, dim=1), codes[rows].T)
            loss = sum(recovery, nn.functional.mse_loss(predictor(X[rows]), code.detach()))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return predictor

    def _augment(self, X: np.ndarray) -> np.ndarray:
        first, first_bias, second, second_bias = self.layers_
        return np.hstack([X, np.maximum(X @ first.T + first_bias, 0) @ second.T + second_bias])
