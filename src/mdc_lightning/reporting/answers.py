"""Metrics in words: the table that commands print."""

from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.errors import note
from mdc_lightning.metrics import HEADLINE

TITLES = HEADLINE | {
    "mean_class_f1": "per-class F1",
    "micro_f1": "micro-F1",
    "mean_cost": "mean cost",
    "paid_cost": "paid cost",
}


def figure(key: str, value: float | None) -> str:
    """A metric in percent, or a cost as it is."""
    if value is None or np.isnan(value):
        return "n/a"
    return f"{value:.2f}" if key.endswith("_cost") else f"{100 * value:.1f}"


def metrics_text(results: dict[str, dict[str, Any]]) -> str:
    """A line of metrics for each split."""
    lines = {
        split: {title: figure(key, figures[key]) for key, title in TITLES.items() if key in figures}
        | {"rows": figures["rows"]}
        for split, figures in results.items()
    }
    return pd.DataFrame.from_dict(lines, orient="index").to_string() if lines else "No rows were held out to score."


def note_intervals(results: dict[str, dict[str, Any]]) -> None:
    """Say how far the figures could move with other rows."""
    for split, figures in results.items():
        known = {key: ends for key, ends in figures.get("intervals", {}).items() if not np.isnan(ends).any()}
        if spans := [f"{TITLES[key]} {figure(key, low)} to {figure(key, high)}" for key, (low, high) in known.items()]:
            note(f"95% intervals ({split}): {', '.join(spans)}.")
