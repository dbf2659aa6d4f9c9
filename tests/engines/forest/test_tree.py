import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.engines.forest import contraction, leaves
from scaleclust.engines.forest.merge_kernels import average_linkage
from scaleclust.engines.forest.tree import Tree
from scaleclust.engines.forest.weights import weigh
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.trees import subtree_sums
from scaleclust.runtime import Runtime
from tests.oracles import forest as oracle


@given(seed=st.integers(0, 10**6), size=st.integers(2, 14))
def test_merges_equal_dense_average_linkage(seed, size):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.random((size, size)) * (rng.random((size, size)) < 0.4), 1)
    weights = (weights + np.diag(rng.random(size - 1), 1)).astype(np.float32)
    weights += weights.T
    volumes, matrix = weights.sum(axis=1) + rng.random(size), sparse.csr_array(weights)
    block = Csr(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    children, cuts = average_linkage(block, volumes.copy())

    members = [frozenset([node]) for node in range(size)]
    for left, right in children:
        members.append(members[left] | members[right])
    assert dict(zip(members[size:], cuts, strict=True)) == pytest.approx(
        oracle.average_linkage(weights, volumes), rel=1e-5
    )


@pytest.fixture(scope="module")
def overlapping():
    return make_blobs(12_000, 8, centers=12, center_box=(-4, 4), random_state=0)


@pytest.mark.parametrize("block_entries", [5000, 10**7])
def test_leaves_made_in_blocks_have_the_graphs_cuts(overlapping, block_entries, monkeypatch):
    monkeypatch.setattr(contraction, "BLOCK_ENTRIES", block_entries)
    monkeypatch.setattr(leaves, "_JOINED_ENTRIES", 0)
    graph = sc.knn_graph(overlapping[0])
    with Runtime.start("test") as runtime:
        weighted = weigh(runtime, graph)
        leaf_of_node, blocks = leaves.coarsen(runtime, weighted, graph.counts)
        (found,) = runtime.map(lambda block: block, blocks)
        labels = (np.arange(len(found.nodes)) % 7).astype(np.int32)
        member = np.eye(7)[labels[leaf_of_node]]
        between = member.T @ weighted.adjacency.multiply(runtime, member)
    edges = found.graph.contracted(labels).edges
    cuts = sparse.csr_array((edges.weights, edges.columns, edges.indptr)).toarray()
    np.testing.assert_allclose(cuts, between - np.diag(between.diagonal()), rtol=1e-4)

    tree = Tree.of(found, labels)
    assert sorted(tree.children.ravel()) == list(range(2 * len(labels) - 2))
    assert tree.cuts[-6:].sum() == pytest.approx(cuts.sum() / 2, rel=1e-4)
    assert set(np.bincount(labels)) <= set(subtree_sums(tree.children, np.ones(len(labels))))


def test_coarsening_in_blocks_on_workers_keeps_the_clusters(overlapping, on_workers, monkeypatch):
    X, y = overlapping
    in_one_block = sc.BayesianSpanningForest().fit(X)
    monkeypatch.setattr(contraction, "BLOCK_ENTRIES", 20_000)
    monkeypatch.setattr(leaves, "_JOINED_ENTRIES", 0)
    model = sc.BayesianSpanningForest().fit(X)
    assert model.diagnostics_["leaves"] < in_one_block.diagnostics_["leaves"]
    with on_workers():
        remote = sc.BayesianSpanningForest().fit(X)
        np.testing.assert_array_equal(remote.levels(), model.levels())
        np.testing.assert_array_equal(remote.confidence_, model.confidence_)
    least = adjusted_rand_score(y, in_one_block.labels_) - 0.01
    assert adjusted_rand_score(y, model.labels_) > least > 0.85


def test_more_clusters_than_leaves_coarsen_less(overlapping):
    model = sc.BayesianSpanningForest().fit(overlapping[0])
    count = model.diagnostics_["leaves"] + 100
    fine = model.cut(count)
    assert fine.n_clusters_ == count
    np.testing.assert_array_equal(fine.cut().labels_, model.labels_)
