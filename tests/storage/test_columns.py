"""Which columns are clustered, and that a table means the same from memory and from a file."""

import anndata
import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import xarray
from pyarrow import csv
from scipy import sparse

import scaleclust as sc

N = 400
RNG = np.random.default_rng(0)
CLASSES = RNG.integers(3, size=N)
X = (9 * RNG.normal(size=(3, 4))[CLASSES] + RNG.normal(size=(N, 4))).astype(np.float32)
TABLE = pd.DataFrame(X, columns=list("abcd"))
COUNTERS = {
    "plain": np.arange(N),
    "stepped": 7 * np.arange(N, 0, -1),
    "filtered": np.sort(RNG.choice(10**6, N, replace=False)),
    "shuffled": 1000 + RNG.permutation(N),
    "as floats": np.arange(N, dtype=float),
    "one repeat": np.r_[np.arange(N - 1), 5],
    "restarting": np.arange(N) % 150,
    "uneven batches": np.r_[np.arange(70), np.arange(200), np.arange(130)],
    "twice each": 1000 + np.arange(N) // 2,
    "shuffled batches": RNG.permutation(N) % 100,
    "sampled, with a repeat": np.resize(RNG.permutation(2 * N)[: N - 1], N),
}


@pytest.fixture(params=["pandas", "polars", "arrow", "dask", "parquet", "csv"])
def given(request, tmp_path):
    """Turn a pandas frame into one form of input."""

    def convert(frame):
        if request.param in ("parquet", "csv"):
            getattr(frame, f"to_{request.param}")(path := tmp_path / f"x.{request.param}")
            return path
        return {
            "pandas": pd.DataFrame,
            "polars": polars.from_pandas,
            "arrow": pa.Table.from_pandas,
            "dask": lambda frame: dask.dataframe.from_pandas(frame, npartitions=2),
        }[request.param](frame)

    return convert


def test_an_id_column_names_the_rows(given):
    source = sc.open_rows(given(TABLE.assign(ID=7 * np.arange(N))))
    np.testing.assert_allclose(source.data, X, rtol=1e-6)
    assert source.column_names == list("abcd")
    assert list(map(int, source.beside["ids"][:2])) == [0, 7]


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", "sample_id", "CustomerID"])
def test_counters_that_are_named_so_are_left_out(given, name):
    for values in (*COUNTERS.values(), np.arange(N) % 100):
        with pytest.warns(sc.ScaleclustWarning, match=f"Not clustered.*{name}"):
            source = sc.open_rows(given(TABLE.assign(**{name: values})))
        assert (source.column_names, "ids" in source.beside) == (list("abcd"), False)


@pytest.mark.parametrize("name", ["row_nr", "No", "sampleid", "_c0", "patient_id", "frame_index"])
@pytest.mark.parametrize("kind", ["one repeat", "restarting", "twice each"])
def test_a_hint_in_the_name_is_enough_for_a_plain_counter(name, kind):
    with pytest.warns(sc.ScaleclustWarning, match=name):
        assert sc.open_rows(TABLE.assign(**{name: COUNTERS[kind]})).column_names == list("abcd")


@pytest.mark.parametrize("read", [str, polars.read_csv, csv.read_csv])
def test_the_nameless_first_column_of_a_csv_is_its_index(read, tmp_path):
    pd.concat([TABLE[:10]] * 9).to_csv(path := tmp_path / "x.csv")
    source = sc.open_rows(read(path))
    assert (source.column_names, source.beside) == (list("abcd"), {})
    TABLE[:2].set_axis(["p", "q"]).to_csv(path)
    assert sc.open_rows(read(path)).beside["ids"].tolist() == ["p", "q"]


@pytest.mark.parametrize("kind", COUNTERS)
def test_other_counters_are_refused_unless_listed(given, kind):
    table = given(TABLE.assign(ticket=COUNTERS[kind]))
    with pytest.raises(sc.InputError, match=r"'ticket' .* number the rows"):
        sc.open_rows(table)
    assert sc.open_rows(table, ids="ticket").column_names == list("abcd")
    assert sc.open_rows(table, columns=["ticket", "a"]).column_names == ["ticket", "a"]


def test_whole_numbers_that_were_measured_are_features(given):
    rng = np.random.default_rng(1)
    measured = {
        "age": np.sort(rng.integers(18, 90, N)),
        "income": rng.choice(10**7, N, replace=False),
        "store_id": rng.integers(3, size=N),
        "grid": np.arange(N) % 20,
        "valid": rng.permutation(N) / 7,
        "air_quality_index": (50 + 300 * CLASSES + rng.normal(0, 30, N)).round(),
        "price index": rng.choice(10**5, N, replace=False),
        "Index": CLASSES,
        "level_1": rng.poisson(80, N),
    }
    assert sc.open_rows(given(TABLE.assign(**measured))).shape == (N, 13)


@pytest.mark.filterwarnings("ignore:Not clustered")
def test_a_frame_with_an_embedding_column(tmp_path):
    frame = pd.DataFrame({"index": range(N), "vector": list(X)}, [f"r{i}" for i in range(N)])
    frame.to_parquet(tmp_path / "x.parquet")
    for source in map(sc.open_rows, (frame, tmp_path / "x.parquet")):
        np.testing.assert_array_equal(source.data, X, strict=True)
        assert source.beside["ids"].tolist() == frame.index.tolist()


def test_predict_takes_columns_by_name(given):
    model = sc.BayesianSpanningForest().fit(TABLE)
    others = TABLE[list("cadb")].rename(columns={"a": "A"}).assign(note="text", more=1.5)
    np.testing.assert_array_equal(model.predict(given(others)), model.labels_)
    with pytest.raises(sc.InputError, match="no column 'c'"):
        model.predict(given(others.drop(columns="c")))


@pytest.mark.filterwarnings("ignore:Writing zarr v2|Consolidated")
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_predict_takes_genes_by_name(convert, tmp_path):
    def written(frame, name):
        genes = pd.DataFrame(index=frame.columns)
        anndata.AnnData(convert(frame.to_numpy()), var=genes).write_zarr(tmp_path / name)
        return tmp_path / name

    model = sc.GaussianMixture(n_clusters=3).fit(sc.open_rows(written(TABLE, "a"), "X"))
    model.save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    more = written(TABLE.assign(e=np.float32(1))[list("ecadb")], "b")
    np.testing.assert_array_equal(model.predict(more), model.labels_)
    with pytest.raises(sc.InputError, match="no column 'd'"):
        model.predict(written(TABLE.rename(columns={"d": "e"}), "c"))


@pytest.mark.filterwarnings("ignore:Consolidated|The data type")
def test_predict_takes_xarray_columns_by_name(tmp_path):
    rows = xarray.DataArray(X, {"band": list("abcd")}, ("row", "band")).to_dataset(name="v")
    rows.to_zarr(tmp_path / "a")
    rows.sel(band=list("dcba")).to_zarr(tmp_path / "b")
    model = sc.BayesianSpanningForest().fit(sc.open_rows(tmp_path / "a", "v"))
    np.testing.assert_array_equal(model.predict(tmp_path / "b"), model.labels_)


@pytest.mark.parametrize("output", ["new.parquet", "new.csv"])
def test_predict_keeps_the_fits_key_and_ids(cli, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        tickets = [f"{name}{row}" for row in range(N)]
        table = pd.DataFrame({"ticket": tickets, "title": list(-X), "body": list(X), "note": "x"})
        table.to_parquet(f"{name}.parquet")
    assert cli("fit", "forest", "a.parquet", "fit", "--key", "body", "--ids", "ticket")[0] == 0
    assert cli("predict", "fit", "b.parquet", output)[0] == 0
    found = getattr(pd, "read_" + output[4:])(output)
    assert found["id"].tolist() == tickets
    np.testing.assert_array_equal(found["label"], sc.load("fit").labels_)
    assert "--overwrite" in cli("predict", "fit", "b.parquet", output)[2]
    table.drop(columns="body").to_parquet("c.parquet")
    assert "no column 'body'" in cli("predict", "fit", "c.parquet", "other")[2]
    assert "Zarr folder" in cli("fit", "forest", "a.parquet", "fit.csv", "--key", "body")[2]


def test_a_repeated_id_keeps_the_ids():
    ids = 1000 + np.arange(N)
    ids[CLASSES[0] != CLASSES] = ids[0]
    table = TABLE.assign(id=ids)
    with pytest.warns(sc.ScaleclustWarning, match="same id"):
        first = sc.BayesianSpanningForest().fit(table)
    with pytest.warns(sc.ScaleclustWarning, match="same id"):
        second = sc.BayesianSpanningForest().fit(table[::-1], previous=first)
    np.testing.assert_array_equal(first.ids_, ids)
    assert (second.changes_["shared_rows"], second.changes_["churn"]) == (N, 0)
    with pytest.raises(sc.InputError, match="Make ids unique"):
        sc.BayesianSpanningForest().fit(table, ids="id")


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{},00", "{:.18e}"])
def test_whole_ids_match_however_they_are_spelled(spelling):
    first = sc.BayesianSpanningForest().fit(X, ids=101 + np.arange(N))
    ids = [spelling.format(101 + row) for row in range(N - 1)] + [f"{100 + N}.5"]
    assert sc.compare(first, sc.BayesianSpanningForest().fit(X, ids=ids))["shared_rows"] == N - 1


@pytest.mark.filterwarnings("ignore:Transforming to str index")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: anndata.AnnData(X), "AnnData.*obsm"),
        (lambda: [anndata.AnnData(X)], "AnnData"),
        (lambda: {"a": X}, "type dict"),
        (lambda: iter(X), "iterator"),
    ],
)
def test_other_objects_are_refused_unread(make, message):
    with pytest.raises(sc.InputError, match=message):
        sc.BayesianSpanningForest().fit(make())
    with pytest.raises(sc.InputError, match=message):
        sc.LocalStructure().fit(X, make())
    with pytest.raises(sc.InputError, match=message):
        sc.ContextualSBM().fit(X, graph=make())
