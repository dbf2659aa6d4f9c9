"""What each way of fitting achieves."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from bench.textures import hide_labels, manifolds, textures
from scaleclust.engines.local_structure import pilot


@pytest.fixture(scope="module")
def digits():
    return load_digits(return_X_y=True)


def test_an_example_carries_over_to_new_manifolds(trained):
    X, y = manifolds(2, seed=7)
    probabilities = trained.predict_proba(X)
    assert np.mean(trained.predict(X) == y) >= 0.95
    assert np.mean(probabilities.argmax(axis=1) == y) >= 0.95
    assert probabilities.max(axis=1).mean() == pytest.approx(0.955, abs=0.015)
    assert trained.converged_
    assert trained.n_iter_ <= 20
    assert trained.residual_ < 1e-4


@pytest.mark.parametrize(("n_points", "least"), [(20_000, 0.95), (2500, 0.93)])
def test_an_example_carries_over_to_new_textures(n_points, least):
    X, y = textures(seed=7)
    assert np.mean(sc.LocalStructure().fit(*textures(n_points, seed=8)).predict(X) == y) >= least


def test_the_indicator_finds_what_crosses(trained, example, scene):
    without = sc.LocalStructure(n_outliers=0).fit(*example)
    accuracies = [np.mean(model.predict(scene[0]) == scene[1]) for model in (trained, without)]
    assert accuracies[0] > accuracies[1] + 0.04


def test_only_a_scale_invariant_model_survives_new_units(trained, example, scene):
    (X, y), invariant = scene, sc.LocalStructure(scale_invariant=True).fit(*example)
    assert np.mean(invariant.predict(X * 1000) == invariant.predict(X)) > 0.999
    assert np.mean(invariant.predict(X * 1000) == y) > 0.9
    with pytest.warns(sc.ScaleclustWarning, match="wider"):
        assert np.mean(trained.predict(X * 1000) == y) < 0.7


@pytest.mark.parametrize(("make", "least"), [(manifolds, 0.88), (textures, 0.92)])
def test_twenty_labels_a_class(make, least):
    X, y = make(seed=7)
    few = hide_labels(y, 20)
    model = sc.LocalStructure().fit(X, few)
    assert np.mean(model.labels_ == y) >= least
    np.testing.assert_array_equal(model.labels_[few >= 0], few[few >= 0])
    assert model.structure_weight_ > 0
    X, y = make(seed=8)
    assert np.mean(model.predict(X) == y) >= least


@pytest.mark.parametrize(("make", "least"), [(manifolds, 0.65), (textures, 0.8)])
def test_no_labels_and_no_count(make, least):
    X, y = make(seed=7)
    model = sc.LocalStructure().fit(X)
    assert model.n_clusters_ == 3
    assert model.scores_[3] > 0.2 > model.scores_[4]
    assert adjusted_rand_score(y, model.labels_) >= least


def test_a_large_set_is_learnt_from_patches(monkeypatch):
    monkeypatch.setattr(pilot, "MOST_NEIGHBOURHOODS", 8000)
    X, y = textures(40_000, seed=7)
    assert np.mean(sc.LocalStructure().fit(X, hide_labels(y, 20)).labels_ == y) > 0.9


def test_structure_is_dropped_where_it_would_harm(digits):
    X, y = digits
    few = hide_labels(y, 10)
    chosen, forced = (sc.LocalStructure(structure_weight=w).fit(X, few) for w in (None, 3))
    assert chosen.structure_weight_ == 0
    assert np.mean(chosen.labels_ == y) >= 0.96
    assert np.mean(forced.labels_ == y) < 0.8


def test_structure_is_not_tried_where_position_is_faultless(blobs):
    model = sc.LocalStructure().fit(blobs[0][:600], hide_labels(blobs[1][:600], 10))
    assert model.diagnostics_["held_out_errors"] == {"0": 0}


def test_classes_that_look_alike_are_predicted_by_position(digits):
    X, y = digits
    model = sc.LocalStructure().fit(X[::2], y[::2])
    assert model.diagnostics_["predicts_by"] == "position"
    assert np.mean(model.predict(X[1::2]) == y[1::2]) > 0.96
    assert model.predict(X[1:2]) == y[1]


def test_labels_spread_beyond_the_reference_rows(blobs, monkeypatch):
    monkeypatch.setattr("scaleclust.neighbors.reference.MOST_ROWS", 1000)
    X, y = blobs[0][:3000], blobs[1][:3000]
    assert np.mean(sc.LocalStructure().fit(X, hide_labels(y, 2)).labels_ == y) > 0.999


def test_an_island_with_no_label_takes_the_nearest():
    X, y = make_blobs(600, centers=[[0, 0], [100, 0], [130, 0]], random_state=0)
    model = sc.LocalStructure().fit(X, np.where(y == 2, -1, hide_labels(y, 1)))
    np.testing.assert_array_equal(model.labels_, np.minimum(y, 1))


def test_blobs_with_one_structure_are_told_by_position(blobs):
    model = sc.LocalStructure(n_clusters=3).fit(blobs[0][:3000])
    assert model.structure_weight_ == 0
    assert adjusted_rand_score(blobs[1][:3000], model.labels_) > 0.99


@pytest.mark.parametrize("n_columns", [2, 6])
def test_one_gaussian_is_one_cluster(n_columns):
    X = np.random.default_rng(0).standard_normal((4000, n_columns))
    assert sc.LocalStructure().fit(X).n_clusters_ == 1


def test_the_gene_experiment_with_100_classes():
    X, y = make_blobs(3000, 10, centers=100, center_box=(-2.5, 2.5), random_state=0)
    is_test = np.arange(len(y)) % 5 == 0
    model = sc.LocalStructure(coverage=0.25).fit(X, np.where(is_test, -1, y))

    labelled = is_test & (model.labels_ >= 0)
    assert labelled.sum() == 150
    assert model.confidence_[labelled].min() >= model.confidence_[is_test & ~labelled].max()
    curve = model.error_curve(np.where(is_test, y, -1))
    assert curve.error[24] == pytest.approx(np.mean(model.labels_[labelled] != y[labelled]))
    assert curve.error[24] < curve.error[-1] / 3
    assert model.error_curve_.error[-1] == pytest.approx(curve.error[-1], abs=0.07)
    assert model.top_probabilities_.shape == (3000, 5)


def test_very_many_classes_go_by_position():
    X, y = make_blobs(3000, 5, centers=300, center_box=(-100, 100), random_state=0)
    np.testing.assert_array_equal(sc.LocalStructure().fit(X, hide_labels(y, 2)).labels_, y)
    with pytest.raises(sc.ParameterError, match="up to 256 classes"):
        sc.LocalStructure(structure_weight=2).fit(X, y)
