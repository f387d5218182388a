"""Thin LightningModules on one shared base."""

from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.classical import ClassicalBaseline
from mdc_lightning.modules.compact import CompactStudent
from mdc_lightning.modules.deep import DimensionTeacher, MultiEmbedding, MultiHead
from mdc_lightning.modules.fine_tuned import FineTuned
from mdc_lightning.modules.frozen import FrozenHeads
from mdc_lightning.modules.lazy import LazyHeads
from mdc_lightning.modules.merged import MergedHeads
from mdc_lightning.modules.multimodal import MultimodalChain
from mdc_lightning.modules.student import FusionStudent

__all__ = [
    "ClassicalBaseline",
    "CompactStudent",
    "DimensionTeacher",
    "FineTuned",
    "FrozenHeads",
    "FusionStudent",
    "LazyHeads",
    "MDCModule",
    "MergedHeads",
    "MultiEmbedding",
    "MultiHead",
    "MultimodalChain",
]
