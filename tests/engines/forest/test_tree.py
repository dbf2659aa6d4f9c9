from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.engines.forest import contraction
from scaleclust.engines.forest.hierarchy import grow_tree
from scaleclust.engines.forest.merge_kernels import merge_groups
from scaleclust.engines.forest.tree_kernels import best_splits, pieces_of, split_order, sums_within
from scaleclust.engines.forest.weights import weigh
from scaleclust.graphs.kernels import Csr
from scaleclust.runtime import Runtime
from tests.oracles.forest import average_linkage


@given(seed=st.integers(0, 10**6), size=st.integers(2, 14))
def test_merges_equal_dense_average_linkage(seed, size):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.random((size, size)) * (rng.random((size, size)) < 0.4), 1)
    weights = (weights + np.diag(rng.random(size - 1), 1)).astype(np.float32)
    weights += weights.T
    volumes, matrix = weights.sum(axis=1) + rng.random(size), sparse.csr_array(weights)
    block = Csr(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    merges = merge_groups(block, volumes.copy(), size - 1)

    members = [frozenset([node]) for node in range(size)]
    for left, right in merges.children:
        members.append(members[left] | members[right])
    assert dict(zip(members[size:], merges.cuts, strict=True)) == pytest.approx(
        average_linkage(weights, volumes), rel=1e-5
    )
    inside = np.array([[node in group for node in range(size)] for group in members[size:]])
    np.testing.assert_allclose(merges.boundaries, (inside @ weights * ~inside).sum(1), rtol=1e-5)


@given(seed=st.integers(0, 10**6), size=st.integers(2, 10), price=st.floats(-1, 1))
def test_some_start_of_the_order_is_the_best_cut_at_any_price(seed, size, price):
    rng = np.random.default_rng(seed)
    children = linkage(rng.random((size, 2)))[:, :2].astype(np.int32)
    gains = rng.normal(size=size - 1)
    parent = {child - size: merge for merge, pair in enumerate(children) for child in pair}

    def is_closed(merges):
        return all(parent.get(merge, merge) in merges for merge in merges)

    order = split_order(children, gains, np.ones(size - 1)).tolist()
    assert all(is_closed(order[:count]) for count in range(size))
    subsets = (s for count in range(size) for s in combinations(range(size - 1), count))
    best = max((gains[list(s)] - price).sum() for s in subsets if is_closed(s))
    assert max(0, np.cumsum(gains[order] - price).max()) == pytest.approx(best)


@given(seed=st.integers(0, 10**6), size=st.integers(2, 10), n_forced=st.integers(0, 3))
def test_the_best_splits_beat_every_other_cut(seed, size, n_forced):
    rng = np.random.default_rng(seed)
    children = linkage(rng.random((size, 2)))[:, :2].astype(np.int32)
    gains, forced = rng.normal(size=size - 1), np.arange(size - 1) >= size - 1 - n_forced
    parent = {child - size: merge for merge, pair in enumerate(children) for child in pair}
    cuts = [
        cut
        for cut in product([False, True], repeat=size - 1)
        if (cut >= forced).all() and all(cut[parent.get(m, m)] for m in np.flatnonzero(cut))
    ]
    assert tuple(best_splits(children, gains, forced)) == max(cuts, key=gains.dot)


def test_sums_within_count_each_pair_once():
    merges = linkage(np.random.default_rng(0).random((30, 2)))
    children, sizes = merges[:, :2].astype(np.int32), np.append(np.ones(30), merges[:, 3])
    pairs = sums_within(children, sizes[children].prod(axis=1))
    np.testing.assert_array_equal(pairs, sizes * (sizes - 1) / 2)


@pytest.fixture(scope="module")
def overlapping():
    return make_blobs(12_000, 8, centers=12, center_box=(-4, 4), random_state=0)


@pytest.mark.parametrize("block_entries", [500, 10**7])
def test_a_tree_grown_in_blocks_has_the_graphs_cuts(overlapping, block_entries, monkeypatch):
    monkeypatch.setattr(contraction, "BLOCK_ENTRIES", block_entries)
    graph = sc.knn_graph(overlapping[0])
    with Runtime.start("test") as runtime:
        weighted = weigh(runtime, graph)
        tree = grow_tree(runtime, weighted, 10, lambda nodes: nodes[:, None])
        piece, items = pieces_of(tree.children, tree.sums()[tree.n_leaves :] > 300, tree.n_leaves)
        member = np.eye(len(items))[piece[tree.leaf_of_node]]
        leaving = (weighted.adjacency.multiply(runtime, member) * (1 - member)).sum(axis=0)
    assert sorted(tree.children.ravel()) == list(range(2 * tree.n_leaves - 2))
    np.testing.assert_allclose(tree.boundaries[items], leaving, rtol=1e-4)


def test_merging_in_blocks_on_workers_keeps_the_clusters(overlapping, on_workers, monkeypatch):
    X, y = overlapping
    in_one_block = sc.BayesianSpanningForest().fit(X).labels_
    monkeypatch.setattr(contraction, "BLOCK_ENTRIES", 20_000)
    model = sc.BayesianSpanningForest().fit(X)
    in_blocks = model.labels_
    assert model.timings_["merge tree"]["rows"] > 0, "no level was contracted"
    with on_workers():
        np.testing.assert_array_equal(sc.BayesianSpanningForest().fit(X).labels_, in_blocks)
    assert adjusted_rand_score(y, in_blocks) > adjusted_rand_score(y, in_one_block) - 0.01 > 0.85
