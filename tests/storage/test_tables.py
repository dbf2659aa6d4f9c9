import gzip
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from pyarrow import parquet

import scaleclust as sc
from scaleclust.storage.location import Location

CLEAN = "id,x,y\na,1.5,-2\nb,0.25,3e2\nc,7,8.125\n"
VALUES = [[1.5, -2], [0.25, 300], [7, 8.125]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, **options):
    source = sc.open_rows(path, **options)
    ids = source.beside.get("ids")
    return source.read(slice(0, source.shape[0])), None if ids is None else list(ids[:])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\nb", "\n,,\n  \nb"),
        CLEAN.replace("id", "ID"),
        CLEAN.replace("id", ""),
        CLEAN.replace("x,y", "0,1"),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"').replace("8.125", '"8,125"'),
        CLEAN.strip(),
        "\ufeff" + CLEAN,
        "\n\nMeasurements, week 12\n\n" + CLEAN,
        "\ufeffMessungen;;\nStand;01.02.2024;\n;;\n" + EUROPEAN,
        "sep=;\n" + EUROPEAN,
    ],
)
def test_csv_as_people_save_it(text, tmp_path):
    (path := tmp_path / "rows.CSV").write_bytes(text.encode())
    rows, ids = read(path)
    assert (rows.tolist(), ids) == (VALUES, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", ""), "'x' .* is empty in data row 2"),
        (CLEAN.replace("1.5", "n/a"), "n/a"),
        (CLEAN.replace("id", "name"), "'name' .* holds text"),
        (CLEAN.replace("b,0.25,", "b,"), "Expected 3 columns"),
        (CLEAN.replace("y", "x"), "two columns named 'x'"),
        ("x;y\n1,234;5\n2,500;6\n", "1,234 could have a decimal mark or a thousands mark"),
        ("x;y\n1,5;5\n1.234,5;6\n2;3\n4;5\n", "1.234,5"),
        ("0,1\n3,4\n5,6\n", "--header or --no-header"),
        ("2019,2021\n13,4\n5,60\n", "--header or --no-header"),
        ("2022,2021,2020\n13,4,7\n5,60,2\n", "--header or --no-header"),
        ("400,410,420,430\n13,4,7,1\n5,60,2,1\n", "--header or --no-header"),
        ("1,oops\n3,4\n5,6\n7,8\n", "Line 1"),
        ("\n\n", "no rows"),
        ('x\n""\n1.5\n2.5\n', "invalid value ''"),
        ("x,y\n1,2.5\n2,\n3,\n4,\n", "'y' .* is empty in data row 2"),
        ("Wert\n1,12\n2,13\n", "one column with decimal commas"),
        ("400,410,420\n0.5,0.25,1.5\n0.75,2.5,3.5\n", "--header or --no-header"),
        ("x,y\n" + "1.5,2\n" * 8 + "12,16\n", "total of the others"),
        ('x,y\n"1,000.5",2\n"2,000.5",3\n', "such as '1,000.5'"),
        ("x,y\n", "a header and no rows"),
        ("x,y\na,b\n", "no column of numbers"),
        ("x,y,z\n1,2.5,\n2,3.5,\n", "'z' .* is empty in its first rows"),
    ],
)
def test_csv_faults_are_named(text, message, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text)
    with pytest.raises(sc.InputError, match=message):
        read(path)


def test_columns_that_are_left_out_still_count_as_cells(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,y,genre\n1.5,2,a|b\n3,4,c|d\n5,6,e|f\n")
    assert read(path, columns=["x,y"])[0].tolist() == [[1.5, 2], [3, 4], [5, 6]]
    path.write_text(path.read_text() + ",,g|h\n")
    with pytest.raises(sc.InputError, match="empty in data row 4"):
        read(path, columns=["x", "y"])


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_frames_row_numbers_are_neither_features_nor_ids(form, tmp_path):
    frame, path = pd.DataFrame(VALUES, [4, 5, 9], ["x", "y"]), tmp_path / f"rows.{form}"
    getattr(frame, f"to_{form}")(path)
    rows, ids = read(path)
    assert (rows.tolist(), ids) == (VALUES, None)
    getattr(frame.set_axis(pd.RangeIndex(7, 10, name="key")), f"to_{form}")(path)
    assert list(map(int, read(path, ids="key")[1])) == [7, 8, 9]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (Decimal(10**17 + 1), str(10**17 + 1)),
        (b"\xff\x01", "ff01"),
        (UUID(int=1), str(UUID(int=1))),
    ],
)
def test_parquet_ids_keep_every_digit(given, expected, tmp_path):
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 2, 3]]))
    parquet.write_table(pa.table({"id": [given], "vector": tensor}), tmp_path / "rows.parquet")
    rows, ids = read(tmp_path / "rows.parquet")
    assert (rows.tolist(), ids) == ([[1, 2, 3]], [expected])


def test_options_settle_what_is_in_doubt(tmp_path):
    (path := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"0;1\n3;4,500\n5;6\n"))
    assert read(path, header=True, decimal=",")[0].tolist() == [[3, 4.5], [5, 6]]
    assert read(path, header=False, decimal=",")[0].tolist() == [[0, 1], [3, 4.5], [5, 6]]
    (path := tmp_path / "rows.csv").write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(sc.InputError, match="not UTF-8"):
        read(path)


@pytest.fixture
def rows():
    return np.random.default_rng(0).standard_normal((3000, 5)).astype(np.float32)


@pytest.fixture(params=["held", "streamed"])
def part_size(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("scaleclust.runtime.inputs._HELD_TABLE_BYTES", 9000)
        monkeypatch.setattr("scaleclust.storage.tables.PART_BYTES", 7000)
        monkeypatch.setattr("scaleclust.storage.importing.PART_BYTES", 11000)


@pytest.mark.usefixtures("part_size")
@pytest.mark.parametrize("form", ["columns", "list", "fixed list", "folder"])
def test_parquet(form, rows, tmp_path):
    columns = {
        "list": {"vector": list(rows)},
        "fixed list": {"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), 5)},
    }.get(form, dict(zip("abcde", rows.T, strict=True)))
    table, path = pa.table({"key": np.arange(3000) + 2**60} | columns), tmp_path / "rows.parquet"
    if form == "folder":
        path.mkdir()
        (path / "_SUCCESS").touch()
        for part in range(12):
            parquet.write_table(table.slice(250 * part, 250), path / f"part.{part}.parquet")
    else:
        parquet.write_table(table, path, row_group_size=700)
    found, ids = read(path, ids="key")
    np.testing.assert_array_equal(found, rows, strict=True)
    assert ids == list(range(2**60, 2**60 + 3000))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [1.0, None]}, "empty in data row 2"),
        ({"a": [[1.0, 2], [3.0]]}, "list of 1 values in data row 2"),
        ({"a": [[1.0, 2], [3.0, None]]}, "empty in data row 2"),
        ({"a": [1.0, 2], "note": ["x", "y"]}, "'note' .* not numbers"),
    ],
)
def test_parquet_faults_are_named(columns, message, tmp_path):
    parquet.write_table(pa.table(columns), tmp_path / "rows.parquet")
    with pytest.raises(sc.InputError, match=message):
        read(tmp_path / "rows.parquet")


@pytest.mark.usefixtures("part_size")
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, lambda X: X.astype(">f4")])
def test_npy(convert, rows, tmp_path):
    np.save(path := tmp_path / "rows.npy", convert(rows))
    np.testing.assert_array_equal(read(path)[0], rows)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(sc.InputError, match="Cannot read"):
        read(path)


@pytest.mark.usefixtures("part_size")
def test_import_fit_and_export(blobs, cli, tmp_path, bucket):
    frame = pd.DataFrame(
        blobs[0][:3000], columns=list("abcdef"), index=[f"r{i}" for i in range(3000)]
    )
    frame.assign(kind=np.array(list("xyz"))[blobs[1][:3000]]).to_parquet(tmp_path / "rows.parquet")
    Location.parse(f"{bucket}/rows.parquet").write((tmp_path / "rows.parquet").read_bytes())
    assert cli("import", f"{bucket}/rows.parquet", tmp_path / "rows.zarr", "--keep", "kind")[0] == 0
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "rows.zarr")["X"][:], frame)

    for source in ("rows.zarr", "rows.parquet"):
        flags = ("--truth", "kind", "--min-ari", 0.99, "--overwrite")
        assert cli("fit", "forest", tmp_path / source, tmp_path / "result", *flags)[0] == 0
        model = sc.load(tmp_path / "result")
        for name, reader in (("out.parquet", pd.read_parquet), ("out.csv", pd.read_csv)):
            assert cli("export", tmp_path / "result", tmp_path / name, "--overwrite")[0] == 0
            exported = reader(tmp_path / name)
            assert exported["id"].tolist() == frame.index.tolist()
            np.testing.assert_array_equal(exported["label"], model.labels_)
            np.testing.assert_allclose(exported["confidence"], model.confidence_, rtol=1e-6)
    assert cli("predict", tmp_path / "result", tmp_path / "rows.parquet", tmp_path / "new")[0] == 0
    assert "exists" in cli("export", tmp_path / "result", tmp_path / "out.csv")[2]
    assert cli("export", tmp_path / "result", f"{bucket}/out.csv")[0] == 0
    assert Location.parse(f"{bucket}/out.csv").read() == (tmp_path / "out.csv").read_bytes()


def test_a_failed_import_leaves_nothing(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "1.5,2\n" * 900_000 + "3,oops\n")
    status, _, errors = cli("import", tmp_path / "rows.csv", tmp_path / "rows.zarr")
    assert (status, "oops" in errors) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_exported_text_is_never_a_formula(blobs, cli, tmp_path):
    ids = ["=1+1", "@x", "-5", "+a", 'a,"b"\nc', *map(str, range(195))]
    classes = np.array(["=A1", "b", "c"])[blobs[1][:200]]
    sc.LocalStructure().fit(blobs[0][:200], classes, ids=ids).save(tmp_path / "result")
    for name in ("out.csv", "out.parquet"):
        assert cli("export", tmp_path / "result", tmp_path / name)[0] == 0
    exported = pd.read_csv(tmp_path / "out.csv")
    assert exported["id"][:5].tolist() == ["'=1+1", "'@x", "-5", "'+a", 'a,"b"\nc']
    assert set(exported["label"]) == {"'=A1", "b", "c"}
    exact = pd.read_parquet(tmp_path / "out.parquet")
    assert (exact["id"].tolist(), exact["label"].tolist()) == (ids, classes.tolist())


@pytest.mark.parametrize("nullable", [False, True])
def test_anndata_row_names_and_categories(nullable, blobs, cli, tmp_path):
    names = np.array([f"cell-{row}" for row in range(500)], np.dtypes.StringDType())
    root = zarr.create_group(tmp_path / "cells.zarr", attributes={"encoding-type": "anndata"})
    root.create_array("obsm/X_pca", data=blobs[0][:500])
    obs = root.create_group("obs", attributes={"_index": "barcode"})
    if nullable:
        index = obs.create_group("barcode", attributes={"encoding-type": "nullable-string-array"})
        index.create_array("values", data=names)
        index.create_array("mask", data=np.zeros(500, bool))
    else:
        obs.create_array("barcode", data=names)
    kind = obs.create_group("kind", attributes={"encoding-type": "categorical"})
    kind.create_array("categories", data=names[:3])
    kind.create_array(
        "codes", data=np.where(np.arange(500) < 9, -1, blobs[1][:500]).astype(np.int8)
    )

    flags = ("--key", "obsm/X_pca", "--truth", "obs/kind" if nullable else "kind")
    assert cli("fit", "forest", tmp_path / "cells.zarr", tmp_path / "result", *flags)[0] == 0
    model = sc.load(tmp_path / "result")
    np.testing.assert_array_equal(model.ids_, names)
    assert model.quality_["ari"] == 1
