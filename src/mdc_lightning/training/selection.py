"""Choosing between settings, and between stages, without looking at the test rows."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from mdc_lightning.data.cache import digest
from mdc_lightning.errors import check, note, require
from mdc_lightning.files import to_json, write_text
from mdc_lightning.training.pipeline import Pipeline
from mdc_lightning.training.processes import on_rank_zero
from mdc_lightning.training.recipe import Tuning
from mdc_lightning.training.settings import Settings, merged

_CHOICE_FOLDS = 3
_ENOUGH_VALIDATION_ROWS = 500


def _judges(pipeline: Pipeline, folds: int) -> list[Pipeline]:
    """The pipelines on whose validation rows a stage is judged. They share their stages' settings."""
    if folds > 1:
        judges = [pipeline.variant(f"folds/{i}-of-{folds}", val_fold=(i, folds)) for i in range(folds)]
        judges = [judge for judge in judges if len(judge.data.rows("val")) and len(judge.data.rows("train"))]
        check(judges, f"{pipeline.data.source} has too few groups of training rows for cross-validation.")
        return judges
    check(
        len(pipeline.data.rows("val")),
        "Tuning needs validation rows. Set --data.val_fraction or --tune.folds.",
    )
    return [pipeline]


def _merit(judges: list[Pipeline], name: str) -> float:
    """The mean of H-Acc and meanMacroF1 on the judges' validation rows."""
    merits = []
    for judge in judges:
        judge.train(name)
        figures = on_rank_zero(partial(judge.evaluate, [name], judge.data.rows("val")))
        merits.append((figures["h_acc"] + figures["mean_macro_f1"]) / 2)
    return fmean(merits)


def choose(pipeline: Pipeline) -> str:
    """The best of the recipe's candidates, by cross-validation where validation rows are few."""
    stages, rows = pipeline.recipe.stages, pipeline.data.spec["train_rows"]
    names = [name for name in pipeline.recipe.choose if rows <= stages[name].get("max_rows", rows)]
    check(names, f"No stage under 'choose' takes {rows:,} rows.")
    if len(names) == 1 or rows < 4 * _CHOICE_FOLDS:
        return names[0]
    judges = _judges(pipeline, 1 if len(pipeline.data.rows("val")) >= _ENOUGH_VALIDATION_ROWS else _CHOICE_FOLDS)
    merits = {name: _merit(judges, name) for name in names}
    best = max(merits, key=merits.__getitem__)
    note(f"Chose {best}. Validation scores: " + ", ".join(f"{name} {100 * x:.1f}" for name, x in merits.items()))
    return best


def tune(pipeline: Pipeline, names: list[str], folder: Path) -> None:
    """Search these stages' ``search`` values in order, keep the best in the recipe, and write ``folder/tuned.json``.

    A trial is a stage like any other: it reuses the teachers, and a repeated command does not train it again.
    The best trial becomes the stage itself, unless it was trained on a fold.
    """
    budget, stages = Tuning(**pipeline.recipe.tune), pipeline.recipe.stages
    searched = [name for name in stages if name in names and stages[name].get("search")]
    if budget.trials > 0 and searched:
        judges, chosen = _judges(pipeline, budget.folds), {}
        for name in searched:
            chosen[name] = _search(judges, name, budget.trials)
            stages[name] = merged(stages[name], {"model": chosen[name]})
            if judges[0] is pipeline:
                on_rank_zero(partial(pipeline.adopt, name, _trial(name, chosen[name])))
        on_rank_zero(lambda: write_text(folder / "tuned.json", to_json(chosen)))


def _trial(name: str, model: Settings) -> str:
    return f"trials/{name}-{digest(repr(model).encode()) >> 32:08x}"


def _search(judges: list[Pipeline], name: str, trials: int) -> Settings:
    optuna = require("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    recipe = judges[0].recipe
    stage, space = recipe.stages[name], dict[str, list[Any]]()
    dimensions = [] if "dimension" in stage["model"] else judges[0].data.spec["labels"]["names"]
    for key, values in stage["search"].items():
        check(key in stage["model"], f"The stage {name!r} searches {key!r}, which its model does not have.")
        space |= {f"{key}.{d}": values for d in dimensions} if key == "strength" and dimensions else {key: values}

    def settings(point: dict[str, Any]) -> Settings:
        parts = [(*key.split(".", 1), value) for key, value in point.items()]
        return merged(*({p[0]: p[1] if len(p) == 2 else {p[1]: p[2]}} for p in parts))

    def objective(trial: Any) -> float:
        model = settings({key: trial.suggest_categorical(key, values) for key, values in space.items()})
        attempt = _trial(name, model)
        recipe.stages[attempt] = merged(stage, {"model": model})
        try:
            return _merit(judges, attempt)
        finally:
            del recipe.stages[attempt]

    points = math.prod(len(values) for values in space.values())
    sampler = (
        optuna.samplers.GridSampler(space, seed=recipe.seed)
        if len(space) == 1 or points <= trials
        else optuna.samplers.TPESampler(seed=recipe.seed, n_startup_trials=max(2, trials // 3))
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=min(trials, points))
    note(f"Tuned {name}: {study.best_params}, with a validation score of {100 * study.best_value:.1f}.")
    return settings(study.best_params)
