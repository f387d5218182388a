"""The metrics on a stand-in for a Mac's GPU. It shows where float64 is asked for, and nothing of Metal's kernels."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from mdc_lightning import metrics


class OnMps(torch.Tensor):
    """Says that it is on MPS, and refuses float64 and NumPy as a tensor there does, until it is moved to the CPU."""

    @property
    def device(self):
        return torch.device("mps")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.numpy:
            raise TypeError("can't convert mps:0 device type tensor to numpy")
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs or {})
            if function is torch.Tensor.cpu:
                return result.as_subclass(torch.Tensor)
            if any(torch.is_tensor(own) and own.dtype == torch.float64 for own in tree_leaves(result)):
                raise TypeError("MPS doesn't support float64")
            return tree_map_only(torch.Tensor, lambda own: own.as_subclass(cls), result)


@pytest.mark.parametrize(
    "function", [metrics.instance_accuracy, metrics.hamming_accuracy, metrics.mean_macro_f1, metrics.mean_macro_auc]
)
def test_a_metric_asks_for_float64_only_on_the_cpu(function, monkeypatch):
    logits, target, arange = torch.randn(2, 50, 4), torch.randint(-1, 4, (50, 2)), torch.arange
    monkeypatch.setattr(torch, "arange", lambda end, device: arange(end))
    with pytest.raises(TypeError, match="float64"):
        logits.as_subclass(OnMps).double()
    assert function(list(logits.as_subclass(OnMps)), target.as_subclass(OnMps)) == function(list(logits), target)
