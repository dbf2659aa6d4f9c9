from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

import scaleclust as sc
from scaleclust.engines.forest.contraction import contract
from scaleclust.engines.forest.posterior_kernels import Walk, cumulative_weights, wilson_roots
from scaleclust.engines.forest.weights import weigh
from scaleclust.graphs.kernels import Csr
from scaleclust.runtime import Runtime
from tests.oracles import forest as oracle

POINTS = np.random.default_rng(0).normal(size=(8, 2)) * 0.7 + np.repeat([[0, 0], [2.5, 0]], 4, 0)
WEIGHTS = np.exp(-cdist(POINTS, POINTS, "sqeuclidean") / 2) - np.eye(8)
ROOTS = 0.1 * WEIGHTS.sum(axis=1)


@pytest.fixture(scope="module")
def law():
    return oracle.posterior(WEIGHTS, ROOTS)


@pytest.fixture(scope="module")
def literal():
    return sc.SpanningForestPosterior(
        POINTS,
        sigma=1,
        log_lambda=np.log(0.1),
        log_root_density=np.log(10 * ROOTS),
        log_normaliser=0,
    )


def dense_weights(graph, group=None):
    """Return the forest's weights between rows, or between groups of rows."""
    with Runtime.start("test") as runtime:
        adjacency = weigh(runtime, graph).adjacency
        if group is None:
            rows = np.ix_(graph.node_of_row, graph.node_of_row)
            return adjacency.multiply(runtime, np.eye(graph.n_nodes))[rows]
        coarse = contract(runtime, adjacency, group[graph.first_rows()])
        return coarse.multiply(runtime, np.eye(coarse.n_nodes))


def distance_from(law, draws):
    counts = Counter(map(oracle.canonical, np.asarray(draws).tolist()))
    return sum(abs(counts[labels] / len(draws) - p) for labels, p in law.items()) / 2


def test_the_oracle_agrees_with_the_papers_determinants():
    weights = oracle.partition_weights(WEIGHTS, ROOTS)
    assert len(weights) == 4140
    laplacian = oracle.laplacian(WEIGHTS)
    assert sum(weights.values()) == pytest.approx(np.linalg.det(laplacian + np.diag(ROOTS)))
    assert np.linalg.det(laplacian + 1 / 8) == pytest.approx(8 * oracle.tree_count(WEIGHTS))


def test_log_posterior_equals_enumeration(literal, law):
    for labels in list(law)[::13]:
        assert literal.log_posterior(labels) == pytest.approx(np.log(law[labels]), abs=1e-7)


def test_law_of_k_and_root_probabilities_equal_enumeration(literal, law):
    law_of_k = np.bincount([max(labels) + 1 for labels in law], list(law.values()))
    np.testing.assert_allclose(literal.law_of_k(), law_of_k, atol=1e-10)
    expected = oracle.root_probabilities(law, ROOTS)
    np.testing.assert_allclose(literal.root_probabilities(), expected, atol=1e-10)


def test_draws_are_as_near_the_law_as_an_ideal_sample(literal, law):
    draws = literal.sample_partitions(30_000)
    ideal = np.random.default_rng(0).choice(list(law), 30_000, p=list(law.values()))
    assert distance_from(law, draws) < 1.15 * distance_from(law, ideal)
    observed = draws.law_of_k()
    np.testing.assert_allclose(observed, literal.law_of_k()[: len(observed)], atol=0.01)
    pairs = [(0, 1), (0, 7), (3, 3)]
    together = [sum(p for labels, p in law.items() if labels[i] == labels[j]) for i, j in pairs]
    np.testing.assert_allclose(draws.co_clustering(pairs), together, atol=0.01)


def test_walks_take_the_steps_of_the_trace_formula():
    graph = Csr(np.arange(9) * 8, np.tile(np.arange(8, dtype=np.int32), 8), WEIGHTS.ravel())
    walk, rng = Walk(*graph[:2], cumulative_weights(graph), ROOTS), np.random.default_rng(0)
    steps = np.mean([wilson_roots(walk, rng, 10**6)[1] for _ in range(5000)])
    inverse = np.linalg.inv(oracle.laplacian(WEIGHTS) + np.diag(ROOTS))
    assert steps == pytest.approx(np.diag(inverse) @ (WEIGHTS.sum(axis=1) + ROOTS), rel=0.03)


def test_tiny_root_weights_match_exact_fractions():
    """With equal weights w on n points, det(L + qI) = q (q + n w)^(n - 1)."""
    n, q = 96, Fraction(1, 5**96)
    model = sc.SpanningForestPosterior(
        np.zeros((n, n)), sigma=1, metric="precomputed", log_lambda=-96 * np.log(5)
    )
    halves = (48**46 * 48 * q) ** 2 / (q * (q + n) ** (n - 1))
    assert model.log_posterior(np.arange(n) % 2) == pytest.approx(np.log(float(halves)), abs=1e-8)
    assert model.law_of_k()[1] == pytest.approx(1)
    np.testing.assert_allclose(model.root_probabilities(), 1 / n)


def test_any_metric_equals_its_precomputed_matrix():
    labels = np.arange(8) // 4
    by_name = sc.SpanningForestPosterior(POINTS, sigma=0.8, metric="manhattan")
    matrix = cdist(POINTS, POINTS, "cityblock")
    given = sc.SpanningForestPosterior(matrix, sigma=0.8, metric="precomputed")
    assert by_name.log_posterior(labels) == pytest.approx(given.log_posterior(labels))


@pytest.mark.parametrize(
    ("X", "settings"),
    [
        (POINTS, {"sigma": 0}),
        (POINTS, {"sigma": 1, "metric": "precomputed"}),
        (np.triu(np.ones((3, 3)), 1), {"sigma": 1, "metric": "precomputed"}),
        (POINTS, {"sigma": 1, "log_root_density": [0, 1]}),
        (np.zeros((2001, 1)), {"sigma": 1}),
    ],
)
def test_the_literal_model_refuses_bad_input(X, settings):
    with pytest.raises(sc.ScaleclustError):
        sc.SpanningForestPosterior(X, **settings)


def test_a_fitted_forest_draws_from_the_law_of_its_graph():
    graph = sc.knn_graph(POINTS[:6], 3)
    weights = dense_weights(graph)
    law = oracle.posterior(weights, 0.2 * weights.sum(axis=1))
    model = sc.BayesianSpanningForest(n_neighbors=3).fit(POINTS[:6], graph=graph)
    assert distance_from(law, model.sample_partitions(20_000, root_weight=0.2)) < 0.03


def test_contracting_is_conditioning_on_a_tree():
    """The forests that hold edge (0, 1) weigh w_01 times all forests of the contracted graph."""
    graph = sc.knn_graph(POINTS[:6], 5)
    weights, group = dense_weights(graph), np.array([0, 0, 1, 2, 3, 4], np.int32)
    roots = 0.1 * weights.sum(axis=1)
    without = weights.copy()
    without[0, 1] = without[1, 0] = 0
    every, lacking = (oracle.partition_weights(w, roots) for w in (weights, without))
    coarse = oracle.partition_weights(dense_weights(graph, group), np.bincount(group, roots))
    for labels, weight in coarse.items():
        fine = tuple(np.array(labels)[group])
        assert every[fine] - lacking[fine] == pytest.approx(weights[0, 1] * weight, rel=1e-4)


def test_memberships_equal_a_dense_solve():
    X, _ = make_blobs(400, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
    graph = sc.knn_graph(X)
    model = sc.BayesianSpanningForest(n_clusters=3).fit(X, graph=graph)
    weights = dense_weights(graph)
    roots = np.diag(0.3 * weights.sum(axis=1))
    expected = np.linalg.solve(oracle.laplacian(weights) + roots, roots @ np.eye(3)[model.labels_])
    clusters, shares = model.root_memberships(3, root_weight=0.3, tol=1e-6)
    found = np.zeros((400, 4))
    np.put_along_axis(found, clusters, shares, axis=1)
    np.testing.assert_allclose(found[:, :3], expected, atol=1e-5)


def test_workers_draw_and_solve_as_threads_do(blobs, on_workers, tmp_path):
    model = sc.BayesianSpanningForest().fit(blobs[0])
    model.save(tmp_path / "result")
    with on_workers():
        loaded = sc.load(tmp_path / "result")
        draws, (_, shares) = loaded.sample_partitions(20), loaded.root_memberships()
    np.testing.assert_array_equal(draws, model.sample_partitions(20))
    np.testing.assert_array_equal(shares, model.root_memberships()[1])
    assert draws.shape == (20, 9000)
    assert draws.law_of_k().argmax() == 3


def test_a_graph_too_large_for_a_worker_points_to_the_solve(blobs):
    model = sc.BayesianSpanningForest().fit(blobs[0])
    with (
        sc.resources(memory_limit="401MB"),
        pytest.raises(sc.ResourceError, match="root_memberships"),
    ):
        model.sample_partitions(1)
