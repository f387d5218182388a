"""Fitting a few numbers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor


def minimise(
    loss: Callable[[Tensor], Tensor], start: np.ndarray, bounds: Sequence[tuple[float, float]]
) -> tuple[np.ndarray, float]:
    """The point at which a smooth loss is least, and that loss. It also works where gradients are switched off."""

    def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.inference_mode(False), torch.enable_grad():
            free = torch.tensor(point, requires_grad=True)
            value = loss(free)
            return value.item(), torch.autograd.grad(value, free)[0].numpy()

    found = minimize(with_gradient, start, jac=True, bounds=bounds)
    return found.x, float(found.fun)
