"""Giving a recipe's ``framed`` stages the view and the augmentations that suit the photos."""

import json
from dataclasses import asdict
from functools import partial

from mdc_lightning.data import ImageDataModule
from mdc_lightning.data.framing import Framing, choose_framing
from mdc_lightning.errors import InputError, listed, note
from mdc_lightning.files import to_json, write_text
from mdc_lightning.networks.encoder import find_weights
from mdc_lightning.networks.hub import is_published
from mdc_lightning.networks.views import split_view
from mdc_lightning.recipes.hardware import first_device
from mdc_lightning.training.pipeline import Pipeline
from mdc_lightning.training.processes import on_rank_zero

_RECORD = "framing.json"


def frame(pipeline: Pipeline) -> Pipeline:
    """Choose a framing, or read the one that the folder was begun with, and return the pipeline that uses it."""
    stages = {name: stage for name, stage in pipeline.recipe.stages.items() if stage.framed}
    # A network that starts from a parent keeps its view.
    stages = {name: stage for name, stage in stages.items() if not stage.model.get("init_from")}
    stages = {name: stage for name, stage in stages.items() if _takes_a_view(stage.model["backbone"])}
    if not stages:
        return pipeline
    framing = on_rank_zero(partial(_recorded_framing, pipeline))
    for name, stage in stages.items():
        bare, view = split_view(stage.model["backbone"], pipeline.data.schema.photo_size)
        # What the user has spelt out holds.
        if view.is_whole_square:
            view = view.framed(framing.crop, framing.aspect)
        augment = framing.augment if stage.model["augment"] is None else stage.model["augment"]
        pipeline = pipeline.with_stage(name, stage.with_model({"backbone": f"{bare}@{view}", "augment": augment}))
    return pipeline


def _takes_a_view(backbone: object) -> bool:
    return isinstance(backbone, str) and not is_published(backbone)


def _recorded_framing(pipeline: Pipeline) -> Framing:
    path, data = pipeline.folder / _RECORD, pipeline.data
    # Until its first checkpoint, a folder may be given other data.
    if path.exists() and any(pipeline.folder.rglob("*.ckpt")):
        return Framing(**json.loads(path.read_text(encoding="utf-8")))
    judge = next(
        (
            stage
            for stage in pipeline.recipe.stages.values()
            if stage.model.get("pretrained") and _takes_a_view(stage.model["backbone"])
        ),
        None,
    )
    if not isinstance(data, ImageDataModule):
        raise InputError("A recipe with 'framed' stages needs photos.")
    if judge is None:
        note("No stage has one of timm's own pretrained backbones to judge a framing by, so the whole photos are used.")
        return Framing(1.0, 1.0, [])
    backbone, device = judge.model["backbone"], first_device(judge.trainer)
    weights = find_weights(backbone, judge.model["weights"])
    framing = choose_framing(data.prepared, backbone, weights, data.photo_aspect(), device)
    note(
        f"The networks see {'the whole' if framing.crop == 1 else f'the middle {framing.crop:.0%}'} of each photo, "
        f"{'as a square' if framing.aspect == 1 else 'in its own shape'}. "
        f"Changes that keep the validation labels true: {listed(framing.augment) or 'none'}."
    )
    write_text(path, to_json(asdict(framing)))
    return framing
