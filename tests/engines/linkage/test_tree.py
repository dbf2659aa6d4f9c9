"""The tree against its definition, by every route."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.core.arrays import even_bounds
from scaleclust.engines.linkage import boruvka, forests, repair
from scaleclust.engines.linkage.nodes import Nodes, Weigher
from scaleclust.engines.linkage.partners import best_partners
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.metrics import Space
from scaleclust.runtime import Blocks, Runtime, load_rows
from tests.oracles.linkage import edge_weights, heights_of, minimax, true_heights

ALPHAS = [1, 2**0.5]


def tree_of(X, **parameters):
    return sc.RobustSingleLinkage(**parameters).fit(X).tree_


def noisy_blobs(n_rows, n_columns, n_noise=0, centers=12):
    X = make_blobs(n_rows, n_columns, centers=centers, random_state=0)[0]
    X[:n_noise] = np.random.default_rng(0).uniform(X.min(0), X.max(0), (n_noise, n_columns))
    return X.astype(np.float32)


def assert_same_tree(a, b):
    for name, values in a.arrays().items():
        np.testing.assert_array_equal(values, b.arrays()[name])


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(2, 400),
    n_columns=st.sampled_from([1, 2, 3, 12]),
    levels=st.sampled_from([2, 12, 10**5]),
    min_samples=st.integers(1, 40),
    alpha=st.sampled_from([*ALPHAS, 2]),
    block_rows=st.sampled_from([32, 128]),
)
def test_exact_with_ties_and_copies(
    seed, n_rows, n_columns, levels, min_samples, alpha, block_rows
):
    X = np.random.default_rng(seed).integers(levels, size=(n_rows, n_columns))
    min_samples = min(min_samples, n_rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boruvka, "_BLOCK_ROWS", block_rows)
        tree = tree_of(X, min_samples=min_samples, alpha=alpha)
    assert tree.exact
    np.testing.assert_allclose(heights_of(tree), true_heights(X, min_samples, alpha), rtol=1e-5)


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize(
    ("n_columns", "route"), [(2, "k-d tree"), (7, "k-d tree"), (11, "all pairs")]
)
def test_heights_equal_scikit_learns(n_columns, route, alpha, to_zarr, monkeypatch):
    monkeypatch.setattr(boruvka, "_BLOCK_ROWS", 512)
    X = noisy_blobs(4500, n_columns, 90)
    model = sc.RobustSingleLinkage(min_samples=7, alpha=alpha, exact=True)
    model.fit(to_zarr(X, chunks=(777, 2)))
    assert model.diagnostics_["route"] == route
    peer = HDBSCAN(min_samples=7, alpha=alpha, algorithm="kd_tree", copy=True).fit(X)
    theirs = np.column_stack(
        [peer._single_linkage_tree_[name] for name in peer._single_linkage_tree_.dtype.names]
    )
    ours = hierarchy.cophenet(model.tree_.to_linkage())
    assert np.allclose(ours, hierarchy.cophenet(theirs), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("metric", "n_columns", "container"),
    [
        ("cosine", 3, np.asarray),
        ("sqeuclidean", 3, np.asarray),
        ("cosine", 12, sparse.csr_array),
        ("manhattan", 3, np.asarray),
    ],
)
def test_other_metrics(metric, n_columns, container):
    X = noisy_blobs(600, n_columns)
    tree = tree_of(container(X), min_samples=6, alpha=1.5, metric=metric)
    np.testing.assert_allclose(heights_of(tree), true_heights(X, 6, 1.5, metric), rtol=2e-3)


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("n_noise", [0, 120], ids=["islands", "joined by outliers"])
def test_the_repaired_tree_is_just_above_the_exact_one(n_noise, alpha, monkeypatch):
    monkeypatch.setattr("scaleclust.neighbors.build.EXACT_NODES", 100)
    X, settings = noisy_blobs(6000, 10, n_noise), {"min_samples": 11, "alpha": alpha}
    exact, rough = (sc.RobustSingleLinkage(exact=e, **settings).fit(X) for e in (True, False))
    assert (exact.diagnostics_["exact"], rough.diagnostics_["exact"]) == (True, False)
    pairs = np.random.default_rng(0).integers(len(X), size=(2, 10_000))
    assert (rough.tree_.merge_heights(*pairs) >= exact.tree_.merge_heights(*pairs) * 0.9999).all()
    assert sc.merge_distortion(exact, rough, "radius") < 0.05 * exact.tree_.edges.weights[-1]
    assert adjusted_rand_score(exact.labels_, rough.labels_) > 0.98


def test_more_islands_than_all_pairs_can_join(monkeypatch):
    monkeypatch.setattr(repair, "EXACT_NODES", 20)
    X, y = make_blobs(6000, 6, centers=300, center_box=(-200, 200), random_state=0)
    rough = sc.RobustSingleLinkage(exact=False).fit(X)
    exact = tree_of(X, exact=True)
    assert adjusted_rand_score(y, rough.labels_) == 1
    assert sc.merge_distortion(exact, rough, "radius") < 0.05 * exact.edges.weights[-1]


def test_the_split_tree_follows_the_graph_and_is_connected():
    X = make_blobs(500, 2, centers=[[0, 0], [4, 0], [90, 0]], random_state=0)[0]
    tree, graph = tree_of(X, method="split", min_samples=4, n_neighbors=9), sc.knn_graph(X, 9)
    listed = graph.to_scipy().toarray() + np.eye(len(X))
    expected = minimax(np.where(listed + listed.T > 0, edge_weights(X, 4, np.inf), np.inf))
    joined, heights = np.isfinite(expected), heights_of(tree)
    np.testing.assert_allclose(heights[joined], expected[joined], rtol=1e-4)
    np.testing.assert_allclose(heights[~joined], true_heights(X, 4, 1)[~joined], rtol=0.02)
    assert not joined.all()


def test_forests_reduce_to_the_forest_of_all_edges():
    rng = np.random.default_rng(0)
    ends, weights = rng.integers(900, size=(2, 37, 40), dtype=np.int32), rng.random((37, 40), "f4")
    parts = list(map(Edges, *ends, weights))
    with Runtime.start("linkage") as runtime:
        reduced = forests.reduce_forests(runtime, Blocks(parts), 40, 900, forests.NO_EDGES)
    matrix = np.full((900, 900), np.inf)
    np.minimum.at(matrix, tuple(ends), weights)
    expected = sparse.csgraph.minimum_spanning_tree(np.where(np.isinf(matrix), 0, matrix)).data
    np.testing.assert_array_equal(reduced.weights, np.sort(expected))


@pytest.mark.parametrize(("n_columns", "exact"), [(2, None), (8, False)])
def test_workers_build_the_same_tree(n_columns, exact, to_zarr, on_workers, monkeypatch):
    monkeypatch.setattr(boruvka, "_BLOCK_ROWS", 1024)
    X = noisy_blobs(9000, n_columns, 100)
    with on_workers():
        remote = tree_of(to_zarr(X, chunks=(1111, 1)), exact=exact)
    assert_same_tree(remote, tree_of(X, exact=exact))


def test_a_very_deep_tree():
    gaps = 1 + np.arange(200_000) / 1000
    model = sc.RobustSingleLinkage(min_samples=1).fit(np.cumsum(gaps)[:, None])
    np.testing.assert_allclose(model.tree_.edges.weights, gaps[1:], atol=2)
    assert model.n_clusters_ == 1


def test_scipy_accepts_the_linkage():
    X = np.repeat(noisy_blobs(100, 2, centers=3), 2, axis=0)
    linkage = tree_of(X, min_samples=1).to_linkage()
    assert hierarchy.is_valid_linkage(linkage)
    assert hierarchy.is_monotonic(linkage)
    ours, theirs = (hierarchy.fcluster(Z, 5, "maxclust") for Z in (linkage, hierarchy.single(X)))
    assert adjusted_rand_score(ours, theirs) == 1


def test_a_given_graph_is_used_and_never_clamped():
    X = noisy_blobs(700, 12)
    graph = sc.knn_graph(X, 8)
    model = sc.RobustSingleLinkage(min_samples=9).fit(X, graph=graph)
    assert "search" not in model.timings_
    np.testing.assert_allclose(heights_of(model.tree_), true_heights(X, 9, 1), rtol=1e-5)
    with pytest.raises(sc.ParameterError, match=r"needs 9 neighbours .* has 8"):
        sc.RobustSingleLinkage(min_samples=10).fit(X, graph=graph)


def test_an_approximate_graph_cannot_give_an_exact_tree(monkeypatch):
    monkeypatch.setattr("scaleclust.neighbors.build.EXACT_NODES", 100)
    X = noisy_blobs(700, 12)
    graph = sc.knn_graph(X)
    assert not sc.RobustSingleLinkage().fit(X, graph=graph).tree_.exact
    with pytest.raises(sc.ParameterError, match="recall=1"):
        sc.RobustSingleLinkage(exact=True).fit(X, graph=graph)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"min_samples": 51}, "only 50 rows"),
        ({"min_samples": 20, "n_neighbors": 5}, "needs 19 neighbours"),
        ({"n_clusters": 2, "height": 1}, "only one"),
        ({"n_clusters": 51}, "50 distinct rows"),
    ],
)
def test_settings_that_cannot_be_met(parameters, message):
    with pytest.raises(sc.ParameterError, match=message):
        tree_of(noisy_blobs(50, 12), **parameters)


def test_the_tree_is_built_once_for_each_fit():
    model = sc.RobustSingleLinkage().fit(noisy_blobs(100, 2))
    assert model.tree_ is model.tree_
    assert model.fit(noisy_blobs(50, 2)).tree_.n_rows == 50


@pytest.mark.parametrize(
    ("metric", "container"),
    [
        ("euclidean", np.asarray),
        ("cosine", np.asarray),
        ("hellinger", np.asarray),
        ("cosine", sparse.csr_array),
    ],
)
def test_best_partners_are_the_lightest_of_their_groups(metric, container, monkeypatch):
    monkeypatch.setattr("scaleclust.runtime.rows.block_bounds", lambda n, _: even_bounds(n, 64))
    X, everyone = abs(noisy_blobs(300, 9)), np.arange(300, dtype=np.int32)
    radii = tree_of(X, metric=metric, min_samples=20).core_radii
    weigh, groups = Weigher(Space.fit(metric, container(X), X.max()), 1.5), everyone % 40
    with Runtime.start("linkage") as runtime:
        nodes = Nodes(load_rows(runtime, container(X)), everyone, radii, weigh)
        points = nodes.fetch(runtime, everyone)
        edges, partners = best_partners(runtime, nodes, groups, points, (groups + 1) % 40)
    allowed = groups == (groups[edges.sources, None] + 1) % 40
    weights = np.where(allowed, weigh(points, points)[edges.sources], np.inf)
    np.testing.assert_allclose(edges.weights, weights.min(axis=1), rtol=1e-4)
    np.testing.assert_allclose(edges.weights, weights[everyone, edges.targets], rtol=1e-4)
    # Of partners that tie at the end's own radius, the one that leads further down is taken.
    free = weigh(points._replace(radii=0 * radii), points)[edges.sources]
    least = free.min(axis=1, where=allowed, initial=np.inf)
    np.testing.assert_allclose(free[everyone, edges.targets], least, rtol=1e-4)
    assert (partners.rows != points.rows[edges.targets]).sum() == 0


def test_the_repair_goes_on_while_it_lowers_a_merge_far_below_the_top():
    def passes(*edges):
        sources, targets, weights = np.transpose(edges)
        edges = Edges(sources.astype("i4"), targets.astype("i4"), weights.astype("f4"))
        return forests.Passes.of(edges, forests.singletons(4))

    tree, groups = (
        passes((0, 1, 1), (1, 2, 2), (2, 3, 900)),
        repair.Groups(np.int32([0, 0, 1, 2]), 3),
    )
    assert not repair._has_settled(tree, passes((0, 2, 1.9)), groups)
    assert repair._has_settled(tree, passes((0, 2, 1.999)), groups)
