"""What every engine promises from one night to the next."""

import json

import numpy as np
import pytest
import zarr
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.engines import ENGINES

pytestmark = pytest.mark.filterwarnings("ignore::scaleclust.ScaleclustWarning")

CENTRES = 14.0 * np.eye(6)


def night(clusters, first_id=0, size=500, seed=0):
    """Return rows, their true clusters and their ids."""
    truth = np.repeat(clusters, size)
    X = CENTRES[truth] + np.random.default_rng(seed).standard_normal((len(truth), 6))
    return X, truth, first_id + np.arange(len(truth))


@pytest.fixture(scope="module")
def pointwise(engine):
    if engine == "local-structure":
        pytest.skip("Its clusters are shapes, not places.")
    return ENGINES[engine].estimator()


def ids_by_truth(model, truth):
    labels = np.asarray(model.labels_)
    return {int(t): int(np.median(labels[truth == t])) for t in np.unique(truth)}


@pytest.mark.parametrize("with_ids", [True, False])
def test_shuffled_rows_keep_their_cluster_ids(make, blobs, with_ids):
    X, ids = blobs[0][:3000], np.array([f"cell-{row}" for row in range(3000)])
    monday = make().fit(X, ids=ids if with_ids else None)
    order = np.random.default_rng(0).permutation(3000)[:2970]
    rows = np.concatenate([X[order], blobs[0][3000:3030]])
    names = np.append(ids[order], [f"new-{row}" for row in range(30)])
    tuesday = make(random_state=1).fit(rows, ids=names, previous=monday)
    kept = np.mean(tuesday.labels_[:2970] == monday.labels_[order])
    assert kept >= 0.97
    assert tuesday.changes_["churn"] == pytest.approx(1 - kept)
    assert (tuesday.changes_["added_rows"], tuesday.changes_["removed_rows"]) == (30, 30)
    np.testing.assert_array_equal(tuesday.ids_, names)


@pytest.mark.parametrize("n_clusters", [None, 4])
@pytest.mark.parametrize("with_ids", [True, False])
def test_one_is_born_and_one_is_gone(pointwise, n_clusters, with_ids, tmp_path):
    def fit(X, ids, previous=None):
        return pointwise(n_clusters=n_clusters).fit(
            X, ids=ids if with_ids else None, previous=previous
        )

    X, truth, ids = night([0, 1, 2, 3])
    fit(X, ids).save(tmp_path / "monday")
    before = ids_by_truth(sc.load(tmp_path / "monday"), truth)
    stays = truth != 1
    X, truth, ids = map(
        np.concatenate,
        zip((X[stays], truth[stays], ids[stays]), night([4], 9000, seed=1), strict=True),
    )
    tuesday = fit(X, ids, tmp_path / "monday")
    assert ids_by_truth(tuesday, truth) == {0: before[0], 2: before[2], 3: before[3], 4: 4}
    assert (tuesday.changes_["born"], tuesday.changes_["gone"]) == ([4], [before[1]])
    assert sorted(tuesday.cluster_ids_) == sorted({0, 1, 2, 3, 4} - {before[1]})

    tuesday.save(tmp_path / "tuesday")
    loaded = sc.load(tmp_path / "tuesday")
    np.testing.assert_array_equal(
        zarr.open_group(tmp_path / "tuesday")["labels"][:], tuesday.labels_
    )
    assert np.mean(loaded.predict(X) == tuesday.labels_) >= 0.99
    assert sc.compare(tmp_path / "monday", loaded)["born"] == [4]

    # The newest cluster goes and another comes. Neither old id may return.
    stays = truth != 4
    X, truth, ids = map(
        np.concatenate,
        zip((X[stays], truth[stays], ids[stays]), night([5], 19000, seed=2), strict=True),
    )
    assert ids_by_truth(fit(X, ids, loaded), truth)[5] == 5


def test_a_cluster_splits_and_merges_again(pointwise):
    X, truth, ids = night([0, 1, 2], size=900)
    monday = pointwise().fit(X, ids=ids)
    before, moved = ids_by_truth(monday, truth), X.copy()
    moved[:350] += CENTRES[4] - CENTRES[0]
    tuesday = pointwise().fit(moved, ids=ids, previous=monday)
    assert tuesday.changes_["split"] == [{"from": before[0], "into": [before[0], 3]}]
    assert np.median(tuesday.labels_[:350]) == 3
    wednesday = pointwise().fit(X, ids=ids, previous=tuesday)
    assert wednesday.changes_["merged"] == [{"from": [before[0], 3], "into": before[0]}]
    assert wednesday.changes_["born"] == wednesday.changes_["gone"] == []


def test_a_batch_of_all_new_rows_keeps_the_ids(pointwise):
    X, truth, ids = night([0, 1, 2])
    monday = pointwise().fit(X, ids=ids)
    X, later, ids = night([2, 0, 1], 5000, seed=1)
    tuesday = pointwise().fit(X, ids=ids, previous=monday)
    assert ids_by_truth(tuesday, later) == ids_by_truth(monday, truth)
    assert tuesday.changes_["churn"] is None


@pytest.mark.parametrize("settings", [{}, {"n_clusters": 3, "pca": 6}])
def test_new_features_and_settings_keep_the_ids(pointwise, settings):
    X, truth, ids = night([0, 1, 2])
    monday = pointwise().fit(X, ids=ids)
    wider = (X @ np.linalg.qr(np.random.default_rng(0).standard_normal((7, 6)))[0].T)[::-1]
    tuesday = pointwise(**settings).fit(wider, ids=ids[::-1].astype(str), previous=monday)
    assert ids_by_truth(tuesday, truth[::-1]) == ids_by_truth(monday, truth)


def test_workers_go_on_as_threads_do(make, fitted, blobs, to_zarr, on_workers):
    X = np.concatenate([blobs[0][90:], blobs[0][:90] + np.float32(0.01)])
    expected = make().fit(X, previous=fitted)
    with on_workers():
        model = make().fit(to_zarr(X), previous=fitted)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.changes_ == expected.changes_


def test_unfamiliar_rows_get_low_confidence(engine, pointwise):
    model = pointwise(n_clusters=3).fit(night([0, 1, 2])[0])
    familiar = model.predict_with_confidence(night([0, 1, 2], seed=1)[0])[1]
    strange = model.predict_with_confidence(night([4], seed=1)[0])[1]
    assert np.median(familiar) > 0.7
    assert strange.max() < 0.1


def test_preprocessing_is_stored_and_applied_again(make, blobs, tmp_path):
    X = blobs[0][:2000] * np.float32([1, 1e4, 1, 1e-3, 1, 1])
    make(standardize=True, pca=3).fit(X).save(tmp_path / "result")
    loaded = sc.load(tmp_path / "result")
    steps = zarr.open_group(tmp_path / "result").attrs["preprocessing"]
    assert [step["step"] for step in steps] == ["standardize", "pca"]
    assert np.mean(loaded.predict(X) == loaded.labels_) >= 0.99
    assert loaded.n_features_in_ == 6


def test_quality_exemplars_and_report(fitted, blobs, cli, tmp_path):
    model = sc.load(fitted.save(tmp_path / "plain") or tmp_path / "plain")
    assert model.judge(blobs[1], max_noise_share=0.5) == []
    model.save(tmp_path / "result")
    shown = json.loads(cli("show", tmp_path / "result", "--json")[1])
    assert shown["quality"]["ari"] == pytest.approx(adjusted_rand_score(blobs[1], fitted.labels_))
    assert shown["quality"]["largest_share"] == fitted.cluster_sizes_.max() / 9000
    for cluster, rows in zip(shown["cluster_ids"], shown["exemplar_rows"], strict=True):
        assert set(fitted.labels_[rows]) == {cluster}
    assert cli("report", tmp_path / "result", tmp_path / "report.html")[0] == 0
    assert (tmp_path / "report.html").read_text().count("<svg") >= 2
    assert "3 clusters in 9,000 rows" in fitted._repr_mimebundle_()["text/html"]
