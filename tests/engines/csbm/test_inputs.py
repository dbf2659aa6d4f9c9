"""Every way to give a graph, a start or a new graph; awkward graphs; and real workers."""

import numpy as np
import pytest
import zarr
from scipy import sparse

import scaleclust as sc
from tests.oracles.csbm_planted import CASES, Planted, misplaced, symmetric

METHODS = ["soft", "ir-ls", "sir-ls", "ir-lss"]


def fit(X, graph, n_clusters=4, **inputs):
    return sc.ContextualSBM(n_clusters=n_clusters).fit(X, graph=graph, **inputs)


def assert_same(first, second):
    for name in ("labels_", "confidence_", "objective_", "connectivity_"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def test_the_form_order_and_chunks_of_a_graph_change_nothing(sample, model, to_zarr):
    untidy = np.concatenate([sample.edges[::-1], sample.edges[:500, ::-1], [[7, 7]]])
    assert_same(fit(sample.X, untidy), model)
    assert_same(fit(to_zarr(sample.X, chunks=(777, 3)), to_zarr(untidy, chunks=(9999, 1))), model)


def test_a_dense_graph_is_cut_finer_than_its_features(sample, model, monkeypatch):
    monkeypatch.setattr("scaleclust.graphs.reading._BLOCK_ENTRIES", 15_000)
    assert np.mean(fit(sample.X, sample.graph).labels_ == model.labels_) > 0.999


@pytest.mark.parametrize("hold", [True, False], ids=["in memory", "in scratch"])
def test_workers_give_the_bits_of_threads(hold, to_zarr, on_workers, monkeypatch):
    sample = CASES["weighted"].draw(5000, 0)
    monkeypatch.setattr("scaleclust.engines.csbm.embeddings._MOST_STEPS", 3)
    monkeypatch.setattr("scaleclust.engines.csbm.embeddings._MOST_HOPS", 2)
    monkeypatch.setattr("scaleclust.graphs.adjacency._SENT_WITH_TASKS_BYTES", 0)
    edges = np.column_stack([sample.edges, sample.weights])
    parameters = {"n_clusters": 4, "max_iter": 2, "init": "joint" if hold else "propagated"}
    expected = sc.ContextualSBM(**parameters).fit(sample.X, graph=edges)
    if not hold:
        monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    with on_workers():
        found = sc.ContextualSBM(**parameters).fit(to_zarr(sample.X), graph=to_zarr(edges))
    assert_same(found, expected)


def test_the_command_line_clusters_a_graph_alone(to_zarr, cli, tmp_path):
    sample = CASES["strong"].draw(2000, 0)
    graph, result, predicted = to_zarr(sample.edges), tmp_path / "result", tmp_path / "predicted"
    assert cli("fit", "csbm", "none", result, "--graph", graph, "--n-clusters", 4)[0] == 0
    assert cli("predict", result, "none", predicted, "--graph", graph)[0] == 0
    loaded = sc.load(result)
    assert misplaced(sample.y, loaded.labels_) < 0.02
    assert loaded.means_.shape == (4, 0)
    assert np.mean(zarr.open_group(predicted)["labels"][:] == loaded.labels_) > 0.99
    with pytest.raises(sc.InputError, match="fitted with no features"):
        loaded.predict(sample.X, graph=graph)


def test_a_knn_graph_may_be_given_or_stored(blobs, tmp_path):
    X, y = blobs[0][:1500], blobs[1][:1500]
    graph = sc.knn_graph(X)
    graph.save(tmp_path / "graph")
    built = fit(X, None, 3)
    assert_same(fit(X, graph, 3), built)
    assert_same(fit(X, tmp_path / "graph", 3), built)
    assert misplaced(y, fit(None, tmp_path / "graph", 3).labels_) == 0


def test_an_earlier_result_is_sharpened_under_its_own_ids(sample, model, tmp_path):
    rough = sc.ContextualSBM(n_clusters=4, init="features", max_iter=0, random_state=5)
    rough.fit(sample.X, graph=sample.graph).save(tmp_path / "rough")
    assert misplaced(sample.y, rough.labels_) > 0.15
    for start in (rough, tmp_path / "rough", rough.labels_ * 10.0):
        sharp = fit(sample.X, sample.graph, None, init_labels=start)
        assert misplaced(sample.y, sharp.labels_) < 0.03
        assert np.mean(sharp.labels_ == rough.labels_) > 0.75


@pytest.mark.parametrize("count", [4, 20])
def test_unknown_starting_labels_are_filled_in(count):
    sample = symmetric(12 * count, 5, 2, count).draw(3000, 0)
    start = np.where(np.arange(3000) % 4, -1, sample.y)
    assert np.mean(fit(sample.X, sample.graph, None, init_labels=start).labels_ == sample.y) > 0.98


def test_a_new_graph_is_labelled_with_the_models_ids(sample, model):
    new = CASES["assortative"].draw(3000, 1)
    truth_of = np.array([np.bincount(sample.y[model.labels_ == k]).argmax() for k in range(4)])
    assert np.mean(truth_of[model.predict(new.X, graph=new.graph)] != new.y) < 0.03
    assert 0.1 < np.mean(truth_of[model.predict(new.X)] != new.y) < 0.2
    (part,) = np.nonzero(new.y < 2)
    labels = model.predict(new.X[part], graph=new.graph[part][:, part])
    assert np.mean(truth_of[labels] != new.y[part]) < 0.04


def test_clusters_of_a_new_graph_are_matched_by_their_connectivity():
    planted = Planted(np.array([[30, 3, 3], [3, 50, 3], [3, 3, 80]]), np.zeros((3, 1)))
    old, new = planted.draw(2000, 0), planted.draw(3000, 1)
    model = fit(None, old.graph, None, init_labels=old.y)
    assert np.mean(model.predict(None, graph=new.graph) == new.y) > 0.98


def test_useless_features_do_not_rename_the_clusters():
    sample = CASES["useless features"].draw(3000, 0)
    model = fit(sample.X, sample.graph)
    assert np.mean(model.predict(sample.X, graph=sample.graph) == model.labels_) > 0.99


def assert_finite(model, n_clusters):
    assert model.n_clusters_ == n_clusters
    for name in ("confidence_", "connectivity_", "means_", "snr_", "objective_", "error_bound_"):
        assert np.isfinite(getattr(model, name)).all()


@pytest.mark.parametrize("method", METHODS)
def test_isolated_nodes_zero_blocks_and_zero_variance(method):
    cliques = sparse.block_diag([sparse.coo_array(np.ones((10, 10)))] * 2 + [np.zeros((6, 6))])
    y = np.repeat([0, 1, 0, 1], [10, 10, 3, 3])
    model = sc.ContextualSBM(n_clusters=2, method=method).fit(y[:, None], graph=cliques)
    assert_finite(model, 2)
    assert misplaced(y, model.labels_) == 0
    assert model.connectivity_[0, 1] == 0
    for X in (None, np.ones((26, 2))):
        assert_finite(model.fit(X, graph=cliques), 2)
        assert misplaced(y[:20], model.labels_[:20]) == 0
        assert_finite(model.fit(X, graph=sparse.csr_array((26, 26))), 2)


@pytest.mark.parametrize("method", METHODS)
def test_empty_clusters_are_reseeded(method):
    sample = CASES["strong"].draw(1000, 0)
    model = sc.ContextualSBM(n_clusters=4, method=method)
    assert_finite(model.fit(sample.X, graph=sample.graph, init_labels=np.minimum(sample.y, 2)), 4)
    assert misplaced(sample.y, model.labels_) < 0.02
    assert_finite(model.set_params(n_clusters=19).fit(sample.X[:20], graph=[[0, 1]]), 19)


@pytest.mark.parametrize(
    ("inputs", "parameters", "message"),
    [
        ({"X": None}, {}, "neither features nor a graph"),
        ({"graph": sparse.eye_array(9)}, {}, "9 nodes, but the features have 10 rows"),
        ({"graph": [[0, 10]]}, {}, "node 10, which is out of range"),
        ({"graph": [[0, 1]]}, {"n_clusters": 11}, "allow at most 10"),
        ({"X": None, "graph": [[0, 9]]}, {"init": "features"}, "there are no features"),
        ({"init_labels": np.arange(10)}, {}, "has 10 clusters, but n_clusters is 2"),
        ({"init_labels": np.full(10, 0.5)}, {}, "whole numbers"),
        ({"init_labels": np.full(10, -1)}, {}, "all -1"),
    ],
)
def test_a_mistake_is_named(inputs, parameters, message):
    with pytest.raises(sc.ScaleclustError, match=message):
        sc.ContextualSBM(**{"n_clusters": 2} | parameters).fit(**{"X": np.eye(10)} | inputs)


def test_a_graph_too_large_for_a_worker_is_refused():
    with sc.resources(memory_limit="1GB"), pytest.raises(sc.ResourceError, match="500,000,001"):
        fit(None, [[0, 500_000_000]])


def test_under_the_cosine_metric_lengths_do_not_matter(blobs):
    X = blobs[0][:900] * np.random.default_rng(0).lognormal(size=(900, 1))
    labels = sc.ContextualSBM(n_clusters=3, metric="cosine").fit(X).labels_
    assert len(set(zip(labels, blobs[1], strict=False))) == 3
