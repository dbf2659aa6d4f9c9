"""What every engine promises from Python."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import scaleclust as sc
from scaleclust.core import events
from scaleclust.engines import ENGINES


@pytest.mark.filterwarnings("ignore::scaleclust.ScaleclustWarning")
def test_passes_scikit_learns_checks(engine):
    estimator = ENGINES[engine].estimator()
    assert getattr(sc, estimator.__name__) is estimator
    assert estimator.engine_name == engine
    report = check_estimator(
        estimator(), expected_failed_checks=estimator.ruled_out_checks, on_skip=None
    )
    assert sum(check["status"] == "passed" for check in report) > 30


def test_outputs(fitted, blobs):
    assert fitted.labels_.dtype == np.int32
    assert fitted.confidence_.dtype == np.float32
    assert fitted.labels_.shape == fitted.confidence_.shape == (len(blobs[0]),)
    assert set(fitted.labels_) - {-1} == {0, 1, 2}
    assert fitted.n_clusters_ == 3
    assert 0 <= fitted.confidence_.min() <= fitted.confidence_.max() <= 1


def test_workers_give_the_labels_of_threads(make, fitted, blobs, to_zarr, on_workers, tmp_path):
    with on_workers():
        model = make().fit(to_zarr(blobs[0]))
        predicted = model.predict(to_zarr(blobs[0]))
    # The client is closed, and the outputs must still be there.
    assert isinstance(model.labels_, da.Array)
    np.testing.assert_array_equal(model.labels_, fitted.labels_)
    np.testing.assert_array_equal(model.confidence_, fitted.confidence_)
    np.testing.assert_array_equal(predicted, fitted.predict(blobs[0]))
    model.save(tmp_path / "result")
    np.testing.assert_array_equal(sc.load(tmp_path / "result").labels_, fitted.labels_)


def test_streaming_gives_the_labels_of_memory(make, fitted, blobs, to_zarr, tmp_path, monkeypatch):
    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    with sc.resources(scratch=tmp_path / "scratch", threads=1):
        model = make().fit(to_zarr(blobs[0], chunks=(700, 4)))
    np.testing.assert_array_equal(model.labels_, fitted.labels_)
    np.testing.assert_array_equal(model.confidence_, fitted.confidence_)
    del model
    assert not list(tmp_path.glob("scratch/*"))


def test_any_container_gives_the_same_labels(make, fitted, blobs):
    for X in (pd.DataFrame(blobs[0]), da.from_array(blobs[0], chunks=(1234, 4))):
        np.testing.assert_array_equal(make().fit(X).labels_, fitted.labels_)


@pytest.mark.parametrize("factor", [1e-5, 1e5])
def test_scale_changes_nothing(make, fitted, blobs, factor):
    labels = make().fit(blobs[0] * np.float32(factor)).labels_
    assert adjusted_rand_score(labels, fitted.labels_) > 0.999


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.float16),
        lambda X: (X * 8).astype(np.int8),
        lambda X: (X * 8 + 128).astype(np.uint8),
        sparse.csr_matrix,
        lambda X: np.c_[X, np.ones(len(X))],
    ],
    ids=["float16", "int8", "uint8", "sparse", "constant column"],
)
def test_other_kinds_of_rows(make, blobs, convert):
    model = make().fit(convert(blobs[0][:600]))
    assert model.n_clusters_ == 3
    assert np.isfinite(model.confidence_).all()


@pytest.mark.filterwarnings("ignore::scaleclust.ScaleclustWarning")
@pytest.mark.parametrize("n_clusters", [None, 1, 3])
@pytest.mark.parametrize("n_rows", [0, 1, 2, 5, 4097])
def test_few_rows_give_labels_or_a_message(make, blobs, n_rows, n_clusters):
    try:
        model = make(n_clusters=n_clusters).fit(blobs[0][:n_rows])
    except sc.ScaleclustError:
        assert n_rows < 6 or n_clusters is None
    else:
        assert len(model.labels_) == n_rows
        assert np.isfinite(model.confidence_).all()
        assert n_clusters in (None, model.n_clusters_)


def test_identical_rows_share_a_label(make, blobs):
    X = np.concatenate([blobs[0][:900], np.repeat(blobs[0][:1], 750, axis=0)])
    model = make().fit(X)
    assert set(model.labels_[900:]) == {model.labels_[0]}
    assert np.isfinite(model.confidence_).all()


@pytest.mark.filterwarnings("ignore::scaleclust.ScaleclustWarning")
def test_one_row_repeated(make):
    assert set(make(n_clusters=1).fit(np.ones((600, 4))).labels_) == {0}
    with pytest.raises(sc.ScaleclustError):
        make(n_clusters=3).fit(np.ones((600, 4)))


@pytest.mark.filterwarnings("ignore::scaleclust.ScaleclustWarning")
@pytest.mark.parametrize("n_clusters", [3, 12, 20])
def test_far_islands_give_exactly_k(make, n_clusters):
    X, _ = make_blobs(1800, 3, centers=12, center_box=(-1000, 1000), random_state=0)
    model = make(n_clusters=n_clusters).fit(X)
    assert set(model.labels_) - {-1} == set(range(n_clusters))


def test_a_nan_is_located(make, blobs):
    X = blobs[0].copy()
    X[5000, 2], X[8000, 1] = np.nan, np.inf
    with pytest.raises(sc.InputError, match=r"2 NaN or infinite .* row 5000, column 2"):
        make().fit(X)


def test_a_bad_parameter_is_named(make, blobs):
    with pytest.raises(sc.ParameterError, match="n_clusters is 0"):
        make(n_clusters=0).fit(blobs[0])


def test_a_result_stands_alone(fitted, blobs, tmp_path):
    fitted.save(tmp_path / "result")
    loaded = sc.load(tmp_path / "result")
    assert type(loaded) is type(fitted)
    assert loaded.get_params() == fitted.get_params()
    np.testing.assert_array_equal(loaded.labels_, fitted.labels_)
    np.testing.assert_array_equal(loaded.confidence_, fitted.confidence_)
    np.testing.assert_array_equal(loaded.predict(blobs[0]), fitted.predict(blobs[0]))
    assert np.mean(loaded.predict(blobs[0]) == fitted.labels_) >= 0.99

    group = zarr.open_group(tmp_path / "result", mode="r")
    np.testing.assert_array_equal(group["labels"][:], fitted.labels_)
    wanted = {"format_version", "parameters", "seed", "fingerprint", "versions", "diagnostics"}
    assert wanted | {"timings", "highest_cluster_id"} <= set(group.attrs)
    dataset = xarray.open_zarr(tmp_path / "result", consolidated=False)
    np.testing.assert_array_equal(dataset["confidence"], fitted.confidence_)


def test_a_result_is_never_saved_into_its_input(make, blobs, to_zarr):
    source = to_zarr(blobs[0][:600])
    with pytest.raises(sc.OutputError, match="overlaps the input"):
        make().fit(source).save(f"{source}/result")


def test_stages_report_their_work(make, engine, blobs):
    seen = []
    with events.listening(seen.append):
        model = make().fit(blobs[0])
    assert {event.engine for event in seen} == {engine}
    assert {event.stage for event in seen if event.finished} == set(model.timings_)
    assert sum(event.rows for event in seen if event.stage != "read") >= len(blobs[0])
