import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ttest_rel

from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import HEADLINE, Predictions, summarise
from mdc_lightning.metrics.bootstrap import resampled_figures
from mdc_lightning.multi_valued import MultiValued
from mdc_lightning.reporting import comparison
from mdc_lightning.reporting.significance import behind_the_best, win_tie_loss

LABELS = LabelSpace(
    ["kind", "tag=a", "tag=b"],
    [["x", "y", "z"], ["0", "1"], ["0", "1"]],
    [[1, 1, 1], [1, 1], [1, 1]],
    [MultiValued("tag", ["a", "b"])],
)


def test_a_resample_has_the_figures_of_those_very_rows():
    target, answers = (torch.stack([torch.randint(size, (60,)) for size in (3, 2, 2)], dim=1) for _ in range(2))
    target[:5, 0], target[3:9, 1:], target[10, 0] = -1, -1, 3
    found = resampled_figures(answers, target, LABELS)
    rows = np.repeat(np.arange(60), np.random.default_rng(0).multinomial(60, np.full(60, 1 / 60)))
    expected = summarise(Predictions(answers[rows], []), target[rows], LABELS)
    assert {key: own[0] for key, own in found.items()} == pytest.approx({key: expected[key] for key in found})


def test_a_small_lead_holds_if_it_is_on_the_same_rows_and_not_if_the_mistakes_differ():
    target, labels = torch.zeros(1000, 1, dtype=torch.long), LABELS.select([0])
    mistakes = {"best": slice(0, 300), "same and more": slice(0, 312), "others": slice(600, 912)}
    resampled = {}
    for method, rows in mistakes.items():
        answers = target.clone()
        answers[rows] = 1
        resampled[method] = [{"h_acc": resampled_figures(answers, target, labels)["h_acc"]}]
    runs = pd.DataFrame({"method": list(mistakes), "seed": 0, "h_acc": [0.7, 0.688, 0.688]})
    table = behind_the_best(comparison.aggregate(runs), resampled)
    assert table["h_acc_behind"].tolist() == [False, True, False]
    assert "| same and more | 68.8 ↓ |" in comparison.markdown(table, runs)
    assert r"68.8 $\downarrow$" in comparison.latex(table, runs)


def test_wins_ties_and_losses_are_scipys_paired_t_tests():
    rng = np.random.default_rng(0)
    scores = rng.normal(0.7, 0.05, (10, 1)) + rng.normal(0, 0.01, (10, 5)) + np.linspace(0, 0.03, 5)
    records = [{"method": str(m), "fold": f} | dict.fromkeys(HEADLINE, x) for (f, m), x in np.ndenumerate(scores)]
    expected = []
    for own in range(5):
        tests = [ttest_rel(scores[:, own], scores[:, other]) for other in range(5) if other != own]
        signs = [np.sign(test.statistic) * (test.pvalue < 0.05) for test in tests]
        expected.append("/".join(str(signs.count(sign)) for sign in (1, 0, -1)))
    assert win_tie_loss(pd.DataFrame(records))["i_acc"].tolist() == expected and len(set(expected)) > 2
