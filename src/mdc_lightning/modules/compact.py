"""IMAM's fusion for pretrained networks: large teachers, and one small student of another architecture."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mdc_lightning.data import Batch
from mdc_lightning.errors import check, listed
from mdc_lightning.inputs import photo
from mdc_lightning.labels import MISSING
from mdc_lightning.losses import classifier_distillation, embedding_distillation
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.modules.fine_tuned import FineTuned
from mdc_lightning.networks.classifier import Outputs
from mdc_lightning.schema import Spec

_ADAPTERS = "adapters."


class CompactStudent(FineTuned):
    """A small pretrained network that imitates its teachers' embeddings and probabilities at once.

    The teachers see the very photos that the student sees, so it learns from rows with no label, and from blends of
    two photos, as much as from labelled ones (Beyer et al. 2022). They never enter its checkpoint.

    Args:
        teachers: Checkpoints of deep models, each for one dimension or several. A dimension is taught by the mean of
            those that answer it, calibrated and with their lean toward rare classes.
        embedding_weight: λ1, for each dimension.
        classifier_weight: λ2.
        temperature: τ, which softens both sides' probabilities.
        mixed_share: The share of each batch that is blended with other photos, and loses its labels.
    """

    learns_from_unlabelled: ClassVar = True

    def __init__(
        self,
        spec: Spec,
        teachers: list[str] | None = None,
        embedding_weight: float = 4.0,
        classifier_weight: float = 1.0,
        temperature: float = 2.0,
        mixed_share: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check(photo.NAME in self.schema.shapes, "A CompactStudent takes photos. On features, use a FusionStudent.")
        check(temperature > 0 and 0 <= mixed_share <= 1, "temperature must be over 0, and mixed_share from 0 to 1.")
        self.teachers: list[MultiHead] = []  # A plain list keeps them from train(), DDP and the checkpoint.
        self.adapters = nn.ModuleList()  # From the student's embedding to each teacher's, in training only.

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit" or self.teachers:
            return
        self.teachers = [self.load_peer(MultiHead, name, "The teacher") for name in self.hparams["teachers"] or []]
        taught = {name for teacher in self.teachers for name in teacher.labels.names}
        absent = [name for name in self.labels.names if name not in taught]
        check(not absent, f"model.teachers has no teacher for {listed(absent)}.")
        self.adapters.extend(nn.Linear(self.network.width, teacher.network.width) for teacher in self.teachers)

    def on_train_start(self) -> None:
        super().on_train_start()
        for teacher in self.teachers:
            teacher.to(self.device)

    def augmented(self, batch: Batch) -> Batch:
        batch = super().augmented(batch)
        photos, target = batch.inputs[photo.NAME].clone(), batch.target.clone()
        count = int(self.hparams["mixed_share"] * len(photos))
        shares = torch.rand(count, 1, 1, 1, device=photos.device)
        photos[:count] = photos[:count].float().lerp(photos[len(photos) - count :].float(), shares).round().byte()
        target[:count] = MISSING
        return batch._replace(inputs=batch.inputs | {photo.NAME: photos}, target=target)

    def terms(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        taught_logits: list[list[Tensor]] = [[] for _ in self.columns]
        distances = []
        for teacher, adapter in zip(self.teachers, self.adapters, strict=True):
            with torch.no_grad():
                taught = teacher.network(batch.inputs)
            for j, logits in zip(teacher.columns, teacher.rule.leaning(taught.logits), strict=True):
                taught_logits[j].append(logits)
            distances.append(embedding_distillation(adapter(outputs.embeddings[0]), taught.embeddings[0]))
        softness = self.hparams["temperature"]
        # The square keeps the gradient's size the same at any temperature.
        gaps = [
            softness**2 * classifier_distillation(own / softness, torch.stack(theirs).mean(0), softness)
            for own, theirs in zip(outputs.logits, taught_logits, strict=True)
        ]
        return super().terms(outputs, batch) | {
            "embedding_distillation": self.hparams["embedding_weight"] * len(gaps) * torch.stack(distances).mean(),
            "classifier_distillation": self.hparams["classifier_weight"] * torch.stack(gaps).sum(),
        }

    def checkpoint(self) -> dict[str, Any]:
        checkpoint = super().checkpoint()
        return checkpoint | {"state_dict": _without_adapters(checkpoint["state_dict"])}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if not self.adapters:
            checkpoint["state_dict"] = _without_adapters(checkpoint["state_dict"])


def _without_adapters(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if not key.startswith(_ADAPTERS)}
