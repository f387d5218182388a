"""Thin LightningModules on one shared base."""

from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.classical import ClassicalBaseline
from mdc_lightning.modules.deep import DimensionTeacher, MultiEmbedding, MultiHead
from mdc_lightning.modules.merged import MergedHeads
from mdc_lightning.modules.multimodal import MultimodalChain
from mdc_lightning.modules.student import FusionStudent

__all__ = [
    "ClassicalBaseline",
    "DimensionTeacher",
    "FusionStudent",
    "MDCModule",
    "MergedHeads",
    "MultiEmbedding",
    "MultiHead",
    "MultimodalChain",
]
