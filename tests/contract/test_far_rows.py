"""A few gross outliers leave the other rows' clusters as they were."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from bench.textures import manifolds
from scaleclust.neighbors import build
from tests.oracles.linkage import heights_of, true_heights
from tests.oracles.neighbors import recall

pytestmark = pytest.mark.filterwarnings("ignore:.*stray row:scaleclust.ScaleclustWarning")

# The forest has no rule that gives a spare cluster to an outlier.
ENGINES = [sc.RobustSingleLinkage, sc.ContextualSBM, sc.GaussianMixture, sc.LocalStructure]
FAULTS = {
    "first cell": {(0, 0): 1e9},
    "whole row": {(77, ...): -1e12},
    "several": {(0, 0): 1e12, (300, ...): 1e6, (599, 1): -1e9},
}


def blobs(n_rows, n_columns=8):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=n_rows)
    return 8 * rng.normal(size=(4, n_columns))[y] + rng.normal(size=(n_rows, n_columns)), y


def spoilt(X, fault, dtype=np.float32):
    X, is_other = X.astype(dtype), np.ones(len(X), bool)
    for place, value in FAULTS[fault].items():
        X[place], is_other[place[0]] = value, False
    return X, is_other


def agreement(y, labels, is_other):
    return adjusted_rand_score(y[is_other], labels[is_other])


@pytest.mark.parametrize("estimator", ENGINES)
@pytest.mark.parametrize(
    ("fault", "spare", "convert"),
    [
        ("first cell", 1, np.asarray),
        ("whole row", 1, lambda X: X.astype(np.float64) + 1e8),
        ("several", 1, sparse.csr_array),
        ("several", 3, np.asarray),
    ],
)
def test_far_rows_take_the_spare_clusters(estimator, fault, spare, convert):
    X, y = blobs(600)
    X, is_other = spoilt(X, fault)
    model = estimator(n_clusters=4 + spare).fit(convert(X))
    assert model.n_clusters_ == 4 + spare
    assert agreement(y, model.labels_, is_other) == 1
    assert agreement(y, model.predict(convert(X + 0.01)), is_other) == 1


@pytest.mark.parametrize("estimator", [*ENGINES[:3], sc.BayesianSpanningForest])
def test_far_rows_do_not_decide_the_number_of_clusters(estimator):
    X, y = blobs(600)
    X, is_other = spoilt(X, "several")
    model = estimator().fit(X)
    assert agreement(y, model.labels_, is_other) == 1
    again = estimator().fit(spoilt(X[1:], "whole row")[0], previous=model)
    assert again.changes_["churn"] < 0.01


@pytest.mark.parametrize("estimator", [sc.ContextualSBM, sc.GaussianMixture])
def test_a_far_row_that_no_sample_holds(estimator, monkeypatch):
    monkeypatch.setattr("scaleclust.engines.csbm.features._SAMPLE_ROWS", 256)
    monkeypatch.setattr("scaleclust.engines.csbm.starts._SAMPLE_NODES", 256)
    monkeypatch.setattr("scaleclust.engines.mixture.samples._POOL_ROWS", (256, 256))
    X, y = blobs(5000, 4)
    X, is_other = spoilt(X, "whole row")
    assert agreement(y, estimator(n_clusters=5).fit(X).labels_, is_other) > 0.999


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_mixture_is_that_of_the_other_rows(covariance_type):
    X = blobs(600, 4)[0]
    X, is_other = spoilt(np.c_[np.zeros(600), X, X[:, 0]], "several", np.float64)
    clean = sc.GaussianMixture(covariance_type=covariance_type).fit(X[is_other])
    model = sc.GaussianMixture(covariance_type=covariance_type).fit(X)
    np.testing.assert_array_equal(model.labels_[is_other], clean.labels_)
    np.testing.assert_allclose(model.means_[:-3], clean.means_)
    assert model.cluster_sizes_[-3:].tolist() == [1, 1, 1]
    assert model.diagnostics_["stray_rows"] == [0, 300, 599]
    started = sc.GaussianMixture(covariance_type=covariance_type)
    started.fit(X, init_labels=np.where(is_other, model.labels_, 0))
    np.testing.assert_array_equal(started.labels_[is_other], clean.labels_)


def test_far_features_on_a_real_graph(tmp_path):
    X, y = blobs(600)
    X, is_other = spoilt(X, "first cell")
    edges = np.random.default_rng(0).integers(600, size=(3000, 2))
    sc.ContextualSBM(n_clusters=5).fit(X, graph=edges).save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    assert model.diagnostics_["far_nodes"] == 1
    for labels in (model.labels_, model.predict(X), model.predict(X, graph=edges)):
        assert agreement(y, labels, is_other) == 1
    assert model.predict_with_confidence(-X[:1])[1] < 0.01


def test_learnt_structure_is_not_swayed():
    X, y = manifolds(1, seed=3)
    rows, is_other = spoilt(X, "several")
    clean = sc.LocalStructure().fit(X, y).predict(X)
    labels = sc.LocalStructure().fit(rows, y).predict(rows)
    assert np.mean((labels == y)[is_other]) > np.mean(clean == y) - 0.01
    clean = sc.LocalStructure(n_clusters=3).fit(X).labels_
    assert agreement(clean, sc.LocalStructure(n_clusters=3).fit(rows).labels_, is_other) > 0.9


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("steps", [{"standardize": True}, {"pca": 3}])
def test_preprocessing_is_that_of_the_other_rows(convert, steps):
    X, is_other = spoilt(blobs(4097)[0], "several")
    X[-1], is_other[-1] = 1e9, False
    clean = sc.knn_graph(convert(X[is_other]), 3, **steps).distances
    found = sc.knn_graph(convert(X), 3, **steps).distances
    np.testing.assert_allclose(found[is_other], clean, rtol=1e-3, atol=1e-4)


def test_the_exact_tree_stays_exact():
    X = blobs(200, 12)[0].astype(np.float32)
    X[:8, 0] = 1e9
    tree = sc.RobustSingleLinkage(min_samples=4).fit(X).tree_
    np.testing.assert_allclose(heights_of(tree), true_heights(X, 4, 1), rtol=1e-5)


def test_an_approximate_graph_keeps_its_recall_and_its_effort(monkeypatch):
    monkeypatch.setattr(build, "EXACT_NODES", 100)
    X = blobs(6000, 12)[0].astype(np.float32)
    clean = sc.knn_graph(X)
    X[::300] *= 1e9
    graph = sc.knn_graph(X)
    assert recall(graph, X) >= 0.975
    assert graph.diagnostics["spread"] < 2 * clean.diagnostics["spread"]


def test_a_sparse_column_far_from_the_origin_keeps_its_digits():
    X = blobs(600)[0] * (np.random.default_rng(1).random((600, 8)) < 0.4)
    X[:, 0] = 1e9 + blobs(600)[0][:, 0]
    found = sc.knn_graph(sparse.csr_array(X)).distances
    np.testing.assert_allclose(found, sc.knn_graph(X).distances, rtol=1e-3, atol=1e-4)
