"""Starting one network from others' weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mdc_lightning.labels import LabelSpace
from mdc_lightning.networks.classifier import Classifier


@torch.no_grad()
def transfer(old: Classifier, old_labels: LabelSpace, new: Classifier, new_labels: LabelSpace) -> None:
    """Copy the backbone, and the heads' rows for the dimensions and classes whose names match."""
    new.backbone.load_state_dict(old.backbone.state_dict())
    new.normalise.load_state_dict(old.normalise.state_dict())
    new.sides.load_state_dict(old.sides.state_dict())
    for j, name in enumerate(new_labels.names):
        if name not in old_labels.names:
            continue
        i = old_labels.position(name)
        source, target = old.heads[i].state_dict(), new.heads[j].state_dict()
        if type(new.projections[j]) is type(old.projections[i]):
            new.projections[j].load_state_dict(old.projections[i].state_dict())
        else:
            source["weight"] = _through(source["weight"], old.projections[i])
        rows = {label: row for row, label in enumerate(old_labels.classes[i])}
        for row, label in enumerate(new_labels.classes[j]):
            for key in source.keys() & target.keys() if label in rows else ():
                target[key][row] = source[key][rows[label]]


@torch.no_grad()
def merge(members: Sequence[Classifier], merged: Classifier) -> None:
    """Make a network whose branches are the members' backbones give the mean of their logits."""
    for branch, member in zip(merged.backbone.children(), members, strict=True):
        branch.load_state_dict(nn.Sequential(member.normalise, member.backbone).state_dict())
    merged.sides.load_state_dict(nn.ModuleList(side for member in members for side in member.sides).state_dict())
    for j, head in enumerate(merged.heads):
        own = [member.heads[j].state_dict() for member in members]
        weights = [_through(state["weight"], member.projections[j]) for state, member in zip(own, members, strict=True)]
        bias = torch.stack([state["bias"] for state in own]).mean(0)
        of_backbones = [weight[:, : member.backbone_width] for weight, member in zip(weights, members, strict=True)]
        of_sides = [weight[:, member.backbone_width :] for weight, member in zip(weights, members, strict=True)]
        head.load_state_dict({"weight": torch.cat(of_backbones + of_sides, dim=1) / len(members), "bias": bias})


def _through(weight: Tensor, projection: nn.Module) -> Tensor:
    return weight @ projection.weight if isinstance(projection, nn.Linear) else weight
