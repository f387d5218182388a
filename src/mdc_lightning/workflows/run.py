"""``mdc run``: from data to a model, its metrics and a report."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mdc_lightning.errors import check, note
from mdc_lightning.files import atomic, to_json, write_text
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.modules import MDCModule
from mdc_lightning.recipes.resolving import choose_recipe, resolve, starting_from, user_overrides
from mdc_lightning.recipes.settings import merged
from mdc_lightning.recipes.sources import is_yaml
from mdc_lightning.reporting.commands import Commands
from mdc_lightning.reporting.findings import intervals
from mdc_lightning.reporting.input_use import left_out, measure_reliance
from mdc_lightning.reporting.report import Report
from mdc_lightning.tables.frames import TableSource, as_path, is_saved_frame
from mdc_lightning.training.folders import CONFIG, MODEL, saved_fallback
from mdc_lightning.training.pipeline import Pipeline, opened
from mdc_lightning.training.processes import on_rank_zero
from mdc_lightning.training.selection import settle
from mdc_lightning.training.tracking import log_results


def run(
    data: TableSource,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    labels: Sequence[str] | None = None,
    modalities: Sequence[int] | None = None,
    seed: int | None = None,
    init_from: str | Path | None = None,
    tsne: bool = False,
    settings: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
) -> dict[str, dict[str, Any]]:
    """Train a model and score it. The same call continues a run that was interrupted.

    Args:
        data: A table or DataFrame, a folder tree of photos, the word ``letter``, or a YAML file that names a
            DataModule.
        out: The folder for ``model.ckpt``, ``metrics.json``, ``config.yaml``, ``report.html`` and the stages;
            by default ``runs/<data>-<recipe>``.
        recipe: ``fast`` by default; ``scratch``, ``best``, ``compact``, ``paper``, ``mcc`` or a YAML file.
        labels: The label columns.
        modalities: For MCC, the widths of the groups of feature columns.
        seed: Of the split and of training.
        init_from: A trained model to fine-tune.
        tsne: Add t-SNE maps of the embeddings to the report.
        settings: Overrides by dotted name, such as ``{"trainer.devices": 4}``.
        inputs: The input columns. By default they are the photo alone, or else all that are no labels.

    Returns:
        What ``metrics.json`` holds.
    """
    data = as_path(data)
    overrides = user_overrides(settings, labels, inputs, modalities, seed)
    check(
        not overrides.get("data", {}).get("encoder"),
        "data.encoder is for mdc compare, as its models cannot label photos. Here, give --model.encoder.",
    )
    model = overrides.get("model", {})
    init_from = init_from or (None if recipe else model.get("init_from"))
    parent = MDCModule.load_from_checkpoint(init_from) if init_from else None
    default = parent.fine_tuning_recipe if parent else "mcc" if "modalities" in model else "fast"
    if source := init_from or model.get("init_from"):
        overrides = merged({"data": {"init_from": str(source)}}, overrides)
    folder = Path(out or f"runs/{Path(data).absolute().stem}-{Path(recipe or default).stem}").expanduser()
    resolved, module = resolve(data, choose_recipe(recipe, data, default), overrides, saved_fallback(folder))
    if parent:
        resolved = starting_from(resolved, parent, resolved.data["init_from"], model)
    with opened(resolved, module, folder) as pipeline:
        pipeline, final = settle(pipeline)
        for name in (*(name for names in resolved.methods.values() for name in names), final):
            pipeline.train(name)
        has_settings = is_yaml(data) or bool(overrides.get("data", {}).keys() - {"seed"})
        return on_rank_zero(partial(_finish, pipeline, final, tsne, _next_commands(pipeline, has_settings)))


def _next_commands(pipeline: Pipeline, has_settings: bool) -> Commands:
    """Where the table alone does not say how it was read, the run's config stands for the data."""
    source = pipeline.data.source
    table = source if isinstance(source, Path) and source.is_file() and not is_saved_frame(source) else None
    data = table if table and not has_settings else pipeline.folder / CONFIG
    return Commands.of(pipeline.folder / MODEL, table, data, pipeline.recipe.data)


def _finish(pipeline: Pipeline, final: str, tsne: bool, commands: Commands) -> dict[str, dict[str, Any]]:
    """Score the final stage, and leave its model, metrics and report at the top of the folder."""
    data, folder, model = pipeline.data, pipeline.folder, pipeline.load(final)
    predictions, results = {}, {}
    for split in ("test", "val"):
        if len(rows := data.rows(split)):
            predictions[split] = model.predict_all(data.batches(rows))
            results[split] = summarise(predictions[split], data.target[rows][:, model.columns], model.labels)
    shown = next(iter(predictions), "test")
    if predictions:
        target = data.target[data.rows(shown)][:, model.columns]
        results[shown]["intervals"] = intervals(predictions[shown], target, model.labels, results[shown])
    with atomic(folder / MODEL) as scratch:
        shutil.copyfile(pipeline.checkpoint(final), scratch)
    write_text(folder / "metrics.json", to_json(results))
    report = _report(pipeline, model, shown, predictions.get(shown), tsne)
    report.metrics, report.commands = results.get(shown), commands
    write_text(folder / "report.html", report.render())
    note(f"The model is {folder / MODEL}, and its report {folder / 'report.html'}.")
    log_results(pipeline.recipe, folder, results)
    return results


def _report(pipeline: Pipeline, model: MDCModule, split: str, predictions: Predictions | None, tsne: bool) -> Report:
    table = pipeline.data.prepared
    rows, target = table.rows(split), table.target[:, model.columns]
    report = Report(
        title=Path(str(table.source)).name,
        labels=model.labels,
        train_target=target[table.rows("train")],
        split={"val": "validation"}.get(split, split),
        target=target[rows],
        predictions=predictions,
        row_numbers=table.cells.index[rows].tolist(),
        photo_cells=table.keys.iloc[rows].tolist() if table.schema.photos else (),
        curves=model.rule.curves,
        photo=lambda position: table.picture(rows[position]),
        inputs=list(table.schema.inputs),
        left_out=left_out(pipeline.data.roles, table),
    )
    if predictions is not None and split == "test":
        report.reliance = measure_reliance(model, table, predictions)
    if len(rows):
        # Beside a model that reads only part of a row, the others pay for all of it.
        full_cost = {} if model.full_cost is None else dict.fromkeys(("mean_cost", "paid_cost"), model.full_cost)
        for name, stages in pipeline.recipe.methods.items():
            report.others[name] = full_cost | pipeline.evaluate(stages, rows)
        at_each_cost = model.predict_at_each_cost(table.batches(rows))
        report.costs = [summarise(replace(own, logits=[]), report.target, model.labels) for own in at_each_cost]
        report.embeddings = model.embed(table.batches(rows)) if tsne else []
    return report
