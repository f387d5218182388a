import numpy as np
import pytest
import skops.io
import torch
from helpers import SHARED, needs_shared
from scipy.io import loadmat
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from mdc_lightning import InputError
from mdc_lightning.classical import KRAM, LEFA, BinaryRelevance, EnsembleChains
from mdc_lightning.classical.bases import create_base
from mdc_lightning.classical.lefa import pool_pairs
from mdc_lightning.classical.storage import load_estimator

X = np.random.default_rng(0).normal(size=(150, 4))
Y = np.column_stack([X[:, 0] > 0, np.digitize(X[:, 1], [-0.5, 0.5])])


@needs_shared
@pytest.mark.parametrize(("name", "published"), [("Edm", 58.9), ("Enb", 61.0), ("Song", 41.6)])
@pytest.mark.slow
def test_br_reproduces_the_published_exact_match(name, published):
    content = loadmat(SHARED / "tables" / f"{name}.mat", simplify_cells=True)
    model = make_pipeline(StandardScaler(), BinaryRelevance(LogisticRegression(C=1, max_iter=1000)))
    folds = [KFold(5, shuffle=True, random_state=seed) for seed in (101, 202, 303)]
    scores = [cross_val_score(model, content["data"]["norm"], content["target"], cv=cv) for cv in folds]
    assert round(100 * np.mean(scores), 1) == published


@pytest.mark.parametrize("model", [BinaryRelevance(), EnsembleChains(n_chains=3), KRAM(), LEFA(n_steps=60)], ids=str)
def test_estimators_work_in_searches_with_text_and_missing_labels(model):
    labels = np.array(["a", "b", "c"], dtype=object)[Y]
    labels[::7, 0], labels[::5, 1] = "", ""
    pipeline = make_pipeline(StandardScaler(), clone(model).set_params(estimator=LogisticRegression()))
    search = GridSearchCV(pipeline, {f"{type(model).__name__.lower()}__estimator__C": [1e-5, 10]}, cv=2).fit(X, labels)
    assert list(search.best_params_.values()) == [10] and search.best_score_ > 0.75
    chances = search.predict_proba(X)
    assert [p.shape for p in chances] == [(150, 2), (150, 3)] and np.allclose(chances[1].sum(1), 1)
    assert (search.predict(X)[:, 1] == np.array(["a", "b", "c"])[chances[1].argmax(1)]).all()
    labels[labels == ""] = None
    assert clone(model).set_params(estimator=LinearSVC()).fit(X, labels).score(X, labels) > 0.7


def test_ecc_is_the_vote_of_scikit_learns_chains():
    noisy = (X[:, :3] + X[:, 3:] + np.random.default_rng(1).normal(size=(150, 1)) > 0).astype(int)
    # One-hot and 0/1 earlier labels are the same model once there is no penalty.
    base = LogisticRegression(C=np.inf, tol=1e-9, max_iter=5000)
    ours = EnsembleChains(base, n_chains=3, subsample=1.0, random_state=0).fit(X, noisy)
    votes = sum(ClassifierChain(base, order=list(order)).fit(X, noisy).predict(X) for order in ours.orders_)
    assert (ours.predict(X) == (votes >= 2)).all()


def test_kram_counts_neighbours_but_not_the_row_itself():
    points, labels = np.array([[0.0], [0.0], [1.0], [10.0], [11.0]]), np.array([[0], [1], [1], [-1], [0]])
    seen = []

    class Spy(LogisticRegression):
        def fit(self, X, y):
            seen.append(X)
            return super().fit(X, y)

    model = KRAM(Spy(), n_neighbors=2).fit(points, labels)
    assert seen[0].tolist() == [[0, 0, 2], [0, 1, 1], [1, 1, 1], [11, 0, 1]]
    assert model.predict_proba([[10.4]])[0] == pytest.approx(model.estimators_[0].predict_proba([[10.4, 1, 0]]))


def test_lefa_pools_pairs_by_attention():
    vectors = torch.tensor([[[1.0, 2], [3, 4], [0, 1]]])
    # The products are (3, 8), (0, 2) and (0, 4); these scores give them weights of 4, 1 and 1 sixths.
    pooled = pool_pairs(vectors, lambda products: (products[..., :1] + 1).log())
    assert pooled[0].tolist() == pytest.approx([2, (32 + 2 + 4) / 6])


def test_lefas_code_makes_xor_linear():
    xor = np.column_stack([X[:, 0] * X[:, 1] > 0, X[:, 2] > 0]).astype(int)
    assert BinaryRelevance().fit(X, xor).score(X, xor) < 0.7 < 0.9 < LEFA(random_state=0).fit(X, xor).score(X, xor)


def test_stored_estimators_admit_only_trusted_types():
    with pytest.raises(InputError, match=r"scikit-learn 1\.2\.3.*Untrusted"):
        load_estimator(skops.io.dumps(BinaryRelevance(print)), "1.2.3")


def test_a_forest_of_many_classes_has_fewer_leaves():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(1500, 3)), rng.integers(500, size=1500)
    few, many = (
        create_base("forest", {"n_estimators": 1}, 0, 1500, size).fit(rows, labels % size) for size in (50, 500)
    )
    assert many.estimators_[0].get_n_leaves() == 400 < few.estimators_[0].get_n_leaves()
