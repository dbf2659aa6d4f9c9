from itertools import pairwise

import numpy as np
import pytest
import zarr
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, confusion_matrix, roc_auc_score

import scaleclust as sc
from scaleclust.neighbors import reference

Forest = sc.BayesianSpanningForest


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X, y, Forest().fit(X)


def test_digits_in_any_row_order(digits):
    X, y, model = digits
    assert adjusted_rand_score(y, model.labels_) > 0.85
    order = np.random.default_rng(0).permutation(len(X))
    assert adjusted_rand_score(model.labels_[order], Forest().fit(X[order]).labels_) > 0.95


@pytest.mark.parametrize("n_columns", [2, 5, 40])
@pytest.mark.parametrize("kind", ["standard_normal", "random"])
def test_structureless_rows_are_one_cluster(kind, n_columns):
    model = Forest().fit(getattr(np.random.default_rng(3), kind)((4000, n_columns)))
    assert model.n_clusters_ == 1
    assert (model.confidence_ == 1).all()


@pytest.mark.parametrize("widths", [np.ones(20), np.geomspace(1, 0.2, 10)], ids=["round", "long"])
def test_one_large_gaussian_is_one_cluster(widths):
    X = np.random.default_rng(4).standard_normal((40_000, len(widths))) * widths
    assert Forest().fit(X).n_clusters_ == 1


CENTRES = np.random.default_rng(0).uniform(-10, 10, (11, 10))


@pytest.mark.parametrize(
    ("rows", "n_clusters"),
    [
        (make_moons(6000, noise=0.08, random_state=0), 2),
        (make_blobs([6000] + [60] * 10, centers=CENTRES, random_state=0), 11),
        (make_blobs(45, centers=CENTRES[:3], random_state=0), 3),
        ((np.repeat(CENTRES[:5], 600, axis=0), np.repeat(range(5), 600)), 5),
        (make_blobs(16_000, 16, centers=400, random_state=0), 400),
    ],
    ids=["moons", "one large and ten small", "few rows", "copies", "many small"],
)
def test_planted_clusters_are_found_with_no_k(rows, n_clusters):
    model = Forest().fit(rows[0])
    assert model.n_clusters_ == n_clusters
    assert adjusted_rand_score(rows[1], model.labels_) > 0.98


def test_a_graph_of_several_shards_gives_one_partition_in_any_row_order():
    X, _ = make_blobs(10_000, 10, centers=60, center_box=(-2.5, 2.5), random_state=0)
    order = np.random.default_rng(0).permutation(len(X))
    graph = sc.knn_graph(X)
    assert len(graph.bounds) > 2
    labels = Forest(n_clusters=60).fit(X, graph=graph).labels_
    assert adjusted_rand_score(labels[order], Forest(n_clusters=60).fit(X[order]).labels_) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_given_k_finds_small_clusters_before_it_cuts_a_large_one(seed):
    centres = np.vstack([np.zeros(6), 5.5 * np.eye(6)])
    X, y = make_blobs([4000] + [40] * 6, centers=centres, random_state=seed)
    model = Forest(n_clusters=7).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.9
    assert len(model.escape_) == model.n_clusters_ == 7


def test_a_given_k_cuts_one_cloud_evenly():
    X = np.random.default_rng(0).standard_normal((5000, 5))
    assert Forest(n_clusters=4).fit(X).cluster_sizes_.min() > 500


@pytest.mark.parametrize(("topic_share", "n_clusters"), [(0.0, 1), (0.14, 6)])
def test_faint_topics_in_word_counts_are_told_from_none(topic_share, n_clusters):
    rng = np.random.default_rng(0)
    common, y = 1 / np.arange(5, 1505), np.arange(1200) % 6
    topics = rng.dirichlet(np.full(len(common), 0.03), 6)
    rates = topic_share * topics[y] + (1 - topic_share) * common / common.sum()
    counts = rng.poisson(80 * rates)
    X = np.log1p(counts) * np.log(len(y) / (1 + (counts > 0).sum(axis=0)))
    model = Forest(metric="cosine").fit(X)
    assert model.n_clusters_ == n_clusters
    assert adjusted_rand_score(y % n_clusters, model.labels_) > 0.8


def test_repeating_every_row_changes_nothing(digits):
    X, _, model = digits
    assert (
        adjusted_rand_score(Forest().fit(np.repeat(X, 4, axis=0)).labels_[::4], model.labels_)
        > 0.99
    )


def test_near_islands_merge_first(monkeypatch):
    centres = [[x + dx, dy] for x in (0, 5000, 10_000) for dx in (0, 50) for dy in (0, 50)]
    X, y = make_blobs(1200, centers=centres, random_state=0)
    assert adjusted_rand_score(y // 4, Forest(n_clusters=3).fit(X).labels_) == 1
    monkeypatch.setattr("scaleclust.engines.forest.geometry._MOST_TARGETS", 5)
    assert adjusted_rand_score(y, Forest().fit(X).labels_) == 1


@pytest.mark.parametrize("settings", [{"n_clusters": 4}, {"n_clusters": 150}, {"resolution": 2.0}])
def test_a_cut_of_a_stored_tree_equals_a_fresh_fit(digits, settings, tmp_path, cli):
    X, _, model = digits
    model.save(tmp_path / "fit")
    fresh = Forest(**settings).fit(X)
    assert fresh.n_clusters_ == settings.get("n_clusters", 2 * model.n_clusters_)
    ((name, value),) = settings.items()
    assert (
        cli("cut", tmp_path / "fit", tmp_path / "cut", f"--{name.replace('_', '-')}", value)[0] == 0
    )
    for cut in (model.cut(**settings), sc.load(tmp_path / "cut")):
        assert "search" not in cut.timings_
        assert cut.get_params() == fresh.get_params()
        np.testing.assert_array_equal(cut.labels_, fresh.labels_)
        np.testing.assert_array_equal(cut.confidence_, fresh.confidence_)
        np.testing.assert_array_equal(cut.predict(X), cut.labels_)
    assert zarr.open_group(tmp_path / "cut").attrs["n_clusters"] == fresh.n_clusters_


def test_a_finer_cut_only_divides_the_clusters_of_a_coarser_one(digits):
    cuts = [digits[2].cut(n_clusters).labels_ for n_clusters in (3, 8, 12, 20, 40)]
    for coarse, fine in pairwise(cuts):
        # Refinement moves a few rows at the boundaries.
        assert confusion_matrix(coarse, fine).max(axis=0).sum() > 0.98 * len(fine)


def test_the_natural_k_given_is_the_default(digits):
    model = digits[2]
    np.testing.assert_array_equal(model.cut(model.n_clusters_).labels_, model.labels_)


@pytest.mark.parametrize("smallest", [3, 60, 150])
def test_no_cluster_is_under_the_minimum(digits, smallest):
    model = Forest(min_cluster_size=smallest, resolution=1000).fit(digits[0])
    assert smallest <= model.cluster_sizes_.min() < 2 * smallest


def test_an_impossible_k_says_what_is_possible(digits):
    with pytest.raises(sc.ParameterError, match=r"at most \d+ clusters"):
        Forest(n_clusters=9, min_cluster_size=300).fit(digits[0])
    assert Forest(n_clusters=200).fit(digits[0][:200]).n_clusters_ == 200


@pytest.mark.parametrize("n_columns", [2, 4, 12])
def test_confidence_ranks_errors(n_columns):
    centres = np.pad([[0, 0], [4, 0], [2, 3.5]], ((0, 0), (0, n_columns - 2)))
    X, y = make_blobs(9000, centers=centres, random_state=7)
    model = Forest(n_clusters=3).fit(X)
    is_right = linear_sum_assignment(-confusion_matrix(model.labels_, y))[1][model.labels_] == y
    assert roc_auc_score(is_right, model.confidence_) > 0.85


def test_confidence_is_low_in_a_group_that_leaves_its_cluster_at_nearby_levels():
    centres = np.pad([[0, 0], [5, 0], [0, 9], [9, 9]], ((0, 0), (0, 8)))
    X, y = make_blobs([1000, 250, 1000, 1000], centers=centres, random_state=0)
    model = Forest(n_clusters=3).fit(X)
    assert adjusted_rand_score(np.maximum(y, 1), model.labels_) > 0.99
    assert np.median(model.confidence_[y == 1]) < np.median(model.confidence_[y == 0]) - 0.1


def test_draws_describe_the_clusters(digits):
    model = digits[2]
    draws = model.sample_partitions(20)
    assert min(adjusted_rand_score(model.labels_, draw) for draw in draws.labels) > 0.75
    with_first = np.mean(draws.labels == draws.labels[:, :1], axis=0)
    assert ((with_first > 0) & (with_first < 1)).any()


@pytest.mark.parametrize(("resolution", "n_clusters"), [(0.5, 1), (1.2, 2), (6, 6)])
def test_resolution_works_from_one_cluster(resolution, n_clusters):
    model = Forest().fit(np.random.default_rng(0).standard_normal((1500, 5)))
    assert model.n_clusters_ == 1
    assert model.cut(resolution=resolution).n_clusters_ == n_clusters


def test_a_given_k_is_not_spent_on_islands():
    rng = np.random.default_rng(0)
    X, y = make_blobs(4000, 10, centers=8, center_box=(-2.5, 2.5), random_state=0)
    islands = np.repeat(40 * rng.normal(size=(10, 10)), 20, axis=0) + rng.normal(size=(200, 10))
    labels = Forest(n_clusters=8).fit(np.vstack([X, islands])).labels_
    clean = adjusted_rand_score(y, Forest(n_clusters=8).fit(X).labels_)
    assert adjusted_rand_score(y, labels[:4000]) > clean - 0.05 > 0.7


@pytest.mark.parametrize("n_clusters", [2, 8])
def test_far_islands_do_not_join_separate_clusters(n_clusters):
    X, y = make_blobs(4000, 24, centers=n_clusters, random_state=0)
    islands, _ = make_blobs([20] * (n_clusters - 1), 24, center_box=(-300, 300), random_state=1)
    labels = Forest(n_clusters=n_clusters).fit(np.vstack([X, islands])).labels_
    assert adjusted_rand_score(y, labels[:4000]) == 1


def test_the_evidence_names_a_floor_that_made_one_cluster():
    model = Forest(min_cluster_size=400).fit(make_blobs(900, 10, centers=3, random_state=0)[0])
    assert model.n_clusters_ == 1
    assert "min_cluster_size" in model.diagnostics_["evidence"]


def test_identical_rows_have_no_draws():
    with pytest.raises(sc.InputError, match="the same"):
        Forest().fit(np.ones((20, 3))).sample_partitions(2)


def test_families_of_far_groups_are_joined_by_distance():
    rng = np.random.default_rng(1)
    centres = np.repeat(500 * rng.normal(size=(4, 8)), 4, axis=0) + 30 * rng.normal(size=(16, 8))
    X, y = make_blobs(rng.integers(30, 300, 16), centers=centres, random_state=0)
    assert adjusted_rand_score(y // 4, Forest(n_clusters=4).fit(X).labels_) == 1


def test_a_bounded_reference_still_predicts(monkeypatch):
    monkeypatch.setattr(reference, "MOST_ROWS", 5000)
    X, y = make_blobs(16_000, 12, centers=8, center_box=(-3, 3), random_state=0)
    model = Forest().fit(X[:15_000])
    assert np.mean(model.predict(X[:15_000] + 1e-4) == model.labels_) >= 0.99
    assert adjusted_rand_score(y[15_000:], model.predict(X[15_000:])) > 0.9


def test_zero_rows_in_a_prediction_are_named(digits):
    rows = np.tile(digits[0], (5, 1))
    rows[[5000, 8500]] = 0
    with pytest.raises(sc.InputError, match=r"2 row\(s\).* 5000, 8500"):
        Forest(metric="cosine").fit(digits[0]).predict(rows)


def test_a_given_graph_is_checked_against_the_input(digits):
    X = digits[0]
    graph = sc.knn_graph(X, 20, "cosine")
    narrow = Forest(n_neighbors=15).fit(X, graph=graph)
    np.testing.assert_array_equal(narrow.labels_, Forest(metric="cosine").fit(X).labels_)
    with pytest.raises(sc.InputError, match="other data"):
        Forest().fit(X[::-1], graph=graph)
    with pytest.raises(sc.ParameterError, match="graph's is cosine"):
        Forest(metric="euclidean").fit(X, graph=graph)
    with pytest.raises(sc.ParameterError, match="wider graph"):
        Forest(n_neighbors=30).fit(X, graph=graph)
