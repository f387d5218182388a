"""Which differences between the methods of a comparison hold."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from mdc_lightning.metrics import HEADLINE

_LEVEL = 0.05


def behind_the_best(table: pd.DataFrame, resampled: Mapping[str, Sequence[Mapping[str, np.ndarray]]]) -> pd.DataFrame:
    """Add ``<figure>_behind``: whether the 95% interval of the best method's lead lies above zero.

    Args:
        table: A row per method, with ``<figure>_mean``.
        resampled: By method, each of its runs' figures on resampled test rows.
    """
    marks = {}
    for key in next(iter(resampled.values()))[0]:
        means = pd.DataFrame(
            {method: np.mean([run[key] for run in runs], axis=0) for method, runs in resampled.items()}
        )
        best = table["method"][table[f"{key}_mean"].fillna(0).idxmax()]
        least_lead = means.rsub(means[best], axis=0).quantile(_LEVEL / 2)
        marks[f"{key}_behind"] = table["method"].map(least_lead > 0)
    return table.assign(**marks)


def win_tie_loss(runs: pd.DataFrame) -> pd.DataFrame:
    """By method and figure, against how many others it wins, ties and loses, in paired t-tests over the folds."""
    from scipy.stats import t

    methods = list(runs["method"].unique())
    table = pd.DataFrame({"method": methods})
    for key in HEADLINE:
        by_fold = runs.groupby(["fold", "method"])[key].mean().unstack()
        wins = pd.DataFrame(False, methods, methods)
        for first, second in permutations(methods, 2):
            leads = (by_fold[first] - by_fold[second]).dropna()
            wins.loc[first, second] = bool(leads.mean() > t.isf(_LEVEL / 2, len(leads) - 1) * leads.sem())
        won, lost = wins.sum(axis=1), wins.sum(axis=0)
        table[key] = [f"{won[own]}/{len(methods) - 1 - won[own] - lost[own]}/{lost[own]}" for own in methods]
    return table
