"""Learners on fixed features. Each is fitted in one step, and is then plain tensors that any device or ONNX can run."""

from mdc_lightning.experts.base import Expert
from mdc_lightning.experts.linear import Logistic, TermSVM
from mdc_lightning.experts.palette import PaletteRidge
from mdc_lightning.experts.perceptron import Perceptron
from mdc_lightning.experts.ridge import BinnedRidge, KernelRidge
from mdc_lightning.experts.trees import Boosting, Forest

EXPERTS: dict[str, type[Expert]] = {
    kind.__name__: kind
    for kind in (BinnedRidge, Boosting, Forest, KernelRidge, Logistic, PaletteRidge, Perceptron, TermSVM)
}

__all__ = [
    "EXPERTS",
    "BinnedRidge",
    "Boosting",
    "Expert",
    "Forest",
    "KernelRidge",
    "Logistic",
    "PaletteRidge",
    "Perceptron",
    "TermSVM",
]
