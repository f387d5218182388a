"""Choosing between settings, and between stages, without looking at the test rows."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from mdc_lightning.errors import check, note, require
from mdc_lightning.files import digest, to_json, write_text
from mdc_lightning.recipes.settings import Settings
from mdc_lightning.training.framing import frame
from mdc_lightning.training.pipeline import Pipeline
from mdc_lightning.training.processes import on_rank_zero

_CHOICE_FOLDS = 3
_ENOUGH_VALIDATION_ROWS, _ENOUGH_VALIDATION_CELLS = 500, 1000


def _folds(pipeline: Pipeline, count: int) -> list[Pipeline]:
    """The pipelines on whose validation rows a stage is scored. One fold is the pipeline itself."""
    if count > 1:
        folds = [pipeline.variant(f"folds/{i}-of-{count}", val_fold=(i, count)) for i in range(count)]
        folds = [fold for fold in folds if len(fold.data.rows("val"))]
        check(folds, f"{pipeline.data.source} has too few groups of training rows for cross-validation.")
        return folds
    check(len(pipeline.data.rows("val")), "Tuning needs validation rows. Set --data.val_fraction or --tune.folds.")
    return [pipeline]


def _validation_score(folds: list[Pipeline], name: str) -> float:
    """The mean of H-Acc and meanMacroF1 on the folds' validation rows. A fold with no label there does not count."""
    scores = []
    for fold in folds:
        fold.train(name)
        figures = on_rank_zero(partial(fold.evaluate, [name], fold.data.rows("val")))
        scores.append((figures["h_acc"] + figures["mean_macro_f1"]) / 2)
    return fmean([score for score in scores if not math.isnan(score)] or [0])


def settle(pipeline: Pipeline) -> tuple[Pipeline, str]:
    """Make all of a recipe's choices. Returns the framed and tuned pipeline, and the stage that is its model."""
    pipeline = tune(frame(pipeline), list(pipeline.recipe.stages), pipeline.folder)
    return pipeline, choose(pipeline) if pipeline.recipe.choose else list(pipeline.recipe.stages)[-1]


def choose(pipeline: Pipeline) -> str:
    """The best of the recipe's candidates, by cross-validation where validation rows are few."""
    stages, rows = pipeline.recipe.stages, len(pipeline.data.rows("train"))
    names = [name for name in pipeline.recipe.choose if rows <= (stages[name].max_rows or rows)]
    check(names, f"No stage under 'choose' takes {rows:,} rows.")
    if len(names) == 1 or rows < 4 * _CHOICE_FOLDS:
        return names[0]
    labelled = pipeline.data.target[pipeline.data.rows("val")] >= 0
    is_enough = len(labelled) >= _ENOUGH_VALIDATION_ROWS or labelled.sum() >= _ENOUGH_VALIDATION_CELLS
    folds = _folds(pipeline, 1 if is_enough else _CHOICE_FOLDS)
    scores = {name: _validation_score(folds, name) for name in names}
    best = max(scores, key=scores.__getitem__)
    note(f"Chose {best}. Validation scores: " + ", ".join(f"{name} {100 * x:.1f}" for name, x in scores.items()))
    return best


def tune(pipeline: Pipeline, names: list[str], folder: Path) -> Pipeline:
    """Search these stages' ``search`` values in order, write ``folder/tuned.json``, and return the tuned pipeline.

    A trial is a stage like any other: it reuses the teachers, and a repeated command does not train it again.
    The best trial becomes the stage itself, unless it was trained on a fold.
    """
    budget = pipeline.recipe.tune
    searched = [name for name, stage in pipeline.recipe.stages.items() if name in names and stage.search]
    if budget.trials <= 0 or not searched:
        return pipeline
    folds, chosen = _folds(pipeline, budget.folds), {}
    for name in searched:
        chosen[name] = _search(folds, name, budget.trials)
        tuned = pipeline.recipe.stages[name].with_model(chosen[name])
        pipeline, folds = pipeline.with_stage(name, tuned), [fold.with_stage(name, tuned) for fold in folds]
        if budget.folds <= 1:
            on_rank_zero(partial(pipeline.copy_stage, _trial_name(name, chosen[name]), name))
    on_rank_zero(lambda: write_text(folder / "tuned.json", to_json(chosen)))
    return pipeline


def _trial_name(name: str, model: Settings) -> str:
    return f"trials/{name}-{digest(repr(model).encode()) >> 32:08x}"


def _search_space(pipeline: Pipeline, name: str) -> dict[str, list[Any]]:
    """The values to try, by setting. A model of several dimensions has a ``strength.<dimension>`` for each."""
    stage, space = pipeline.recipe.stages[name], dict[str, list[Any]]()
    for key, values in (stage.search or {}).items():
        check(key in stage.model, f"The stage {name!r} searches {key!r}, which its model does not have.")
        if key == "strength" and "dimension" not in stage.model:
            space |= {f"{key}.{dimension}": values for dimension in pipeline.data.schema.labels.names}
        else:
            space[key] = values
    return space


def _as_settings(point: dict[str, Any]) -> Settings:
    settings: Settings = {}
    for key, value in point.items():
        setting, _, dimension = key.partition(".")
        if dimension:
            settings.setdefault(setting, {})[dimension] = value
        else:
            settings[setting] = value
    return settings


def _search(folds: list[Pipeline], name: str, trials: int) -> Settings:
    optuna = require("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    recipe, space = folds[0].recipe, _search_space(folds[0], name)

    def objective(trial: Any) -> float:
        model = _as_settings({key: trial.suggest_categorical(key, values) for key, values in space.items()})
        trial_name, stage = _trial_name(name, model), recipe.stages[name].with_model(model)
        return _validation_score([fold.with_stage(trial_name, stage) for fold in folds], trial_name)

    points = math.prod(len(values) for values in space.values())
    if len(space) == 1 or points <= trials:
        sampler = optuna.samplers.GridSampler(space, seed=recipe.seed)
    else:
        sampler = optuna.samplers.TPESampler(seed=recipe.seed, n_startup_trials=max(2, trials // 3))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=min(trials, points))
    note(f"Tuned {name}: {study.best_params}, with a validation score of {100 * study.best_value:.1f}.")
    return _as_settings(study.best_params)
