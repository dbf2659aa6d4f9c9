"""Flat clusters, and cutting a stored tree again."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import HDBSCAN
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from tests.oracles.linkage import edge_weights


def fit(X, **parameters):
    return sc.RobustSingleLinkage(**parameters).fit(X)


@pytest.fixture(scope="module")
def moons():
    """Two moons and a blob, with 60 rows of noise at the end."""
    rng = np.random.default_rng(0)
    X, y = make_moons(1000, noise=0.06, random_state=0)
    X = np.r_[X, rng.normal(3, 0.2, (300, 2)), rng.uniform(-2, 5, (60, 2))]
    return X, np.r_[y, np.full(300, 2)]


@pytest.mark.parametrize(("selection", "theirs"), [("excess_of_mass", "eom"), ("leaves", "leaf")])
@pytest.mark.parametrize("size", [8, 40])
def test_a_given_size_selects_as_hdbscan_does(moons, selection, theirs, size):
    # With two samples no weights tie, so there is only one dendrogram.
    model = fit(moons[0], min_samples=2, min_cluster_size=size, selection=selection)
    peer = HDBSCAN(size, 2, cluster_selection_method=theirs, copy=True).fit(moons[0])
    assert adjusted_rand_score(model.labels_, peer.labels_) == 1
    np.testing.assert_array_equal(model.labels_ < 0, peer.labels_ < 0)


def test_a_height_gives_the_components_of_the_definition(moons):
    weights = edge_weights(moons[0], 8, 1.5)
    expected = connected_components(weights <= 0.05)[1]
    expected[np.bincount(expected)[expected] < 12] = -1
    model = fit(moons[0], min_samples=8, alpha=1.5, height=0.05, min_cluster_size=12)
    assert model.n_clusters_ > 3
    assert adjusted_rand_score(model.labels_, expected) == 1
    assert model.cut(height=0, assign_noise=True).n_clusters_ == 0


@pytest.mark.parametrize("n_clusters", [None, 3])
def test_noise_is_marked_scored_and_assigned(moons, n_clusters):
    model = fit(moons[0], n_clusters=n_clusters)
    noise = model.labels_ == -1
    assert adjusted_rand_score(moons[1], model.labels_[:1300]) > 0.98
    assert noise[1300:].mean() > 0.5
    assert not model.confidence_[noise].any()
    scores = model.outlier_score_
    assert 0 <= scores.min() < np.median(scores[:1300]) < np.quantile(scores[1300:], 0.1) < 1

    filled = model.cut(n_clusters, assign_noise=True)
    assert adjusted_rand_score(filled.labels_[~noise], model.labels_[~noise]) == 1
    members = np.flatnonzero(~noise)
    reached = model.tree_.merge_heights(np.flatnonzero(noise)[:, None], members)
    in_own = np.where(filled.labels_[noise, None] == filled.labels_[members], reached, np.inf)
    np.testing.assert_array_equal(in_own.min(axis=1), reached.min(axis=1))
    assert 0 < filled.confidence_[noise].max() < np.median(filled.confidence_[~noise])


@pytest.mark.parametrize(("n_rows", "n_columns"), [(200, 2), (50_000, 2), (5000, 1), (3000, 20)])
def test_one_blob_is_one_cluster(n_rows, n_columns):
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    assert set(fit(X).labels_) == {0}


def test_a_large_even_square_is_one_cluster():
    assert fit(np.random.default_rng(0).random((200_000, 2))).n_clusters_ == 1


def test_real_digits():
    X, y = load_digits(return_X_y=True)
    assert adjusted_rand_score(y, fit(X, assign_noise=True).labels_) > 0.75


def test_copies_are_a_cluster_only_when_they_stand_apart():
    blob = np.random.default_rng(0).standard_normal((3000, 2))
    assert fit(np.r_[blob, np.repeat(blob[:1], 750, axis=0)]).n_clusters_ == 1
    assert fit(np.r_[blob, np.full((600, 2), 30)]).cluster_sizes_.tolist() == [3000, 600]
    assert fit(np.repeat(blob[:3], 100, axis=0)).cluster_sizes_.tolist() == [100] * 3
    assert fit(np.round(4 * blob)).n_clusters_ == 1


def test_far_islands_are_never_noise():
    X, y = make_blobs(1800, 3, centers=12, center_box=(-1000, 1000), random_state=0)
    model = fit(X, n_clusters=3)
    assert model.labels_.min() == 0
    assert len(set(zip(y, model.labels_, strict=True))) == 12
    assert adjusted_rand_score(y, model.cut(12).labels_) == 1
    with pytest.warns(sc.ScaleclustWarning, match="smaller"):
        assert model.cut(900).n_clusters_ == 900


@pytest.mark.parametrize(
    "changes",
    [{"n_clusters": 5}, {"height": 0.1}, {"selection": "leaves", "min_cluster_size": 20}, {}],
)
def test_a_cut_of_a_stored_tree_equals_a_fresh_fit(moons, changes, cli, tmp_path):
    fit(moons[0], n_clusters=2).save(tmp_path / "fit")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in changes.items()]
    assert cli("cut", tmp_path / "fit", tmp_path / "cut", *flags)[0] == 0
    cut, fresh = sc.load(tmp_path / "cut"), fit(moons[0], **changes)
    assert cut.get_params() == fresh.get_params()
    assert set(cut.timings_) == {"clusters", "write"}
    for name in ("labels_", "confidence_", "outlier_score_"):
        np.testing.assert_array_equal(getattr(cut, name), getattr(fresh, name))
    np.testing.assert_array_equal(cut.predict(moons[0]), fresh.labels_)


@pytest.mark.parametrize("n_columns", [2, 8])
@pytest.mark.parametrize("share", [0.1, 1])
def test_repeated_rows_make_no_clusters_of_their_own(n_columns, share, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1500, n_columns)), np.arange(1500) % 3
    drawn = np.arange(1500).repeat(1 + rng.poisson(9 * (rng.random(1500) < share)))
    assert fit(X[drawn]).n_clusters_ == 1
    fit((X + 10 * y[:, None])[drawn]).save(tmp_path / "fit")
    model = sc.load(tmp_path / "fit").cut()
    assert adjusted_rand_score(y[drawn], model.labels_) == 1
    assert not model.tree_.counts_copies
    assert fit(X[drawn], min_samples=5).tree_.counts_copies


@pytest.mark.parametrize("n_columns", [2, 16])
def test_predict_tells_noise_from_a_sample_of_the_rows(n_columns, monkeypatch):
    monkeypatch.setattr("scaleclust.neighbors.reference.MOST_ROWS", 3000)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((15_000, n_columns)) + 12 * rng.integers(2, size=(15_000, 1))
    model = fit(X, height=float(np.quantile(fit(X).tree_.radii, 0.6)), min_cluster_size=5)
    assert 0.3 < np.mean(model.labels_ < 0) < 0.5
    assert np.mean(model.predict(X + 1e-4) == model.labels_) > 0.87


@pytest.mark.parametrize("pca", [None, 8])
def test_training_rows_keep_their_labels_beyond_the_reference(pca, monkeypatch, tmp_path):
    monkeypatch.setattr("scaleclust.neighbors.reference.MOST_ROWS", 500)
    X, _ = make_blobs(5000, 16, centers=4, random_state=0)
    model = fit(X, pca=pca)
    model = model.cut(height=float(np.median(model.tree_.radii)))
    model.save(tmp_path / "result")
    labels = sc.load(tmp_path / "result").predict(np.vstack([X[::-1], X[:1] + 100]))
    assert (labels[:-1] == model.labels_[::-1]).all()


def test_a_height_keeps_components_of_any_size():
    X = np.array([0, 1, 2, 3, 4, 5, 20, 21, 40.0])[:, None]
    model = fit(X, min_samples=1, height=1.5)
    assert model.cluster_sizes_.tolist() == [6, 2, 1]
    assert model.cut(height=1.5, min_cluster_size=3).cluster_sizes_.tolist() == [6]
    assert fit(X, min_samples=2, height=1.5).labels_.tolist() == [0] * 6 + [1, 1, -1]
