"""A pretrained network, trained on gently."""

from typing import Any

import torch

from mdc_lightning.errors import check
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.networks.backbones import create_backbone
from mdc_lightning.networks.encoder import find_weights
from mdc_lightning.networks.hub import is_published
from mdc_lightning.schema import Spec

_USUAL_SHAPE = (224, 224, 3)


class FineTuned(MultiHead):
    """An M-Head whose backbone starts from pretrained weights, and learns more slowly than its heads, by AdamW.

    Args:
        backbone_lr: The peak rate of the backbone's last layer. ``lr`` is that of the heads.
        layer_decay: Each earlier layer's rate is this share of the next one's.
        freeze_below: The first layers, whose rates would be under this share of ``backbone_lr``, are not trained. That
            saves their part of the backward pass.
    """

    def __init__(
        self,
        spec: Spec,
        backbone_lr: float = 1e-4,
        layer_decay: float = 0.8,
        freeze_below: float = 0.0,
        pretrained: bool = True,
        **kwargs: Any,
    ) -> None:
        from timm.optim import param_groups_layer_decay

        super().__init__(spec, pretrained=pretrained, **kwargs)
        check(backbone_lr > 0 and 0 < layer_decay <= 1, "backbone_lr must be over 0, and layer_decay from 0 to 1.")
        layers = param_groups_layer_decay(self.network.backbone, self.hparams["weight_decay"], layer_decay=layer_decay)
        self._trained_layers = [layer for layer in layers if layer["lr_scale"] >= freeze_below]
        self.network.backbone.requires_grad_(False)
        for weight in (weight for layer in self._trained_layers for weight in layer["params"]):
            weight.requires_grad_()

    @classmethod
    def fetch_weights(cls, settings: dict[str, Any]) -> None:
        is_timms = isinstance(settings["backbone"], str) and not is_published(settings["backbone"])
        if is_timms and settings["pretrained"] and not settings["init_from"]:
            weights = find_weights(str(settings["backbone"]), settings["weights"])
            if settings["weights"]:  # A folder may hold another network's.
                create_backbone(settings["backbone"], _USUAL_SHAPE, pretrained=weights)

    def initialise(self) -> None:
        # Random heads would send large, meaningless gradients into the pretrained layers.
        for head in self.network.heads:
            head.get_parameter("weight").detach().mul_(0.01)
        super().initialise()

    def make_optimizer(self) -> torch.optim.Optimizer:
        groups = [layer | {"lr": self.hparams["backbone_lr"] * layer["lr_scale"]} for layer in self._trained_layers]
        for group in groups:  # A callback may have frozen more.
            group["params"] = [weight for weight in group["params"] if weight.requires_grad]
        others = [own for name, own in self.named_parameters() if not name.startswith("network.backbone.")]
        return torch.optim.AdamW([*groups, {"params": others}], self.hparams["lr"], weight_decay=0, fused=self.may_fuse)
