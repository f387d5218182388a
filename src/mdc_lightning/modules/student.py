"""IMAM's second step: one M-Emb student learns from a frozen teacher per dimension."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from mdc_lightning.data import Batch
from mdc_lightning.data.batches import Inputs, on_device
from mdc_lightning.errors import check, listed
from mdc_lightning.losses import classifier_distillation, embedding_distillation
from mdc_lightning.modules.deep import DimensionTeacher, MultiEmbedding
from mdc_lightning.networks.classifier import Classifier, Outputs
from mdc_lightning.networks.folding import folded
from mdc_lightning.schema import Spec


class FusionStudent(MultiEmbedding):
    """Runs one phase of distillation. Whole IMAM is ``embedding``, then ``classifier`` with ``init_from``.

    Teachers are loaded only for fitting, and never enter the student's checkpoint.

    Args:
        teachers: One checkpoint per dimension, in any order: a path, or ``wandb:entity/project/name:alias``.
        phase: Whether the teachers' embeddings or their class probabilities are imitated.
        embedding_weight: λ1.
        classifier_weight: λ2.
        temperature: τ, which softens the teachers' probabilities.
        keep_teacher_outputs: Run the teachers once per unaugmented row, rather than on every batch. By default
            this is done where it is exact: when there is no augmentation.
    """

    learns_from_unlabelled: ClassVar = True

    def __init__(
        self,
        spec: Spec,
        teachers: list[str] | None = None,
        phase: Literal["embedding", "classifier"] = "embedding",
        embedding_weight: float = 4.0,
        classifier_weight: float = 1.0,
        temperature: float = 2.0,
        keep_teacher_outputs: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check(temperature > 0, f"temperature is {temperature}; it must be over 0.")
        self.phase = phase
        self.teachers: list[Classifier] = []  # A plain list keeps them from train(), DDP and the checkpoint.
        self._kept: list[Tensor] = []

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.teachers = self._load_teachers()

    def _load_teachers(self) -> list[Classifier]:
        found: dict[str, Classifier] = {}
        for reference in self.hparams["teachers"] or []:
            teacher = self.load_peer(DimensionTeacher, reference, "The teacher")
            check(
                self.phase != "embedding" or teacher.network.width == self.network.width,
                f"The teacher {reference} has embeddings of width {teacher.network.width}, and the student of "
                f"{self.network.width}. Give both the same backbone.",
            )
            name = teacher.labels.names[0]
            check(name not in found, f"model.teachers has two teachers for {name!r}.")
            found[name] = folded(teacher.network)
        absent = [name for name in self.labels.names if name not in found]
        check(
            not absent,
            f"model.teachers has no teacher for {listed(absent)}. Give one checkpoint per dimension.",
        )
        return [found[name] for name in self.labels.names]

    def on_train_start(self) -> None:
        super().on_train_start()
        for teacher in self.teachers:
            teacher.to(self.device)
        keep = self.hparams["keep_teacher_outputs"]
        if self.data.knows_rows and (keep or (keep is None and not (self.data.augments or self.augment))):
            for batch in self.prepared.batches(self.prepared.rows("train")):
                teacher_outputs = self._teach(on_device(batch.inputs, self.device))
                self._kept = self._kept or [x.new_zeros(len(self.prepared.target), x.shape[1]) for x in teacher_outputs]
                for kept, output in zip(self._kept, teacher_outputs, strict=True):
                    kept[batch.row] = output

    def teardown(self, stage: str) -> None:
        self._kept = []

    @torch.no_grad()
    def _teach(self, inputs: Inputs) -> list[Tensor]:
        outputs = [teacher(inputs) for teacher in self.teachers]
        return [(output.embeddings if self.phase == "embedding" else output.logits)[0] for output in outputs]

    def terms(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        teacher_outputs = [kept[batch.row] for kept in self._kept] or self._teach(batch.inputs)
        if self.phase == "embedding":
            gaps = list(map(embedding_distillation, outputs.embeddings, teacher_outputs))
        else:
            softness = [self.hparams["temperature"]] * len(teacher_outputs)
            gaps = list(map(classifier_distillation, outputs.logits, teacher_outputs, softness))
        weight = self.hparams[f"{self.phase}_weight"]
        return super().terms(outputs, batch) | {f"{self.phase}_distillation": weight * torch.stack(gaps).sum()}
