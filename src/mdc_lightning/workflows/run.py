"""``mdc run``: from data to a model, its metrics and a report."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdc_lightning.data import ImageDataModule
from mdc_lightning.errors import InputError, check, note
from mdc_lightning.files import atomic, to_json, write_text
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.modules import MDCModule, MultiHead, MultimodalChain
from mdc_lightning.reporting.report import Report
from mdc_lightning.training.folders import MODEL
from mdc_lightning.training.pipeline import Pipeline, opened
from mdc_lightning.training.processes import on_rank_zero
from mdc_lightning.training.recipe import choose_recipe, references, resolve, user_overrides
from mdc_lightning.training.selection import choose, tune
from mdc_lightning.training.settings import Settings, accepted, find_class, merged
from mdc_lightning.training.tracking import Tracking

_COST_THRESHOLDS = (0.0, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)


def run(
    data: str | Path,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    labels: Sequence[str] | None = None,
    modalities: Sequence[int] | None = None,
    seed: int | None = None,
    init_from: str | Path | None = None,
    tsne: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, Any]]:
    """Train a model and score it. The same call continues a run that was interrupted.

    Args:
        data: A table, a folder tree of photos, the word ``letter``, or a YAML file that names a DataModule.
        out: The folder for ``model.ckpt``, ``metrics.json``, ``config.yaml``, ``report.html`` and the stages;
            by default ``runs/<data>-<recipe>``.
        recipe: ``fast`` by default; ``paper``, ``best``, ``mcc`` or a YAML file.
        labels: The label columns.
        modalities: For MCC, the widths of the groups of feature columns.
        seed: Of the split and of training.
        init_from: An earlier model to fine-tune.
        tsne: Add t-SNE maps of the embeddings to the report.
        settings: Overrides by dotted name, such as ``{"trainer.devices": 4}``.

    Returns:
        What ``metrics.json`` holds.
    """
    overrides = user_overrides(settings, labels, modalities, seed)
    default = "finetune" if init_from else "mcc" if "modalities" in overrides.get("model", {}) else "fast"
    template = choose_recipe(recipe, data, default)
    if init_from:
        overrides = merged({"data": {"init_from": str(init_from)}}, overrides)
    resolved, module = resolve(data, template, overrides)
    if init_from:
        _start_from(
            resolved.stages, Path(init_from).expanduser().absolute(), overrides.get("model", {}).get("backbone")
        )
    folder = Path(out or f"runs/{Path(data).absolute().stem}-{Path(recipe or default).stem}")
    with opened(resolved, module, folder) as pipeline:
        tune(pipeline, list(resolved.stages), pipeline.folder)
        final = choose(pipeline) if resolved.choose else list(resolved.stages)[-1]
        for name in (*(name for names in resolved.methods.values() for name in names), final):
            pipeline.train(name)
        title = Path(str(module.source)).name
        return on_rank_zero(partial(_finish, pipeline, final, title, tsne))


def _start_from(stages: dict[str, Settings], checkpoint: Path, backbone: str | None) -> None:
    """Give every stage that would start afresh the earlier model's backbone and weights."""
    earlier = MDCModule.load_from_checkpoint(checkpoint)
    if not isinstance(earlier, MultiHead):
        raise InputError(
            f"{checkpoint} holds a {type(earlier).__name__}, and only deep models can be fine-tuned. Train afresh "
            "on the old and new rows together; --choose '[mlp]' gives a model that can be fine-tuned later."
        )
    check(
        backbone in (None, earlier.backbone),
        f"{checkpoint} has the backbone {earlier.backbone!r}. Leave out model.backbone.",
    )
    for name, stage in stages.items():
        kind = find_class(stage["model"]["class_path"], MDCModule)
        check(
            "init_from" in accepted(kind),
            f"The stage {name!r} cannot start from a model. Leave out --recipe.",
        )
        if stage["model"]["init_from"] not in [f"${needed}" for needed in references(stage)]:
            stage["model"]["init_from"] = str(checkpoint)
        stage["model"] |= {"backbone": earlier.backbone, "pretrained": False}


def _finish(pipeline: Pipeline, final: str, title: str, tsne: bool) -> dict[str, dict[str, Any]]:
    data, folder, model = pipeline.data, pipeline.folder, pipeline.load(final)
    target = data.target[:, model.columns]
    predictions = {s: model.predict_all(data.batches(rows)) for s in ("test", "val") if len(rows := data.rows(s))}
    results = {s: summarise(own, target[data.rows(s)], model.labels) for s, own in predictions.items()}
    with atomic(folder / MODEL) as scratch:
        shutil.copyfile(pipeline.checkpoint(final), scratch)
    write_text(folder / "metrics.json", to_json(results))

    split = next(iter(predictions), "test")
    rows = data.rows(split)
    report = Report(
        title=title,
        labels=model.labels,
        train_target=target[data.rows("train")],
        split={"val": "validation"}.get(split, split),
        target=target[rows],
        predictions=predictions.get(split),
        keys=[key if isinstance(key, str) else f"row {key}" for key in data.keys(rows)],
        curves=model.rule.curves,
        photo=(lambda position: data.preview(rows[position])) if isinstance(data, ImageDataModule) else None,
    )
    if len(rows):
        report.others = {name: pipeline.evaluate(stages, rows) for name, stages in pipeline.recipe.methods.items()}
        _add_details(report, model, pipeline, rows, tsne)
    write_text(folder / "report.html", report.render())
    note(f"The model is {folder / MODEL}, and its report {folder / 'report.html'}.")
    Tracking(**pipeline.recipe.wandb).log_results(folder, pipeline.recipe.to_dict(), results)
    return results


@torch.no_grad()
def _add_details(report: Report, model: MDCModule, pipeline: Pipeline, rows: np.ndarray, tsne: bool) -> None:
    def inputs() -> Any:
        return (batch.inputs.to(model.device) for batch in pipeline.data.batches(rows))

    if isinstance(model, MultimodalChain):
        for confidence in _COST_THRESHOLDS:
            predictions = Predictions.cat([model.predict(x, confidence=confidence).rows(slice(None)) for x in inputs()])
            report.costs.append(summarise(predictions, report.target, model.labels))
        everything = dict.fromkeys(("mean_cost", "paid_cost"), sum(model.modalities.costs))
        report.others = {name: everything | own for name, own in report.others.items()}
    if tsne and isinstance(model, MultiHead):
        report.embeddings = [
            torch.cat(parts).cpu() for parts in zip(*(model.network(x).embeddings for x in inputs()), strict=True)
        ]
