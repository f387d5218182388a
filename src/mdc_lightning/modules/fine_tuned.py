"""A pretrained network, trained on gently and with the flips and turns that leave the labels true."""

from typing import Any

import torch
from torch import Tensor

from mdc_lightning.data import Batch
from mdc_lightning.data.augment import SYMMETRIES, random_symmetries
from mdc_lightning.errors import check, listed, note
from mdc_lightning.inputs import photo
from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.schema import Spec

_JUDGED_ROWS = 256
# A symmetry that breaks a label, as a mirror turns b into d, costs its classes most of their rows.
_MOST_LOST, _MOST_LOST_BY_A_CLASS, _FEWEST_OF_A_CLASS = 0.05, 0.5, 4


class FineTuned(MultiHead):
    """An M-Head whose backbone starts from pretrained weights, and learns more slowly than its heads, by AdamW.

    Args:
        backbone_lr: The peak rate of the backbone's last layer. ``lr`` is that of the heads.
        layer_decay: Each earlier layer's rate is this share of the next one's.
        symmetries_from: The checkpoint of a model of the same data. The flips and turns under which it still gets the
            validation rows right augment the training photos.
    """

    def __init__(
        self,
        spec: Spec,
        backbone_lr: float = 1e-4,
        layer_decay: float = 0.8,
        symmetries_from: str | None = None,
        pretrained: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, pretrained=pretrained, **kwargs)
        check(backbone_lr > 0 and 0 < layer_decay <= 1, "backbone_lr must be over 0, and layer_decay from 0 to 1.")
        self.symmetries: list[str] = []

    def on_train_start(self) -> None:
        super().on_train_start()
        if source := self.hparams["symmetries_from"]:
            self.symmetries = self._safe_symmetries(MDCModule.load_from_checkpoint(source, self.device))
            note(f"Flips and turns that keep the validation labels true: {listed(self.symmetries) or 'none'}.")

    @torch.no_grad()
    def _safe_symmetries(self, judge: MDCModule) -> list[str]:
        self.check_same_data(judge, "symmetries_from")
        rows = self.prepared.rows("val")
        batches = self.prepared.batches(rows[:: max(1, len(rows) // _JUDGED_ROWS)], 32)
        if not len(rows):
            return []
        target = self.prepared.target[batches.rows]
        was_right, safe = judge.predict_all(batches).answers == target, []
        for name, move in SYMMETRIES.items():
            moved = [{photo.NAME: move(batch.inputs[photo.NAME].to(self.device))} for batch in batches]
            is_right = torch.cat([judge.predict(inputs).answers for inputs in moved]).cpu() == target
            if all(map(_keeps_labels, was_right.T, is_right.T, target.T)):
                safe.append(name)
        return safe

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        photos = random_symmetries(batch.inputs[photo.NAME], self.symmetries)
        return super().losses(batch._replace(inputs=batch.inputs | {photo.NAME: photos}))

    def make_optimizer(self) -> torch.optim.Optimizer:
        from timm.optim import param_groups_layer_decay

        settings, backbone = self.hparams, self.network.backbone
        groups = param_groups_layer_decay(backbone, settings["weight_decay"], layer_decay=settings["layer_decay"])
        for group in groups:
            group["lr"] = settings["backbone_lr"] * group["lr_scale"]
        others = [own for name, own in self.network.named_parameters() if not name.startswith("backbone.")]
        return torch.optim.AdamW([*groups, {"params": others}], settings["lr"], weight_decay=0, fused=True)


def _keeps_labels(was_right: Tensor, is_right: Tensor, labels: Tensor) -> bool:
    """Whether one dimension's accuracy holds, overall and in each class that has enough rows to tell."""
    known = labels >= 0
    if was_right.sum() - is_right.sum() > _MOST_LOST * known.sum():
        return False
    before, after = (labels[known].bincount(right[known].float()) for right in (was_right, is_right))
    return not ((before >= _FEWEST_OF_A_CLASS) & (after < (1 - _MOST_LOST_BY_A_CLASS) * before)).any()
