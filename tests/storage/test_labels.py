"""The names of rows and columns, in every kind of input that has them."""

import anndata
import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
import zarr
from pyarrow import parquet
from scipy import sparse

import scaleclust as sc

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2|Consolidated|The data type")

N = 300
RNG = np.random.default_rng(0)
X = np.array([[0, 0, 0], [15, 0, 3], [0, 15, 30]])[np.arange(N) % 3] + RNG.normal(size=(N, 3))
TABLE = pd.DataFrame(X, columns=list("abc"))
CUSTOMERS = TABLE.set_axis(pd.RangeIndex(1000, 1000 + N, name="customer"))
ORDER = [2, 0, 1]


def fit(rows, **inputs):
    return sc.GaussianMixture(n_clusters=3, covariance_type="EII").fit(rows, **inputs)


def as_anndata(frame, path, convert=np.asarray):
    genes = pd.DataFrame(index=frame.columns.astype(str))
    cells = pd.DataFrame(index=[f"cell{row}" for row in range(N)])
    values = convert(frame.to_numpy())
    anndata.AnnData(values, cells, genes, obsm={"pca": X}, layers={"raw": values}).write_zarr(path)
    return path


def as_xarray(frame, _=None):
    return xarray.DataArray(frame.to_numpy(), {"band": frame.columns.tolist()}, ("row", "band"))


def as_xarray_store(frame, path):
    as_xarray(frame).to_dataset(name="v").to_zarr(path)
    return path


FORMS = {
    "frame": lambda frame, _: frame,
    "opened frame": lambda frame, _: sc.open_rows(frame),
    "sparse frame": lambda frame, _: frame.astype(pd.SparseDtype(float, 0)),
    "AnnData's X": lambda *given: as_anndata(*given) / "X",
    "AnnData's layer": lambda *given: as_anndata(*given, sparse.csr_matrix) / "layers/raw",
    "AnnData's node": lambda *given: zarr.open_group(as_anndata(*given), mode="r")["X"],
    "xarray": as_xarray,
    "xarray's key": lambda *given: sc.open_rows(as_xarray_store(*given), "v"),
    "xarray's path": lambda *given: as_xarray_store(*given) / "v",
}


@pytest.mark.parametrize("names", [list("abc"), [101, 205, 307], [0.5, 1.0, 1.5], [0, 1, 2]])
@pytest.mark.parametrize("form", FORMS)
def test_reordered_columns_are_matched_or_refused(form, names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    first = FORMS[form](frame, tmp_path / "a")
    second = FORMS[form](frame.iloc[:, ORDER], tmp_path / "b")
    for fitted, new in ((first, second), (second, first)):
        model = fit(fitted)
        np.testing.assert_array_equal(model.predict(new), model.labels_)
        if "AnnData" in form:
            assert fit(new, previous=model).changes_["churn"] == 0
        else:
            with pytest.raises(sc.InputError, match="columns in another order"):
                fit(new, previous=model)


def test_mere_numbers_go_by_position_against_names():
    for fitted, new in ((TABLE, pd.DataFrame(X)), (pd.DataFrame(X), TABLE)):
        model = fit(fitted)
        np.testing.assert_array_equal(model.predict(new), model.labels_)
    assert not hasattr(model, "feature_names_in_")


def test_other_columns_and_no_ids_lose_the_cluster_ids_aloud():
    with pytest.warns(sc.ScaleclustWarning, match="no row was recognised"):
        fit(TABLE[["a", "b"]], previous=fit(TABLE))


@pytest.mark.parametrize("member", ["X", "obsm/pca"])
def test_a_path_into_anndata_keeps_the_row_names(member, tmp_path):
    assert fit(as_anndata(TABLE, tmp_path / "a") / member).ids_[1] == "cell1"


def test_a_saved_range_names_only_the_rows_that_it_was_saved_with(tmp_path):
    table = pa.Table.from_pandas(CUSTOMERS)
    assert sc.open_rows(table).beside["ids"].tolist() == CUSTOMERS.index.tolist()
    parquet.write_table(table.slice(100), tmp_path / "sliced.parquet")
    CUSTOMERS.assign(g=np.arange(N) % 2).to_parquet(tmp_path / "parts", partition_cols=["g"])
    changed = (table.filter(X[:, 0] > 5), pa.concat_tables([table, table]))
    for stale in (*changed, tmp_path / "sliced.parquet", tmp_path / "parts"):
        assert sc.open_rows(stale).beside == {}
        with pytest.raises(sc.InputError, match="reset_index"):
            sc.open_rows(stale, ids="customer")


def test_dasks_row_numbers_are_no_ids(tmp_path):
    dask.dataframe.from_pandas(TABLE, 3).to_parquet(tmp_path / "parts")
    for table in (tmp_path / "parts", pd.read_parquet(tmp_path / "parts")):
        source = sc.open_rows(table)
        assert (source.column_names, source.beside) == (list("abc"), {})


@pytest.mark.parametrize(
    "index",
    [
        pd.interval_range(0, 3),
        pd.CategoricalIndex(pd.interval_range(0, 3)),
        pd.Index([(1, "a"), (1, "b"), (2, "a")], tupleize_cols=False),
        pd.Index([(1, 2), (1, 3), (2, 2)], tupleize_cols=False),
        pd.Index([1, "b", 2.5]),
    ],
)
def test_any_index_is_spelled_out(index):
    assert sc.open_rows(TABLE[:3].set_axis(index)).beside["ids"].tolist() == list(map(str, index))


def test_a_sparse_frame_is_a_table_that_stays_sparse():
    dense = TABLE.clip(lower=0).assign(c=np.arange(N) % 2 + 0.5, id=np.arange(N))
    frame = dense.astype(pd.SparseDtype(float, 0)).assign(
        c=pd.arrays.SparseArray(dense.c, fill_value=0.5)
    )
    source = sc.open_rows(frame)
    np.testing.assert_array_equal(source.data.toarray(), dense[list("abc")])
    np.testing.assert_array_equal(source.beside["ids"], dense.id)
    gaps = TABLE.where(TABLE > 0).astype(pd.SparseDtype(float))
    with pytest.raises(sc.InputError, match=r"'a'.*fillna\(0\)"):
        sc.open_rows(gaps)
    np.testing.assert_array_equal(sc.open_rows(gaps.fillna(0)).data.toarray(), TABLE.clip(lower=0))
