"""IMAM's fusion for pretrained networks: large teachers, and one small student of another architecture."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mdc_lightning.data import Batch
from mdc_lightning.data.augment import random_crop, random_lighting, with_photos_changed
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
        mixed_share: The share of each batch that is cropped, lit differently and blended with other photos, and so
            loses its labels.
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
        count, target = int(self.hparams["mixed_share"] * len(batch.target)), batch.target.clone()
        if not count:
            return batch
        own = batch.inputs[photo.NAME]
        part = with_photos_changed(batch._replace(inputs={photo.NAME: own[:count]}), _distorted).inputs[photo.NAME]
        target[:count] = MISSING
        return batch._replace(inputs=batch.inputs | {photo.NAME: torch.cat([part, own[count:]])}, target=target)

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


def _distorted(photos: Tensor) -> Tensor:
    """Changes that might well falsify a label, which is no matter where the teachers give it."""
    photos = random_lighting(random_crop(photos))
    shares = (torch.rand(len(photos), 1, 1, 1, device=photos.device) - 0.5).clamp(min=0)
    return photos.float().lerp(photos.roll(1, 0).float(), shares).round().byte()


def _without_adapters(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if not key.startswith(_ADAPTERS)}
