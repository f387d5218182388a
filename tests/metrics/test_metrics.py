import numpy as np
import pytest
import torch
from sklearn import metrics as reference
from torchmetrics import MetricCollection

from mdc_lightning import metrics

SIZES = [2, 5, 9]


def random_case(seed):
    """Ties, missing labels, absent classes, and classes that the model never saw."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(20, 120)
    pools = [rng.normal(size=(12, k)) * 3 for k in SIZES]
    logits = [torch.tensor(pool[rng.integers(12, size=rows)]).float() for pool in pools]
    target = np.stack([rng.choice(rng.permutation(k + 1)[: max(2, k - 1)], rows) for k in SIZES], axis=1)
    target[rng.random(target.shape) < 0.25] = -1
    return logits, torch.tensor(target)


def by_scikit_learn(logits, target):
    figures = []
    for z, y in zip(logits, target.T.numpy(), strict=True):
        chances, y = z.double().softmax(1).numpy()[y >= 0], y[y >= 0]
        options = {"labels": np.unique(y), "average": "macro", "zero_division": 0}
        precision, recall, f1, _ = reference.precision_recall_fscore_support(y, chances.argmax(1), **options)
        areas = [reference.roc_auc_score(y == k, chances[:, k]) for k in np.unique(y) if k < z.shape[1]]
        harmonic = 2 * precision * recall / (precision + recall) if precision else 0
        figures.append([reference.accuracy_score(y, chances.argmax(1)), harmonic, f1, np.mean(areas)])
    return np.array(figures).T


@pytest.mark.parametrize("seed", range(15))
def test_functions_agree_with_scikit_learn(seed):
    logits, target = random_case(seed)
    accuracy, harmonic, f1, auc = by_scikit_learn(logits, target)
    assert metrics.hamming_accuracy(logits, target, per_dimension=True).numpy() == pytest.approx(accuracy)
    assert metrics.hamming_accuracy(logits, target) == pytest.approx(np.average(accuracy, weights=(target >= 0).sum(0)))
    assert metrics.mean_macro_f1(logits, target, per_dimension=True).numpy() == pytest.approx(harmonic)
    assert metrics.mean_macro_f1(logits, target, per_class=True) == pytest.approx(f1.mean())
    assert metrics.mean_macro_auc(logits, target, per_dimension=True).numpy() == pytest.approx(auc)
    rows = [[z[i].argmax() == y for z, y in zip(logits, row, strict=True) if y >= 0] for i, row in enumerate(target)]
    assert metrics.instance_accuracy(logits, target) == pytest.approx(np.mean([all(row) for row in rows if row]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (metrics.InstanceAccuracy, metrics.instance_accuracy),
        (metrics.HammingAccuracy, metrics.hamming_accuracy),
        (metrics.MeanMacroF1, metrics.mean_macro_f1),
        (metrics.MeanMacroAUC, metrics.mean_macro_auc),
    ],
)
def test_classes_agree_with_functions_under_any_batching(kind, function, seed):
    logits, target = random_case(seed)
    metric = kind(num_classes=SIZES)
    for rows in torch.randperm(len(target), generator=torch.Generator().manual_seed(seed)).split(1 + 7 * seed):
        metric.update([z[rows] for z in logits], target[rows])
    assert metric.compute() == pytest.approx(function(logits, target))


def test_large_logits_do_not_saturate_into_ties():
    logits = [torch.tensor([[0.0, 900], [0, 1000], [0, 2000], [0, 3000]])]
    assert metrics.mean_macro_auc(logits, torch.tensor([[0], [0], [1], [1]])) == 1


def test_a_dimension_with_no_label_is_left_out_and_no_labels_give_nan():
    logits, target = [torch.eye(3)[:2]] * 2, torch.tensor([[0, -1], [1, -1]])
    for function in (
        metrics.instance_accuracy,
        metrics.hamming_accuracy,
        metrics.mean_macro_f1,
        metrics.mean_macro_auc,
    ):
        assert function(logits, target) == 1
        assert function(logits, torch.full((2, 2), -1)).isnan()


def test_a_collection_keeps_its_metrics_apart():
    kinds = metrics.InstanceAccuracy, metrics.HammingAccuracy, metrics.MeanMacroF1, metrics.MeanMacroAUC
    together, apart = MetricCollection([kind(SIZES) for kind in kinds]), [kind(SIZES) for kind in kinds]
    for seed in range(3):
        for metric in (together, *apart):
            metric.update(*random_case(seed))
    assert together.compute() == {type(metric).__name__: metric.compute() for metric in apart}
