"""``mdc compare``: every method, over seeds or folds, in one table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, choices
from mdc_lightning.files import write_text
from mdc_lightning.metrics import summarise
from mdc_lightning.metrics.bootstrap import resampled_figures
from mdc_lightning.networks.encoder import DINOV2
from mdc_lightning.recipes.recipe import Recipe
from mdc_lightning.recipes.resolving import choose_recipe, read_recipe, resolve, user_overrides
from mdc_lightning.recipes.settings import Settings, merged, read_yaml
from mdc_lightning.recipes.sources import is_yaml
from mdc_lightning.reporting import comparison
from mdc_lightning.reporting.answers import TITLES
from mdc_lightning.reporting.significance import behind_the_best
from mdc_lightning.tables.frames import TableSource, as_path
from mdc_lightning.tables.writers import write_table
from mdc_lightning.training.framing import frame
from mdc_lightning.training.pipeline import Pipeline, opened
from mdc_lightning.training.processes import on_rank_zero
from mdc_lightning.training.selection import tune
from mdc_lightning.training.tracking import log_results


class _Run(NamedTuple):
    """One method with one seed on one split: its row of ``runs.csv``, and its figures on resampled test rows."""

    row: dict[str, Any]
    resampled: dict[str, np.ndarray]


def compare(
    data: TableSource,
    out: str | Path,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    folds: int | None = None,
    recipe: str | Path | None = None,
    labels: Sequence[str] | None = None,
    modalities: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    frozen: bool = False,
) -> pd.DataFrame:
    """Train and test several methods. The same call continues where it stopped; so does one with more seeds or methods.

    Seeds share one split, so tuning is done once. Each fold is tuned by itself, because one fold's validation
    rows are another's test rows.

    Args:
        data: As for :func:`~mdc_lightning.run`.
        out: The folder for ``comparison.md``, ``.csv`` and ``.tex``, ``runs.csv``, and the stages.
        methods: Names from the recipe's ``methods``, or method configs as ``mdc fit`` takes them. All by default.
        seeds: Of training: 0, 1 and 2 by default, or 0 alone with ``folds``.
        folds: Cross-validate over this many folds of all the rows.
        recipe: ``study`` by default, or a YAML file.
        labels: The label columns.
        modalities: The widths of the groups of feature columns; they add MCC.
        settings: Overrides by dotted name.
        inputs: The input columns.
        frozen: Compare on the cached features of a frozen encoder, in the photos' place: DINOv2, or ``data.encoder``.

    Returns:
        A row per method, with each figure's mean and standard deviation, and whether it is clearly behind the best.
    """
    data = as_path(data)
    overrides = user_overrides(settings, labels, inputs, modalities)
    if frozen:
        overrides = merged({"data": {"encoder": DINOV2}}, overrides)
    template = _with_extras(choose_recipe(recipe, data, "study"), methods or [], overrides)
    resolved, module = resolve(data, template, overrides)
    chosen = _chosen_methods(resolved, methods)
    check(folds is None or folds > 1, f"--folds is {folds}; it must be at least 2.")
    check(folds or len(module.rows("test")), f"{module.source} has no test rows. Mark some, or give --folds.")
    seeds = list(dict.fromkeys(seeds or ([0] if folds else [0, 1, 2])))
    check(0 <= min(seeds) <= max(seeds) < 2**32, f"--seeds must be from 0 to {2**32 - 1}.")

    with opened(resolved, module, Path(out), growing=True) as whole:

        def divided(fold: int | None) -> Pipeline:
            return whole if fold is None else whole.variant(f"fold-{fold}-of-{folds}", test_fold=(fold, folds))

        if folds:  # The last is the smallest.
            enough = len(divided(folds - 1).data.rows("test"))
            check(enough, f"{module.source} has too few rows, or groups of rows, for {folds} folds.")
        records = []
        for fold in range(folds) if folds else [None]:
            records += _train_and_test(divided(fold), chosen, seeds, fold)
        return on_rank_zero(partial(_write, whole, records))


def _chosen_methods(recipe: Recipe, names: Sequence[str] | None) -> dict[str, list[str]]:
    """By title, the stages of the methods that the user names, in any letter case."""
    titles, chosen = {title.casefold(): title for title in recipe.methods}, {}
    for name in (Path(name).stem if is_yaml(name) else name for name in names or recipe.methods):
        check(name.casefold() in titles or not name.upper().startswith("MCC"), "MCC needs --modalities.")
        check(name.casefold() in titles, f"There is no method {name!r}. {choices(name, recipe.methods)}")
        chosen[titles[name.casefold()]] = recipe.methods[titles[name.casefold()]]
    check(chosen, "The recipe names no methods to compare.")
    return chosen


def _train_and_test(split: Pipeline, methods: dict[str, list[str]], seeds: list[int], fold: int | None) -> list[_Run]:
    """Tune once on one split, then give the figures of each method with each seed."""
    needed = split.needed([name for names in methods.values() for name in names])
    tuned = tune(frame(split).variant(f"seed-{split.recipe.seed}"), needed, split.folder)
    records = []
    for seed in seeds:
        pipeline = replace(split, recipe=tuned.recipe).variant(f"seed-{seed}", seed)
        for title, names in methods.items():
            for name in names:
                pipeline.train(name)
            records.append(on_rank_zero(partial(_measure, pipeline, title, names, fold)))
    return records


def _with_extras(template: Settings, methods: Sequence[str], overrides: Settings) -> Settings:
    """Add the user's own method configs, and MCC's two modes where there are modalities."""
    extras = {Path(path).stem: read_yaml(path) for path in methods if is_yaml(path)}
    if "modalities" in overrides.get("model", {}) and "MCC" not in template.get("methods", {}):
        mcc = read_recipe("mcc")["features"]["stages"]["mcc"]
        # The chain trains on every step of every link in each batch, so it needs fewer epochs.
        chain = merged(mcc, {"model": {"mode": "per_label"}, "schedule": {"epochs": 8}})
        extras |= {"MCC": chain, "MCC-pay-once": mcc}
    stages = {f"method-{title.lower()}": stage for title, stage in extras.items()}
    return merged(template, {"stages": stages, "methods": dict(zip(extras, stages, strict=True))})


def _measure(pipeline: Pipeline, method: str, names: list[str], fold: int | None) -> _Run:
    predictions, target, labels = pipeline.predict(names, pipeline.data.rows("test"))
    figures = summarise(predictions, target, labels)
    row = {"method": method, **({} if fold is None else {"fold": fold}), "seed": pipeline.recipe.seed}
    row |= {key: figures[key] for key in TITLES if key in figures}
    row["seconds"] = pipeline.seconds(names)
    row["megabytes"] = sum(pipeline.checkpoint(name).stat().st_size for name in names) / 1e6
    # Folds hold other rows, so each has resamples of its own.
    return _Run(row, resampled_figures(predictions.answers, target, labels, seed=fold or 0))


def _write(pipeline: Pipeline, records: list[_Run]) -> pd.DataFrame:
    runs, resampled = pd.DataFrame([record.row for record in records]), defaultdict(list)
    for record in records:
        resampled[record.row["method"]].append(record.resampled)
    table, folder = behind_the_best(comparison.aggregate(runs), resampled), pipeline.folder
    write_table([runs], folder / "runs.csv")
    write_table([table], folder / "comparison.csv")
    write_text(folder / "comparison.md", comparison.markdown(table, runs))
    write_text(folder / "comparison.tex", comparison.latex(table, runs))
    log_results(pipeline.recipe, folder, table)
    return table
