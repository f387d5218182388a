"""Bringing the checkpoints and configs of earlier releases into today's format."""

from typing import Any

import numpy as np

from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.category import CategoryInput
from mdc_lightning.inputs.fingerprints import Fingerprints
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.photo import NAME, PhotoInput
from mdc_lightning.labels import LabelSpace
from mdc_lightning.provenance import Generation, Provenance
from mdc_lightning.schema import Schema, Spec, pack_spec
from mdc_lightning.tables.markers import Markers
from mdc_lightning.tables.sides import TEST, VAL

FORMAT = 2


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Bring a checkpoint of any released format up to ``FORMAT``."""
    if checkpoint["mdc"]["format"] == 1:
        checkpoint["hyper_parameters"]["spec"] = _spec_from_format_1(checkpoint["hyper_parameters"]["spec"])
        checkpoint["mdc"]["format"] = 2
    return checkpoint


def migrate_data_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """The ``data`` of a run folder's config, in the settings that mean today what it meant in its format."""
    if version > 1:
        return settings
    markers = settings.get("missing")
    as_then = {"exact_labels": True, "forget_classes": True, "hierarchy": False, "class_order": "text"}
    return as_then | {"missing_inputs": markers} | settings


def _spec_from_format_1(old: dict[str, Any]) -> Spec:
    described = old["inputs"]
    if described["kind"] == "image":
        inputs: list[Input] = [PhotoInput(NAME, described["shape"][0], described["pattern"])]
    else:
        inputs = [
            CategoryInput(column["name"], column["categories"])
            if "categories" in column
            else NumberInput(column["name"], column["mean"], column["std"], column["gaps"])
            for column in described["columns"]
        ]
    schema = Schema(
        inputs={own.name: own for own in inputs},
        labels=LabelSpace(**old["labels"]),
        val_counts=old["val_counts"],
        merged=old["merged"],
        markers=Markers().plus(described["missing"]),
        decimal=described.get("decimal", "."),
    )
    val, test = (np.frombuffer(bytes.fromhex(old["held_out"][name]), "<u8") for name in ("val", "test"))
    split = np.repeat([VAL, TEST], [len(val), len(test)])
    rows = Fingerprints(np.concatenate([val, test]), np.zeros(len(split), dtype=bool))
    return pack_spec(schema, Provenance((Generation(rows, split, old["train_id"], old["train_rows"], complete=False),)))
