"""Learning from another model: a teacher, a member or a parent."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mdc_lightning.errors import check
from mdc_lightning.schema import Provenance
from mdc_lightning.tables.sides import TEST, TRAIN, VAL

if TYPE_CHECKING:
    from mdc_lightning.modules.base import MDCModule


def check_same_data(own: "MDCModule", other: "MDCModule", role: str) -> None:
    """Refuse a model that mislabels our classes, or that encodes our rows differently."""
    mine, theirs = own.schema, other.schema
    same_classes = (mine.labels.names, mine.labels.classes) == (theirs.labels.names, theirs.labels.classes)
    same_rows = own.provenance.own.train_id == other.provenance.own.train_id and mine.labels == theirs.labels
    conditions = {
        "other dimensions or classes": same_classes,
        f"inputs of shape {list(theirs.shapes[theirs.main.entry])}": mine.shapes == theirs.shapes,
        "other rows or another split": same_rows,
    }
    for difference, holds in conditions.items():
        check(holds, f"{role} was trained on {difference}. Train it with this fit's data settings.")


def joined_provenance(ours: Provenance, theirs: Provenance, role: str) -> Provenance:
    """Take on the rows that another model has seen, and refuse it if it trained on any that we hold out."""
    own, joined = ours.own, ours.joined(theirs)
    if strangers := joined.generations[len(ours.generations) :]:
        recall = Provenance(strangers).recall(own.rows, lambda: own.split)
        leaked = np.isin(own.split, (VAL, TEST)) & recall.sure & (recall.side == TRAIN)
        check(
            not leaked.any(),
            f"{role} has trained on {leaked.sum():,} of the rows that this fit holds out. Give data.init_from "
            "the same model, so that the split can avoid them.",
        )
    return joined


def sources(settings: Mapping[str, Any]) -> list[str]:
    """The other models that a module's settings name."""
    several = [name for key in ("teachers", "members") for name in settings.get(key) or []]
    single = [settings.get(key) for key in ("init_from", "features_from")]
    return [str(name) for name in (*several, *single) if name]
