"""Labels, inputs, stored results and the command line."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import scaleclust as sc
from bench.textures import hide_labels, manifolds


@pytest.fixture(scope="module")
def cube():
    return manifolds(1, seed=3)


@pytest.mark.parametrize(
    "values",
    [[-7, 40, 2_000_000], [1.0, 2.0, 5.0], [1, 2**40, 2**41], ["helix", "sheet", "with noise"]],
)
def test_class_values_come_back_unchanged(cube, scene, to_zarr, tmp_path, values):
    values = np.array(values)
    sc.LocalStructure().fit(cube[0], values[cube[1]]).save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    np.testing.assert_array_equal(model.classes_, values)
    np.testing.assert_array_equal(model.labels_, values[cube[1]])
    predicted = model.predict(scene[0])
    assert np.mean(predicted == values[scene[1]]) > 0.9
    np.testing.assert_array_equal(np.asarray(model.predict(to_zarr(scene[0]))), predicted)
    curve = model.error_curve(values[scene[1]], scene[0])
    assert curve.error[-1] == pytest.approx(np.mean(predicted != values[scene[1]]))


@pytest.mark.parametrize(
    "y",
    [
        np.array([3, np.nan, 8, -1]),
        np.array(["3", "-1", "8", ""]),
        np.array([b"3", b"-1", b"8", b""]),
        np.array(["3", "-1", "8", ""], np.dtypes.StringDType()),
        np.array(["3", -1, "8", None], object),
        pd.Series(["3", None, "8", None], dtype="string"),
    ],
)
def test_ways_to_leave_a_row_unlabelled(y):
    model = sc.LocalStructure(n_neighbors=2, n_outliers=0).fit([[0], [1], [50], [51]], y)
    assert list(map(int, model.classes_)) == [3, 8]
    assert list(map(int, model.labels_[::2])) == [3, 8]
    assert set(model.labels_) == set(model.classes_)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([-1] * 4, "Every label is -1"),
        ([0.5, 1, 2, 3], "integers or text"),
        (np.array([1, "a", 1, 1], object), "mix text and numbers"),
        ([0, 1], "each of 4 rows"),
    ],
)
def test_bad_labels_are_explained(y, message):
    with pytest.raises(sc.InputError, match=message):
        sc.LocalStructure().fit(np.eye(4), y)


def test_labels_overrule_n_clusters(cube):
    with pytest.warns(sc.ScaleclustWarning, match="3 classes in y"):
        assert sc.LocalStructure(n_clusters=5).fit(*cube).n_clusters_ == 3


def test_every_row_has_a_posterior(cube):
    X, y = cube
    few = hide_labels(y, 20)
    model = sc.LocalStructure(structure_weight=3).fit(X, np.where(few >= 0, few + 10, -1))
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X))
    np.testing.assert_array_equal(model.top_classes_[:, 0], model.labels_)
    np.testing.assert_array_equal(model.top_probabilities_[:, 0], model.confidence_)
    np.testing.assert_allclose(model.top_probabilities_.sum(axis=1), 1, rtol=1e-5)
    assert (model.confidence_[few >= 0] == 1).all()


def test_duplicates_change_nothing(trained, scene):
    X = scene[0]
    copies = np.r_[np.zeros(5000, int), np.arange(0, len(X), 2)]
    once, again = trained.predict_proba(X), trained.predict_proba(np.r_[X, X[copies]])
    np.testing.assert_allclose(again, np.r_[once, once[copies]], atol=2e-3)


def test_copies_keep_their_own_labels(cube):
    X, few = np.r_[cube[0], cube[0][:1], cube[0][:1]], np.r_[hide_labels(cube[1], 20), 1, 2]
    assert sc.LocalStructure(structure_weight=0).fit(X, few).labels_[-2:].tolist() == [1, 2]


def test_a_perfect_lattice_is_no_trouble():
    lattice = np.argwhere(np.ones((30, 30))).astype(float)
    X = np.r_[lattice, np.random.default_rng(0).uniform((30, 0), (60, 30), (900, 2))]
    y = np.repeat([0, 1], 900)
    model = sc.LocalStructure(structure_weight=4).fit(X, y)
    assert np.mean(model.predict(X[:, ::-1] + 1000) == y) > 0.97


def test_sparse_rows_and_a_given_graph_agree_with_dense(trained, scene):
    X = scene[0][:4000]
    expected = trained.predict(X)
    assert np.mean(trained.predict(sparse.csr_array(X)) == expected) > 0.995
    assert np.mean(trained.predict(X, graph=sc.knn_graph(X, 15)) == expected) > 0.999


def test_a_few_rows_are_not_a_point_set(trained, scene):
    with pytest.raises(sc.InputError, match="whole point set"):
        trained.predict(scene[0][:5])


def test_too_many_outliers_are_refused(cube):
    with pytest.raises(sc.ParameterError, match="n_outliers is 3"):
        sc.LocalStructure(n_neighbors=4, n_outliers=3).fit(*cube)


def test_stopping_early_is_reported(cube):
    with pytest.warns(sc.ScaleclustWarning, match="after 2 sweeps"):
        model = sc.LocalStructure(n_clusters=2, max_iter=2).fit(cube[0])
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert model.residual_ > model.tol


def test_more_clusters_than_the_data_hold_are_still_given(cube):
    with pytest.warns(sc.ScaleclustWarning, match="of the 40 clusters"):
        model = sc.LocalStructure(n_clusters=40, max_iter=1000).fit(cube[0])
    assert set(model.labels_) == set(range(40))


def test_command_line(cube, scene, to_zarr, cli, tmp_path):
    model, output = tmp_path / "model", tmp_path / "labels"
    flags = ("--labels", to_zarr(cube[1] * 10), "--coverage", 0.5)
    assert cli("fit", "local-structure", to_zarr(cube[0]), model, *flags)[0] == 0
    assert cli("predict", model, to_zarr(scene[0]), output)[0] == 0

    result = zarr.open_group(output)
    labels = result["labels"][:]
    assert np.mean(labels >= 0) == pytest.approx(0.5, abs=1e-3)
    assert np.mean((labels == scene[1] * 10)[labels >= 0]) > 0.98
    assert result.attrs["diagnostics"]["converged"]


def test_the_training_rows_go_through_the_model(cube):
    X, y = cube
    flipped = np.where(np.arange(len(y)) % 20 == 0, (y + 1) % 3, y)
    model = sc.LocalStructure(structure_weight=8).fit(X, flipped)
    np.testing.assert_array_equal(model.labels_, flipped)
    predicted = model.predict(X)
    assert np.mean(predicted[::20] == y[::20]) > 0.8
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), predicted)
    assert np.mean(model.predict(X[::-1])[::-1] == predicted) > 0.999
    assert model.error_curve(flipped, X).error[-1] == pytest.approx(np.mean(predicted != flipped))
    with pytest.raises(sc.InputError, match=r"error_curve\(y, X\)"):
        model.error_curve(flipped)


def test_given_labels_do_not_count_as_right_answers(cube, tmp_path):
    X, y = cube
    few = hide_labels(y, 20)
    sc.LocalStructure(structure_weight=0).fit(X, few).save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    assert model.error_curve(y).error[-1] == pytest.approx(np.mean((model.labels_ != y)[few < 0]))
    with pytest.raises(sc.InputError, match="as given"):
        model.error_curve(few)


@pytest.mark.parametrize("jitter", [0, 1e-4, 1e-2])
def test_by_position_a_row_has_no_vote_on_itself(blobs, jitter):
    X, y = blobs[0][:600], blobs[1][:600]
    flipped = np.where(np.arange(600) % 10 == 0, (y + 1) % 3, y)
    model = sc.LocalStructure(structure_weight=0).fit(X, flipped)
    X = X + np.random.default_rng(0).normal(0, jitter, X.shape)
    assert np.mean(model.predict(X)[::10] == y[::10]) > 0.85
    assert 0.09 < model.error_curve(flipped, X).error[-1] < 0.2


def test_a_lone_example_and_agreeing_copies_keep_their_votes():
    grid = np.indices((8, 8)).reshape(2, -1).T
    X, y = np.r_[grid, grid, [[20, 20]]], np.r_[np.tile(grid.sum(axis=1) % 2, 2), 2]
    np.testing.assert_array_equal(sc.LocalStructure(structure_weight=0).fit(X, y).predict(X), y)
