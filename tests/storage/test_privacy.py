"""An output is no more readable than what it was made from, and need hold no input row."""

import os
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

import scaleclust as sc
from scaleclust.engines import ENGINES
from scaleclust.runtime import Runtime, load_rows
from scaleclust.storage.location import Location


@pytest.fixture
def rows(blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    Path("in").mkdir()
    np.save("in/x.npy", blobs[0][:300])
    yield blobs[0][:300]
    os.umask(umask)


def widest_mode(path):
    modes = [each.stat().st_mode for each in (Path(path), *Path(path).rglob("*"))]
    return int(np.bitwise_or.reduce(modes)) & 0o044


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize(
    ("private", "mode", "expected"),
    [
        ("in/x.npy", 0o644, 0o044),
        ("in/x.npy", 0o640, 0o040),
        ("in/x.npy", 0o600, 0),
        ("in", 0o700, 0),
    ],
)
def test_every_output_follows_its_input(cli, private, mode, expected):
    Path(private).chmod(mode)
    for *command, output in [
        ("fit", "forest", "in/x.npy", "fit"),
        ("graph", "in/x.npy", "graph"),
        ("import", "in/x.npy", "rows"),
        ("cut", "--n-clusters", 2, "fit", "cut"),
        ("predict", "fit", "in/x.npy", "new"),
        ("predict", "fit", "in/x.npy", "new.csv"),
        ("export", "fit", "fit.parquet"),
        ("report", "new", "new.html"),
    ]:
        assert cli(*command, output)[0] == 0
        assert widest_mode(output) == expected, command


def test_inputs_beside_the_rows_count(rows, bucket):
    zarr.create_array("weights", data=np.ones(300))
    Path("weights/c/0").chmod(0o600)
    Location.parse(f"{bucket}/x.npy").write(Path("in/x.npy").read_bytes())
    Path("in/x.npy").chmod(0o600)
    for name, (X, weights) in {
        "path": (rows, "weights"),
        "node": (rows, zarr.open_array("weights")),
        "mapped": (np.load("in/x.npy", "r"), None),
        "remote": (f"{bucket}/x.npy", None),
    }.items():
        sc.GaussianMixture(n_clusters=3).fit(X, sample_weight=weights).save(name)
        assert widest_mode(name) == 0, name


@pytest.mark.parametrize(("mode", "expected"), [(0o700, 0), (0o755, 0o044)])
def test_views_and_lazy_arrays_follow_their_files(rows, mode, expected):
    zarr.create_array("in/z", data=rows, chunks=(100, 6))
    Path("in").chmod(mode)
    mapped = np.load("in/x.npy", "r")
    for name, X in {
        "view": np.asarray(mapped)[::2, :3],
        "frame": pd.DataFrame(mapped),
        "dask": dask.array.from_zarr("in/z"),
        "derived": dask.array.from_zarr("in/z", inline_array=True).map_blocks(lambda x: 2 * x),
        "xarray": xarray.DataArray(dask.array.from_zarr("in/z")),
    }.items():
        sc.GaussianMixture(n_clusters=3).fit(X).save(name)
        assert widest_mode(name) == expected, name


@pytest.mark.usefixtures("rows")
def test_a_view_of_a_rewritten_file_is_noticed():
    mapped = np.load("in/x.npy", "r+")
    with Runtime.start("test") as runtime:
        loaded = load_rows(runtime, np.asarray(mapped)[1:])
        mapped[5] += 1
        with pytest.raises(sc.InputError, match="changed while"):
            loaded.take(runtime, np.arange(9))


def test_a_result_is_not_named_like_a_file(rows):
    model = sc.GaussianMixture(n_clusters=3).fit(rows)
    for name in ("o.orc", "o.pkl", "o.csv.zst", "o.PNG", "o.tar", "o.html", "o.zip"):
        with pytest.raises(sc.OutputError, match="named like"):
            model.save(name)
        with pytest.raises(sc.OutputError, match="named like"):
            model.save_prediction(rows, name)
    for name in ("o.csv.zarr", "o.v2", "o.a", "o.2024.01"):
        model.save(name)


def test_a_replacement_is_no_wider(rows):
    model = sc.BayesianSpanningForest().fit(rows)
    model.save("result")
    assert widest_mode("result") == 0o044
    Path("result").chmod(0o700)
    model.save("result", overwrite=True)
    assert widest_mode("result") == 0


@pytest.mark.skipif(os.getuid() != 0, reason="Only root may give a file any group.")
@pytest.mark.usefixtures("rows")
def test_a_result_passes_to_the_inputs_group():
    os.chown("in/x.npy", -1, 4242)
    Path("in/x.npy").chmod(0o640)
    sc.BayesianSpanningForest().fit("in/x.npy").save("result")
    assert (Path("result").stat().st_gid, widest_mode("result")) == (4242, 0o040)


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize("engine", ENGINES)
def test_a_result_with_no_rows(cli, engine):
    fit = ("fit", engine, "in/x.npy")
    assert cli(*fit, "bare", "--n-clusters", 3, "--no-store-rows")[0] == 0
    assert all(
        array.shape[0] < 10
        for _, array in zarr.open_group("bare").arrays()
        if array.shape[1:] == (6,)
    )
    assert sc.load("bare").quality_["silhouette"] > 0
    assert cli("report", "bare", "bare.html")[0] == 0
    assert cli(*fit, "next", "--n-clusters", 3, "--previous", "bare", "--max-churn", 0)[0] == 0
    status, _, errors = cli("predict", "bare", "in/x.npy", "new")
    assert status == 0 if engine == "mixture" else "without input rows" in errors


@pytest.mark.parametrize("is_stored", [False, True])
def test_edited_labels_are_not_saved_as_the_old_ones(rows, to_zarr, is_stored):
    model = sc.BayesianSpanningForest().fit(to_zarr(rows) if is_stored else rows)
    fitted = np.array(model.labels_)
    model.labels_[model.labels_ == 1] = 0
    np.testing.assert_array_equal(model.predict(rows), fitted)
    with pytest.raises(sc.InputError, match="labels_ was edited"):
        model.save("result")
    with pytest.raises(sc.InputError, match="labels_ was edited"):
        sc.BayesianSpanningForest().fit(rows, previous=model)
    with pytest.raises(sc.InputError, match="labels_ was edited"):
        model.judge(fitted)
    with pytest.raises(sc.InputError, match="labels_ was edited"):
        sc.compare(model, model)
    model.labels_ = fitted
    model.save("result")
