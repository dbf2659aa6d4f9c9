"""From one night to the next: ids, unfamiliar points, stored classes, and jobs run again."""

import numpy as np
import pandas as pd
import pytest
import zarr

import scaleclust as sc
from bench.textures import hide_labels, manifolds, textures
from scaleclust.core import events
from scaleclust.engines.local_structure import fitting, labelling, modes, sweeps


@pytest.fixture(scope="module")
def cube():
    return manifolds(1, seed=3)


@pytest.fixture(scope="module")
def places():
    y = np.arange(300) % 3
    return 10 * np.eye(3)[y] + np.random.default_rng(0).standard_normal((300, 3)), y


def test_unfamiliar_shapes_get_low_confidence(trained, scene, tmp_path):
    trained.save(tmp_path / "model")
    model, X = sc.load(tmp_path / "model"), scene[0]
    thin = np.random.default_rng(0).uniform(100, 200, (500, 3))
    beads = np.arange(500)[:, None] * [0.001, 0, 0] - 50
    points = np.r_[X, thin, beads].astype(np.float32)
    labels, confidence = model.predict_with_confidence(points)
    probabilities = model.predict_proba(points)
    np.testing.assert_array_equal(labels, probabilities.argmax(axis=1))
    assert np.mean(confidence[: len(X)] == probabilities[: len(X)].max(axis=1)) > 0.97
    assert confidence[len(X) :].max() < 0.1


def test_far_rows_get_low_confidence_and_the_same_labels(places):
    X, y = places
    model = sc.LocalStructure(structure_weight=0, coverage=0.9).fit(X, y)
    rows = np.r_[X + 0.1, 30 * X[:100]]
    labels, confidence = model.predict_with_confidence(rows)
    assert np.median(confidence[:300]) > 0.95
    assert confidence[300:].max() < 0.1
    assert np.mean(labels[300:] == y[:100]) > 0.5
    np.testing.assert_array_equal(model.predict_proba(rows).argmax(axis=1)[300:], y[:100])


def test_a_zero_row_has_no_cosine_position(places):
    model = sc.LocalStructure(structure_weight=0, metric="cosine").fit(*places)
    with pytest.raises(sc.InputError, match="zero"):
        model.predict(np.r_[places[0][:5], np.zeros((1, 3))])


def test_replacing_a_few_points_keeps_the_ids():
    X = textures(8000, seed=1)[0]
    monday = sc.LocalStructure(n_clusters=3).fit(X[:-80], ids=np.arange(len(X) - 80))
    ids = np.random.default_rng(0).permutation(np.arange(80, len(X)))
    tuesday = sc.LocalStructure(n_clusters=3).fit(X[ids], ids=ids, previous=monday)
    assert tuesday.changes_["churn"] < 0.05


def test_kept_ids_are_the_classes(places, tmp_path):
    X, ids = places[0], np.arange(300)
    monday = sc.LocalStructure(n_clusters=3).fit(X, ids=ids)
    rest = monday.labels_ != 0
    sc.LocalStructure(n_clusters=2).fit(X[rest], ids=ids[rest], previous=monday).save(
        tmp_path / "t"
    )
    model = sc.load(tmp_path / "t")
    assert sorted(model.classes_) == [1, 2]
    np.testing.assert_array_equal(model.top_classes_[:, 0], model.labels_)
    np.testing.assert_array_equal(
        model.classes_[model.predict_proba(X[rest]).argmax(1)], model.labels_
    )
    assert model.error_curve(model.labels_).error[-1] == 0


@pytest.mark.parametrize("few", [False, True], ids=["all labels", "few labels"])
@pytest.mark.parametrize(
    "values",
    [[0, 1, 2], [5, 40, 2_000_000_000], [-7, -2, 3], [-(2**40), 1, 2**40], ["b", "c", "a"]],
)
def test_classes_survive_every_way_out(places, values, few, cli, tmp_path):
    X, y = places
    truth, given = np.array(values)[y], np.array(values, object)[y]
    given[30 if few else 300 :] = -1
    first = sc.LocalStructure(structure_weight=0).fit(X, given, ids=np.arange(300))
    again = sc.LocalStructure(structure_weight=0, standardize=True)
    again.fit(X, given, ids=np.arange(300), previous=first).save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    assert (model.changes_["churn"], model.changes_["born"]) == (0, [])
    for found in (
        model.labels_,
        model.top_classes_[:, 0],
        model.predict(X),
        model.predict(X + 0.1),
    ):
        np.testing.assert_array_equal(found, truth)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], truth)
    stored = zarr.open_group(tmp_path / "model")
    np.testing.assert_array_equal(stored["top_labels"][:, 0], stored["labels"][:])
    model.save_prediction(X + 0.1, tmp_path / "new")
    for name in ("model", "new"):
        assert cli("export", tmp_path / name, tmp_path / f"{name}.parquet")[0] == 0
        np.testing.assert_array_equal(pd.read_parquet(tmp_path / f"{name}.parquet")["label"], truth)


def test_the_report_shows_convergence_and_the_error_curve(trained, tmp_path):
    residuals = trained.diagnostics_["residuals"]
    assert (len(residuals), residuals[-1]) == (trained.n_iter_, trained.residual_)
    trained.save(tmp_path / "model")
    convergence, errors = sc.load(tmp_path / "model")._pictures()
    np.testing.assert_allclose(convergence.lines[""][1], np.log10(residuals))
    np.testing.assert_allclose(errors.lines[""][1], 100 * trained.error_curve_.error)


class KilledError(Exception):
    pass


def killed(*_):
    raise KilledError


@pytest.mark.parametrize("few", [False, True], ids=["no labels", "few labels"])
def test_a_killed_job_goes_on_to_the_same_bits(cube, few, monkeypatch, tmp_path):
    X, y = cube[0], hide_labels(cube[1], 20) if few else None
    monkeypatch.setattr(labelling, "block_size", lambda *_: 600)
    monkeypatch.setattr(sweeps, "CHECKPOINT_SWEEPS", 2)
    update, updates, seen = sweeps._update, [], []

    def fit():
        model = sc.LocalStructure(n_clusters=3, structure_weight=3, max_iter=5, tol=0)
        return model.fit(X, y)

    def updated(*arguments):
        updates.append(1)
        return killed() if len(updates) == 2 * blocks + 1 else update(*arguments)

    with pytest.warns(sc.ScaleclustWarning, match="after 5 sweeps"):
        expected = fit()
    blocks = expected.diagnostics_["blocks"]
    monkeypatch.setattr(sweeps, "_update", updated)
    with sc.resources(scratch=tmp_path, checkpoint_seconds=0, threads=1):
        with pytest.raises(KilledError):
            fit()
        monkeypatch.setattr(modes, "learn_by_em", killed)
        monkeypatch.setattr(labelling, "_tables", killed)
        before = len(updates)
        with monkeypatch.context() as patch:
            patch.setattr(fitting, "stored_predictor", killed)
            with pytest.warns(sc.ScaleclustWarning), pytest.raises(KilledError):
                fit()
        with events.listening(seen.append), pytest.warns(sc.ScaleclustWarning, match="after 5"):
            found = fit()
    assert len(updates) - before == 3 * blocks
    assert "resumed from the posterior checkpoint" in [event.note for event in seen]
    for name in ("labels_", "confidence_", "top_probabilities_"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert found.diagnostics_ == expected.diagnostics_
    for name, values in expected._clustering.arrays.items():
        np.testing.assert_array_equal(found._clustering.arrays[name], values)


@pytest.mark.parametrize(
    "values", [["a", "b", "c"], [-(2**40), 1, 5]], ids=["text", "beyond int32"]
)
def test_a_class_that_comes_or_goes_is_no_churn(places, values, cli, tmp_path):
    X, truth, ids = places[0], np.array(values)[places[1]], np.arange(300)
    old = places[1] > 0
    fewer = sc.LocalStructure(structure_weight=0).fit(X[old], truth[old], ids=ids[old])
    fewer.save(tmp_path / "fewer")
    more = sc.LocalStructure(structure_weight=0).fit(X, truth, ids=ids, previous=tmp_path / "fewer")
    assert (more.changes_["churn"], more.changes_["born"]) == (0, values[:1])
    assert more.judge(max_churn=0) == []
    more.save_prediction(X + 0.1, tmp_path / "predicted", ids=ids)
    found = sc.compare(tmp_path / "predicted", tmp_path / "fewer")
    assert (found["churn"], found["gone"], found["born"]) == (0, values[:1], [])
    assert cli("compare", tmp_path / "fewer", tmp_path / "predicted")[0] == 0


def test_classes_are_the_same_only_if_their_values_are(places):
    X, y = places

    def fit(values):
        return sc.LocalStructure(structure_weight=0).fit(X, np.array(values)[y])

    assert sc.compare(fit(["a", "b", "c"]), fit(["a", "b", "d"]))["churn"] == pytest.approx(1 / 3)
    assert sc.compare(fit([2, 10, 7]), fit(["2", "10", "7"]))["churn"] == 0


@pytest.mark.parametrize(("step", "unit", "side"), [(10, 1, "wider"), (1, 0.1, "narrower")])
def test_points_of_another_spacing_get_a_warning(trained, scene, step, unit, side):
    with pytest.warns(sc.ScaleclustWarning, match=f"are {side} than"):
        trained.predict(scene[0][::step] * unit)
