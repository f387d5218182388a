"""Several trained networks as one."""

from typing import ClassVar

from mdc_lightning.checkpoints import local_checkpoint, read_checkpoint
from mdc_lightning.decisions import Favour
from mdc_lightning.errors import check
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.networks.classifier import CosineHead
from mdc_lightning.networks.transfer import merge
from mdc_lightning.schema import Spec


class MergedHeads(MultiHead):
    """An M-Head on several members' backbones, whose logits are the mean of theirs. It needs no training.

    Args:
        members: The checkpoints of two or more deep models, trained on the same rows.
        branches: Their backbones, as in ``resnet18+small``. By default this is read from the members.
    """

    structure: ClassVar = ("branches",)
    by_gradient: ClassVar = False

    def __init__(self, spec: Spec, members: list[str], branches: str | None = None, favour: Favour = "none") -> None:
        check(len(members) > 1, "model.members needs at least two checkpoints.")
        if branches is None:
            stored = [read_checkpoint(local_checkpoint(member))["hyper_parameters"] for member in members]
            branches = "+".join(str(settings.get("backbone")) for settings in stored)
        super().__init__(spec, backbone=branches, favour=favour)
        self.hparams.clear()
        self.hparams.update(spec=spec, members=members, branches=branches, favour=favour)

    def initialise(self) -> None:
        networks = []
        for reference in self.hparams["members"]:
            member = self.load_peer(MultiHead, reference, "The member")
            plain = "+" not in member.backbone_name and not any(isinstance(h, CosineHead) for h in member.network.heads)
            check(
                plain and member.columns == self.columns,
                f"The member {reference} must have one backbone, and a linear head for every dimension.",
            )
            networks.append(member.network)
        merge(networks, self.network)
