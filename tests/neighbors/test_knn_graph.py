import subprocess
import sys
from typing import get_args

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scaleclust as sc
from scaleclust.neighbors import build, effort
from scaleclust.neighbors.parameters import MetricName
from scaleclust.neighbors.shadows import main_axes
from tests.oracles.neighbors import all_distances, recall


def manifold(n_rows, n_columns=24, rank=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, n_columns))
    return (X + 3 * rng.standard_normal((10, n_columns))[rng.integers(10, size=n_rows)]).astype(
        "f4"
    )


def assert_well_formed(graph, X, metric="euclidean"):
    indices, distances = np.asarray(graph.indices), np.asarray(graph.distances)
    assert (indices.dtype, distances.dtype) == (np.int32, np.float32)
    assert indices.min() >= 0
    assert (indices != np.arange(len(X))[:, None]).all()
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()
    assert (np.diff(distances, axis=1) >= 0).all()
    rows = np.arange(0, len(X), max(len(X) // 200, 1))
    true = np.take_along_axis(all_distances(X, metric, rows), indices[rows], axis=1)
    np.testing.assert_allclose(distances[rows], true, rtol=1e-3, atol=1e-6 * true.max())


@pytest.fixture(scope="module")
def large():
    X = manifold(20_000)
    return X, sc.knn_graph(X)


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(2, 600),
    n_columns=st.sampled_from([1, 2, 6, 33]),
    levels=st.sampled_from([2, 1000]),
    n_neighbors=st.integers(1, 20),
)
def test_small_inputs_are_exact_with_ties_and_copies(seed, n_rows, n_columns, levels, n_neighbors):
    X = np.random.default_rng(seed).integers(levels, size=(n_rows, n_columns))
    graph = sc.knn_graph(X, min(n_neighbors, n_rows - 1))
    assert_well_formed(graph, X)
    assert recall(graph, X) == graph.recall == 1


@pytest.mark.parametrize("metric", get_args(MetricName))
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_every_metric_across_shards(metric, container):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (4200, 30)) * (rng.random((4200, 30)) < 0.4) + np.eye(30)[0]
    if container is sparse.csr_array and metric in ("correlation", "chebyshev"):
        with pytest.raises(sc.ParameterError, match="dense rows"):
            sc.knn_graph(container(X), metric=metric)
        return
    graph = sc.knn_graph(container(X), 5, metric)
    assert graph.diagnostics["shards"] > 1
    assert_well_formed(graph, X, metric)
    assert recall(graph, X, metric) > 0.999


@pytest.mark.parametrize("n_columns", [2, 8, 24])
def test_exact_search_of_many_rows(n_columns):
    X = manifold(20_000, n_columns)
    graph = sc.knn_graph(X, recall=1)
    assert_well_formed(graph, X)
    assert recall(graph, X) == 1


def test_the_floor_is_met_and_reported(large):
    X, graph = large
    assert_well_formed(graph, X)
    assert graph.diagnostics["shards"] >= 4
    assert graph.diagnostics["pynndescent_rounds"] >= 1
    assert recall(graph, X) >= 0.98
    assert graph.recall == pytest.approx(recall(graph, X), abs=0.01)
    assert recall(sc.knn_graph(X, recall=0.998), X) >= 0.997


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X[np.argsort(X[:, 0])],
        lambda X: X.astype(np.float64) + 1e9,
        lambda X: X * np.float32(1e-25),
        lambda X: X + np.float32(2e4) * (np.arange(len(X))[:, None] % 3).astype(np.float32),
        lambda X: np.concatenate([X, np.repeat(X[:3], 2000, axis=0)]),
    ],
    ids=["sorted", "far from the origin", "tiny", "far islands", "copies"],
)
def test_awkward_rows_keep_their_recall(large, change):
    X = change(large[0])
    graph = sc.knn_graph(X)
    assert recall(graph, X) >= 0.975
    assert np.asarray(graph.indices).min() >= 0


def test_wide_rows_are_shortlisted_by_their_main_axes():
    X = manifold(17_000, 300) + np.random.default_rng(0).normal(0, 0.3, (17_000, 300)).astype("f4")
    assert main_axes(X, np.random.default_rng(0)).shape == (300, 60)
    graph = sc.knn_graph(X)
    assert_well_formed(graph, X)
    assert recall(graph, X, n_sampled=300) >= 0.98


def test_sparse_rows_with_common_and_rare_columns_are_exact():
    rng = np.random.default_rng(0)
    X = rng.random((4500, 200)) * (rng.random((4500, 200)) < 1 / np.arange(1, 201) ** 0.6)
    X[:, 0] += 1000
    graph = sc.knn_graph(sparse.csr_array(X := X.astype(np.float32)))
    assert_well_formed(graph, X)
    assert recall(graph, X) > 0.999


def test_cosine_takes_the_fast_path(large):
    graph = sc.knn_graph(large[0], metric="cosine")
    assert graph.diagnostics["method"] == "seeded nn-descent"
    assert_well_formed(graph, large[0], "cosine")
    assert recall(graph, large[0], "cosine") >= 0.98


@pytest.mark.parametrize(
    ("container", "metric", "method"),
    [
        (np.asarray, "manhattan", "nn-descent"),
        (sparse.csr_array, "cosine", "nn-descent"),
        (sparse.csr_array, "cosine", "inverted index"),
    ],
)
def test_other_searches_across_shards_and_waves(container, metric, method, monkeypatch):
    if method == "nn-descent":
        monkeypatch.setattr("scaleclust.neighbors.effort._DESCENT_STEPS_PER_VALUE", 0)
    monkeypatch.setattr(build, "EXACT_NODES", 100)
    monkeypatch.setattr("scaleclust.neighbors.regions._LARGEST_SHARD", 800)
    X = np.maximum(manifold(3000), 0)
    graph = sc.knn_graph(container(X), metric=metric)
    assert (graph.diagnostics["method"], graph.diagnostics["shards"]) == (method, 4)
    assert_well_formed(graph, X, metric)
    assert recall(graph, X, metric) >= 0.98


def test_a_floor_out_of_reach_is_reported(monkeypatch):
    monkeypatch.setattr(effort, "MOST_COMPARISONS_PER_ROW", 500)
    monkeypatch.setattr(effort, "FREE_COMPARISONS", 0)
    X = np.random.default_rng(0).standard_normal((17_000, 64))
    with pytest.warns(sc.ScaleclustWarning, match="under the floor"):
        graph = sc.knn_graph(X)
    assert graph.recall == pytest.approx(recall(graph, X), abs=0.04)


def test_workers_and_scratch_give_the_same_graph(large, to_zarr, on_workers, bucket, monkeypatch):
    X, graph = large
    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 3e6)
    with on_workers(), sc.resources(scratch=f"{bucket}/scratch"):
        other = sc.knn_graph(to_zarr(X, chunks=(3333, 5)))
        assert isinstance(other.indices, da.Array)
        np.testing.assert_array_equal(other.indices, graph.indices)
    np.testing.assert_array_equal(other.distances, graph.distances)


def test_threads_survive_numbas_workqueue_layer(large, to_zarr, monkeypatch):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    code = "import sys, scaleclust as sc; print(sc.knn_graph(sys.argv[1]).recall)"
    printed = subprocess.check_output([sys.executable, "-c", code, to_zarr(large[0])])
    assert float(printed) == large[1].recall


def test_save_load_and_to_scipy(large, tmp_path):
    _, graph = large
    graph.save(tmp_path / "graph")
    loaded = sc.load(tmp_path / "graph")
    assert loaded.recall == graph.recall
    matrix = loaded.to_scipy()
    np.testing.assert_array_equal(matrix.indices, graph.indices.ravel())
    np.testing.assert_array_equal(matrix.data, graph.distances.ravel())


def test_zero_rows_under_cosine_are_named():
    X = manifold(200)
    X[7::20] = 0
    with pytest.raises(sc.InputError, match=r"10 row\(s\) are all zeros.* 7, 27, 47"):
        sc.knn_graph(X, metric="cosine")


def test_a_sentinel_value_is_refused():
    X = manifold(200)
    X[3, 3] = 3e38
    with pytest.raises(sc.InputError, match="3e\\+38"):
        sc.knn_graph(X)


def test_too_many_neighbours():
    with pytest.raises(sc.ParameterError, match="only 9 others"):
        sc.knn_graph(manifold(10))
