"""Each expert beside the scikit-learn estimator that it stands for."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn import ensemble, kernel_ridge
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from mdc_lightning.decisions.blending import blend
from mdc_lightning.decisions.fusion import Evidence, Fusion
from mdc_lightning.experts import EXPERTS, Boosting, Forest, KernelRidge, Logistic, TermSVM, ridge, trees
from mdc_lightning.experts.kernels import BinnedKernel
from mdc_lightning.experts.palette import palette


@pytest.fixture
def table():
    """Of the second dimension's three classes, the middle one never occurs. Some of its labels are missing."""
    rows = torch.randn(400, 5)
    first = (rows[:, :3] + torch.randn(400, 3) / 2).argmax(1)
    return rows, torch.stack([first, torch.where(torch.arange(400) % 7 == 0, -1, 2 * (rows[:, 3] > 0))], dim=1)


def chances(expert, rows):
    return [own.softmax(1).numpy() for own in expert(rows).split(expert.num_classes, dim=1)]


def test_the_ridge_is_scikit_learns_and_its_held_out_scores_its_cross_validation(monkeypatch):
    monkeypatch.setattr(KernelRidge, "penalties", (0.3,))
    monkeypatch.setattr(ridge, "_JITTER", 1e-5)
    features, target, folds = torch.randn(120, 30).half(), torch.arange(120)[:, None] // 2 % 3, torch.arange(120) % 2
    target = torch.cat([target, target.masked_fill(torch.arange(120)[:, None] < 30, -1)], dim=1)
    expert = KernelRidge([3, 3], [10, 20])
    held_out = (expert.cross_fit(features, target, folds) / 8).split(3, dim=1)
    rows = expert.kernel.standardise(features).double()
    likeness = (-0.25 * torch.cdist(rows, rows) ** 2).exp()
    centred = (likeness - likeness.mean(0) - likeness.mean(1, keepdim=True) + likeness.mean()).numpy()
    for j, scores in enumerate((expert(features) / 8).split(3, dim=1)):
        wanted, known = np.eye(3)[target[:, j]] - 1 / 3, (target[:, j] >= 0).numpy()

        def reference(train, wanted=wanted):
            model = kernel_ridge.KernelRidge(0.3, kernel="precomputed").fit(centred[train][:, train], wanted[train])
            return model.predict(centred[:, train]) + 1 / 3

        assert scores.numpy() == pytest.approx(reference(known), abs=2e-3)
        assert held_out[j][::2].numpy() == pytest.approx(reference(known & (folds == 1).numpy())[::2], abs=2e-3)


def test_a_palette_is_numpys_histogram_of_the_middle():
    photos = torch.randint(256, (2, 48, 48, 3), dtype=torch.uint8)
    counts, _ = np.histogramdd(photos[1, 8:40, 8:40].reshape(-1, 3).numpy(), 8, [(0, 256)] * 3)
    assert palette(photos)[1].numpy() ** 4 == pytest.approx(counts.ravel() / 32**2, abs=1e-6)


def test_the_binned_kernel_is_close_to_the_laplacian():
    rows, kernel = torch.rand(300, 6) * torch.arange(1, 7), BinnedKernel()
    kernel.fit(rows)
    distances = cdist(rows, rows, "cityblock")
    assert np.abs(kernel(rows).numpy() - np.exp(-distances / distances.mean())).mean() < 0.01


@pytest.mark.parametrize("name", ["logistic", "boosting"])
def test_an_expert_gives_the_probabilities_of_its_estimators(name, table, monkeypatch):
    (rows, target), expected = table, []
    kind = LogisticRegression if name == "logistic" else ensemble.HistGradientBoostingClassifier
    fit = kind.fit
    monkeypatch.setattr(kind, "fit", lambda self, *data: expected.append(fit(self, *data).predict_proba(rows[300:])))
    expert = (Logistic if name == "logistic" else Boosting)([3, 3])
    expert.fit(rows[:300], target[:300], seed=0)
    first, second = chances(expert, rows[300:])
    assert first == pytest.approx(expected[0], abs=0.005) and second[:, ::2] == pytest.approx(expected[1], abs=0.005)


@pytest.mark.parametrize("classes", [3, 500])
def test_the_forest_is_as_good_as_scikit_learns_and_its_size_does_not_depend_on_the_classes(classes, table):
    (rows, target), expert = table, Forest([classes, 3])
    expert.fit(rows[:300], target[:300], seed=0)
    stock = ensemble.ExtraTreesClassifier(300, random_state=0).fit(rows[:300], target[:300, 0])
    first, second = chances(expert, rows[300:])
    assert np.abs(first[:, :3] - stock.predict_proba(rows[300:])).mean() < 0.06
    assert (second.argmax(1) == 2 * (rows[300:, 3] > 0).numpy()).mean() > 0.9
    assert sum(own.nbytes for own in expert.buffers()) < 3e6


def test_the_text_expert_is_a_linear_svm_on_normalised_terms():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    terms = np.stack([rng.permutation(30)[:8] + 1 + 9 * label for label in labels]) * (rng.random((200, 8)) < 0.8)
    expert = TermSVM([3])
    expert.fit(torch.from_numpy(terms).int(), torch.from_numpy(labels)[:, None], seed=0)
    matrix = TfidfVectorizer(analyzer=lambda row: row[row > 0], use_idf=False).fit_transform(terms)
    expected = LinearSVC(C=2).fit(matrix, labels).decision_function(matrix)
    assert expert(torch.from_numpy(terms).int()).numpy() / 3 == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("name", sorted(set(EXPERTS) - {"TermSVM"}))
def test_held_out_logits_know_nothing_of_their_rows_and_a_fitted_expert_reloads(name):
    rows, target = torch.randn(200, 40), torch.randint(2, (200, 1))
    expert, fresh = EXPERTS[name]([2]), EXPERTS[name]([2])
    held_out = expert.cross_fit(rows, target, torch.arange(200) % 3, seed=0)
    fresh.load_state_dict(expert.state_dict())
    assert (
        (held_out.argmax(1) == target[:, 0]).float().mean() < 0.6 < (fresh(rows).argmax(1) == target.T).float().mean()
    )


def test_a_blend_finds_the_weights_that_made_the_labels():
    logits = list(torch.randn(3, 5000, 4))
    target = torch.distributions.Categorical(logits=2 * logits[0] + 0.5 * logits[1]).sample()
    assert blend(logits, target, torch.zeros(4)).weights == pytest.approx([2, 0.5, 0], abs=0.1)


def test_fusion_adds_independent_evidence_and_counts_a_repeat_once():
    first, second = 1.5 * torch.randn(2, 4000, 3)
    target = torch.distributions.Categorical(logits=first + second).sample()[:, None]
    present, fusion = torch.ones(4000, 3) > 0, Fusion(3, [torch.zeros(3)])
    evidence = Evidence(torch.stack([first, first, second], 1), present, ~present)
    fusion.fit(evidence, target)
    assert (fusion(evidence)[0] - first - second).abs().mean() < 0.2
    alone = evidence._replace(present=torch.tensor([False, True, False]).expand(4000, 3))
    assert torch.equal(fusion(alone)[0], first)


def test_a_feature_that_no_training_row_has_changes_no_answer():
    rows = torch.cat([torch.randn(60, 4), torch.zeros(60, 40)], dim=1)
    ridge = KernelRidge([2])
    ridge.cross_fit(rows, (rows[:, :1] > 0).long(), torch.arange(60) % 3, seed=0)
    assert torch.equal(ridge(rows.index_fill(1, torch.tensor([9]), 1.0)), ridge(rows))


def test_a_perceptron_learns_what_no_line_parts_from_partly_labelled_rows():
    rows = torch.randn(1200, 4)
    truth = torch.stack([(rows[:, 0] * rows[:, 1] > 0).long(), rows[:, 1:].argmax(1)], dim=1)
    target = truth.masked_fill(torch.rand(truth.shape) < 0.3, -1)
    logits = EXPERTS["Perceptron"]([2, 3]).cross_fit(rows, target, torch.arange(1200) % 2, seed=0)
    answers = torch.stack([own.argmax(1) for own in logits.split([2, 3], dim=1)], dim=1)
    assert (answers == truth).float().mean(0).min() > 0.8


@pytest.mark.parametrize("kind", [Forest, Boosting])
def test_in_a_wide_table_trees_get_each_dimensions_telling_columns(kind, monkeypatch):
    monkeypatch.setattr(trees, "_MOST_VALUES", 1)
    monkeypatch.setattr(trees, "_FEWEST_COLUMNS", 4)
    rows = torch.randn(600, 50)
    truth = (rows[:, [17, 42]] > 0).long()
    expert = kind([2, 2])
    expert.fit(rows[:400], truth[:400].masked_fill(torch.rand(400, 2) < 0.2, -1), seed=0)
    assert len(expert.column.unique()) <= 4
    assert (expert(rows[400:]).view(-1, 2, 2).argmax(2) == truth[400:]).float().mean() > 0.95
