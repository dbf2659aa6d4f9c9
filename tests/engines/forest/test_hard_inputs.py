"""Inputs on which clustering tools commonly fail. The contract tests hold those of every engine."""

import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc

Forest = sc.BayesianSpanningForest


@pytest.mark.parametrize("by", ["class", "axis"])
def test_sorted_rows_leave_no_seams(by, to_zarr):
    X, y = make_blobs(20_000, 6, centers=5, center_box=(-6, 6), random_state=1)
    order = np.argsort(y if by == "class" else X[:, 0])
    model = Forest().fit(to_zarr(X[order], chunks=(2500, 6)))
    assert model.n_clusters_ == 5
    assert adjusted_rand_score(Forest().fit(X).labels_[order], np.asarray(model.labels_)) > 0.99


@pytest.mark.parametrize("n_rows", [300, 2000])
@pytest.mark.parametrize("pick", [np.argmin, np.argmax], ids=["centre", "rim"])
def test_many_copies_of_one_row_do_not_split_a_blob(pick, n_rows):
    X = np.random.default_rng(0).standard_normal((n_rows, 4))
    copies = np.tile(X[pick(np.linalg.norm(X, axis=1))], (750, 1))
    assert Forest().fit(np.vstack([X, copies])).n_clusters_ == 1


@pytest.mark.parametrize("n_clusters", [3, 12, 20])
def test_islands_are_only_joined_or_only_divided(n_clusters):
    X, y = make_blobs(1800, 3, centers=12, center_box=(-1000, 1000), random_state=0)
    labels = Forest(n_clusters=n_clusters).fit(X).labels_
    assert len(set(labels)) == n_clusters
    assert len(set(zip(y, labels, strict=True))) == max(n_clusters, 12)


def test_a_line_with_growing_gaps_is_one_cluster():
    X = np.cumsum(np.linspace(1, 50, 30_000))[:, None]
    assert Forest().fit(X).n_clusters_ == 1


def test_many_clusters_need_no_array_of_rows_by_clusters():
    n_rows, n_clusters = 45_000, 1500
    X, y = make_blobs(n_rows, 24, centers=n_clusters, random_state=0)
    graph = sc.knn_graph(X)
    # Once untraced, so that compiling is not counted.
    Forest().fit(X, graph=graph).root_memberships()
    tracemalloc.start()
    try:
        model = Forest().fit(X, graph=graph)
        model.root_memberships()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert adjusted_rand_score(y, model.labels_) > 0.99
    assert peak < 2 * n_rows * n_clusters, "half of what float32 memberships would take"
