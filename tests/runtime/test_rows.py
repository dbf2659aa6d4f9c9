"""Every way of storing the same rows must give the same blocks, and bad input a clear error."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import scaleclust as sc
from scaleclust.core.arrays import stack
from scaleclust.runtime import Runtime, load_rows
from scaleclust.storage.location import Location

X = np.random.default_rng(0).integers(1, 100, (20_001, 6)).astype(np.float32)


def read(source):
    with Runtime.start("test") as runtime:
        rows = load_rows(runtime, source)
        return stack(runtime.map(stack, rows.blocks.apply(_alone))), rows.fingerprint


def _alone(block):
    return [block]


def assert_reads_as_x(source):
    values, fingerprint = read(source)
    np.testing.assert_array_equal(values, X)
    assert fingerprint == read(X)[1]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"chunks": (20_001, 1)},
        {"chunks": (5000, 4)},
        {"chunks": (8192, 6)},
        {"chunks": (97, 6)},
        {"chunks": (500, 3), "shards": (3000, 6)},
        {"chunks": (3000, 2), "zarr_format": 2},
        {"chunks": (3000, 2), "zarr_format": 2, "order": "F"},
    ],
    ids=str,
)
@pytest.mark.parametrize("budget", [0, 1e9])
def test_any_zarr_layout(to_zarr, layout, budget, monkeypatch):
    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: budget)
    assert_reads_as_x(to_zarr(X, **layout))


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", ">i2", ">f4"])
def test_narrow_types(to_zarr, dtype):
    assert_reads_as_x(to_zarr(X.astype(dtype), zarr_format=2))


def test_other_containers(to_zarr):
    assert_reads_as_x(zarr.open_array(to_zarr(X)))
    assert_reads_as_x(Path(to_zarr(X)))
    assert_reads_as_x(np.asfortranarray(X))
    assert_reads_as_x(pd.DataFrame(X))
    assert_reads_as_x(da.from_array(X, chunks=(777, 2)))


def test_on_workers(client, bucket):
    zarr.create_array(Location.parse(f"{bucket}/x.zarr").zarr_store(read_only=False), data=X)
    with Runtime.start("test") as runtime:
        expected = load_rows(runtime, X).fingerprint
        for source in (f"{bucket}/x.zarr", da.from_array(X, chunks=(777, 2)).persist()):
            rows = load_rows(runtime, source)
            assert rows.fingerprint == expected
            np.testing.assert_array_equal(rows.take(runtime, np.array([3, 9000])), X[[3, 9000]])


def test_sparse_rows_stay_sparse(tmp_path):
    matrix = sparse.csr_array(X * (X > 80))
    group = zarr.open_group(tmp_path / "cells.zarr").create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
    for part in ("data", "indices", "indptr"):
        group.create_array(part, data=getattr(matrix, part))
    lazy = da.from_array(sparse.csr_matrix(matrix), chunks=(3000, 6), asarray=False)
    for source in (matrix.tocoo(), sc.open_rows(tmp_path / "cells.zarr", "X"), lazy):
        values, fingerprint = read(source)
        assert (values != matrix).nnz == 0
        assert fingerprint == read(matrix)[1]


def test_rows_are_taken_in_the_order_asked():
    numbers = np.array([20_000, 3, 9000, 3])
    with Runtime.start("test") as runtime:
        np.testing.assert_array_equal(load_rows(runtime, X).take(runtime, numbers), X[numbers])


def test_the_fingerprint_covers_every_value():
    changed = X.copy()
    changed[12_345, 4] += 1
    assert read(changed)[1] != read(X)[1]


@pytest.mark.parametrize(
    ("layout", "chunk"),
    [({"zarr_format": 2}, "2.0"), ({}, "c/2/0"), ({"shards": (3000, 6)}, "c/2/0")],
)
def test_a_missing_chunk(to_zarr, layout, chunk):
    path = to_zarr(X, chunks=(3000, 6), **layout)
    Path(path, chunk).unlink()
    with pytest.raises(sc.InputError, match=r"1 chunk.*rows 6000 to 8999.*only the fill value"):
        read(path)
    values, _ = read(sc.open_rows(path, missing_as_fill=True))
    assert not values[6000:9000].any()
    assert values[9000:].all()


def test_an_empty_shard(to_zarr):
    path = to_zarr(X, chunks=(500, 6), shards=(3000, 6))
    Path(path, "c/2/0").write_bytes(b"")
    with pytest.raises(sc.InputError, match="rows 6000 to 8999"):
        read(path)


def test_a_truncated_chunk(to_zarr):
    chunk = Path(to_zarr(X, "x.zarr", chunks=(4096, 6)), "c/1/0")
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(sc.CorruptDataError, match="rows 4096 to 8191"):
        read(chunk.parents[2])


def test_an_input_that_a_worker_cannot_see_is_not_read_as_zeros(to_zarr):
    source = sc.open_rows(path := to_zarr(X))
    shutil.rmtree(path)
    with pytest.raises(sc.InputError, match="not visible to every worker"):
        read(source)


def test_a_wrong_path_creates_nothing(tmp_path):
    with pytest.raises(sc.InputError, match="no Zarr array or group"):
        read(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


def test_a_group_lists_its_arrays(tmp_path):
    zarr.open_group(tmp_path).create_array("obsm/X_pca", data=X)
    for key in (None, "obsm/X_umap"):
        with pytest.raises(sc.InputError, match=r"obsm/X_pca \(20001, 6\)"):
            sc.open_rows(tmp_path, key)
    assert_reads_as_x(sc.open_rows(tmp_path, "obsm/X_pca"))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.zeros(5), "Reshape"),
        (np.zeros((0, 3)), "empty"),
        (np.array([["a", "b"]]), "not real numbers"),
        (pd.DataFrame({"x": [1.0], "name": ["a"]}), "text columns"),
        (pd.DataFrame({"x": [1.0, None]}), r"row 1, column 0 \('x'\)"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "row 1, column 0"),
        (sparse.csr_array([[0, 1], [0, 0], [np.inf, 0]]), "row 2, column 0"),
        ([[1, 2], [3]], "not a matrix of numbers"),
        ("gs://bucket/x", "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(bad, message):
    with pytest.raises(sc.InputError, match=message):
        read(bad)
