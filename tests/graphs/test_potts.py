"""The Potts moves and the kernels on partitions, against dense sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scaleclust.graphs.kernels import Csr
from scaleclust.graphs.potts import PottsGraph, sweep
from scaleclust.kernels.partitions import adjusted_rand, intersection, majorities, renumbered

SEEDS, SIZES = st.integers(0, 10**6), st.integers(2, 25)


def random_graph(rng, size):
    weights = np.triu(rng.random((size, size)) * (rng.random((size, size)) < 0.3), 1)
    weights = (weights + weights.T).astype(np.float32)
    matrix = sparse.csr_array(weights)
    edges = Csr(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    return weights, PottsGraph(edges, rng.uniform(0.5, 2, size), np.ones(size))


def random_labels(rng, size):
    return renumbered(rng.integers(rng.integers(1, 7), size=size).astype(np.int32))


def energy(weights, masses, labels, resolution):
    together = labels[:, None] == labels
    return np.triu(np.where(together, resolution * np.outer(masses, masses), weights), 1).sum()


@given(seed=SEEDS, size=SIZES, resolution=st.floats(0.001, 1))
def test_moves_never_raise_the_energy_or_shrink_a_cluster_too_far(seed, size, resolution):
    rng = np.random.default_rng(seed)
    (weights, graph), start = random_graph(rng, size), random_labels(rng, size)
    before = energy(weights, graph.masses, start, resolution)
    least_rows = np.bincount(start).min()
    for moved in (
        graph.moved(start, resolution),
        kept := graph.moved(start, resolution, least_rows),
    ):
        assert energy(weights, graph.masses, moved, resolution) <= before + 1e-6
    assert kept.max() == start.max()
    assert np.bincount(kept).min() >= least_rows


@given(seed=SEEDS, size=SIZES, resolution=st.floats(0.001, 1))
def test_no_further_merge_lowers_the_energy(seed, size, resolution):
    weights, graph = random_graph(np.random.default_rng(seed), size)
    labels = graph.merged(resolution)
    least = energy(weights, graph.masses, labels, resolution)
    for first, second in np.ndindex(labels.max() + 1, labels.max() + 1):
        joined = np.where(labels == first, second, labels)
        assert energy(weights, graph.masses, joined, resolution) >= least - 1e-6


@given(seed=SEEDS, size=SIZES)
def test_a_sweep_gives_each_levels_cuts_and_ends_at_the_components(seed, size):
    weights, graph = random_graph(np.random.default_rng(seed), size)
    for labels, clusters in sweep(graph, [1, 0.1, 0.01, 0]):
        member, (indptr, columns, cuts) = np.eye(labels.max() + 1)[labels], clusters.edges
        between = member.T @ weights @ member
        found = sparse.csr_array((cuts, columns, indptr), shape=between.shape).toarray()
        np.testing.assert_allclose(found, between - np.diag(between.diagonal()), rtol=1e-5)
    assert adjusted_rand_score(labels, sparse.csgraph.connected_components(weights)[1]) == 1


@given(seed=SEEDS, size=SIZES)
def test_weighted_items_count_as_their_points_do(seed, size):
    rng = np.random.default_rng(seed)
    partitions, sizes = (
        np.array([random_labels(rng, size) for _ in range(3)]),
        rng.integers(1, 5, size),
    )
    points = np.repeat(partitions, sizes, axis=1)
    expected = np.array([[adjusted_rand_score(a, b) for b in points] for a in points])
    assert adjusted_rand(partitions, partitions[:0], sizes * 1.0) == pytest.approx(expected)
    assert adjusted_rand(partitions[:1], partitions, sizes * 1.0) == pytest.approx(expected[:1])

    first, second = partitions[:2]
    assert adjusted_rand_score(intersection(first, second), 10 * first + second) == 1
    for label, chosen in enumerate(majorities(first, second, sizes)):
        counts = np.bincount(points[1][points[0] == label])
        assert counts[chosen] == counts.max()
