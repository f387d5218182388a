"""Starting one network from another's weights."""

import torch
from torch import nn

from mdc_lightning.labels import LabelSpace
from mdc_lightning.networks.classifier import Classifier


@torch.no_grad()
def transfer(old: Classifier, old_labels: LabelSpace, new: Classifier, new_labels: LabelSpace) -> None:
    """Copy the backbone, and the heads' rows for the dimensions and classes whose names match."""
    new.backbone.load_state_dict(old.backbone.state_dict())
    new.normalise.load_state_dict(old.normalise.state_dict())
    for j, name in enumerate(new_labels.names):
        if name not in old_labels.names:
            continue
        i = old_labels.position(name)
        source, target = old.heads[i].state_dict(), new.heads[j].state_dict()
        if isinstance(projection := old.projections[i], nn.Linear):
            if isinstance(new.projections[j], nn.Linear):
                new.projections[j].load_state_dict(projection.state_dict())
            else:
                source["weight"] = source["weight"] @ projection.weight
        rows = {label: row for row, label in enumerate(old_labels.classes[i])}
        for row, label in enumerate(new_labels.classes[j]):
            for key in source.keys() & target.keys() if label in rows else ():
                target[key][row] = source[key][rows[label]]
