"""The values read from Zarr are those that were written, all of them, and stay so."""

from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from zarr.codecs import ShardingCodec

import scaleclust as sc
from scaleclust.core.arrays import stack
from scaleclust.runtime import Runtime, load_rows
from scaleclust.storage.columns import read_column

X = 50 + np.random.default_rng(0).normal(size=(600, 4))
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated", "ignore:saving variable")


def read(source):
    with Runtime.start("test") as runtime:
        return stack(load_rows(runtime, source).blocks)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 50.0, "_FillValue": -9999},
        {"dtype": "uint8", "scale_factor": 0.5, "missing_value": 255},
        {"dtype": "int8", "scale_factor": 0.3, "_Unsigned": "true", "_FillValue": -1},
        {"dtype": "int32", "_FillValue": -9999},
        {"dtype": "float32", "_FillValue": -9999.9},
    ],
    ids=lambda encoding: encoding["dtype"],
)
def test_values_are_those_that_xarray_reads(tmp_path, encoding, zarr_format):
    def written(values, name):
        rows = xarray.Dataset({"v": (("row", "column"), values)})
        rows.to_zarr(tmp_path / name, encoding={"v": encoding}, zarr_format=zarr_format)
        return tmp_path / name

    path = written(X, "whole")
    np.testing.assert_allclose(read(path / "v"), xarray.open_zarr(path)["v"], rtol=1e-7)
    gap = written(np.where(X[5, 1] == X, np.nan, X), "gap")
    with pytest.raises(sc.InputError, match=r"1 NaN.*row 5, column 1"):
        read(sc.open_rows(gap, "v"))


@pytest.mark.parametrize("index_location", ["start", "end"])
def test_a_half_written_shard(tmp_path, index_location):
    codec = ShardingCodec(chunk_shape=(50, 2), index_location=index_location)
    layout = {"chunks": (250, 4), "serializer": codec, "compressors": None}
    array = zarr.create_array(tmp_path / "x", shape=X.shape, dtype=X.dtype, **layout)
    array[:350], array[450:] = X[:350], X[450:]
    with pytest.raises(sc.InputError, match=r"4 chunk.*rows 350 to 449"):
        read(tmp_path / "x")
    assert not read(sc.open_rows(tmp_path / "x", missing_as_fill=True))[350:450].any()
    array[:] = X
    np.testing.assert_array_equal(read(tmp_path / "x"), X)


@pytest.mark.parametrize("flag", ["--sample-weight", "--init-labels", "--truth", "--ids"])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_lost_chunk_beside_the_rows(cli, tmp_path, monkeypatch, flag, is_inside):
    monkeypatch.chdir(tmp_path)
    root = zarr.create_group("in.zarr")
    root.create_array("X", data=X)
    path = "in.zarr/column" if is_inside else "column.zarr"
    zarr.create_array(path, data=np.arange(600) // 200, chunks=(200,))
    command = ["fit", "mixture", "in.zarr", "out", "--key", "X", "--n-clusters", 3]
    command += [flag, "column" if is_inside else path]
    assert "missing 1 chunk" in cli(*command)[2]
    status, _, errors = cli(*command, "--missing-as-fill")
    assert "same id" in errors if flag == "--ids" else status == 0


def test_a_fill_value_that_means_no_label_needs_no_option(to_zarr):
    labels = np.where(np.arange(600) < 9, 3, -1)
    path = to_zarr(labels, chunks=(200,), fill_value=-1)
    np.testing.assert_array_equal(read_column(path, "labels"), labels)


@pytest.mark.parametrize("kind", ["zarr", "dask", "mapped"])
def test_a_later_read_must_agree_with_the_first(kind, to_zarr, tmp_path, monkeypatch):
    import dask.array

    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    stored = source = zarr.open_array(to_zarr(X))
    if kind == "dask":
        source = dask.array.from_zarr(stored)
    if kind == "mapped":
        np.save(tmp_path / "x.npy", X)
        stored = source = np.load(tmp_path / "x.npy", "r+")
    with Runtime.start("test") as runtime:
        rows = load_rows(runtime, source)
        stored[7, 0] = 0
        with pytest.raises(sc.InputError, match="changed while"):
            rows.take(runtime, np.arange(3))


def test_workers_notice_a_rewritten_input(client, to_zarr, monkeypatch):
    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    path = to_zarr(X)
    with Runtime.start("test") as runtime:
        rows = load_rows(runtime, path)
        zarr.open_array(path)[:] = X[::-1]
        with pytest.raises(sc.InputError, match="changed while"):
            rows.take(runtime, np.arange(3))


def test_a_chunk_that_goes_before_the_first_read_is_not_read_as_zeros(to_zarr):
    source = sc.open_rows(path := to_zarr(X, chunks=(200, 4)))
    Path(path, "c/1/0").unlink()
    with pytest.raises(sc.InputError, match="changed while"):
        read(source)
