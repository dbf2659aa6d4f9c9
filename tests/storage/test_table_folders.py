"""A folder of Parquet files gives its current rows, all of them, or a refusal."""

import json

import numpy as np
import pandas as pd
import pytest

import scaleclust as sc
from scaleclust.storage import tables
from scaleclust.storage.location import Location

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("abc"))


@pytest.fixture(params=["disk", "S3"])
def folder(request, tmp_path):
    root = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return Location.parse(f"{root}/table")


def write(folder, names, orders=("abc",) * 3):
    for number, (name, order) in enumerate(zip(names, orders, strict=True)):
        part = TABLE.rename(columns={"b": "B"} if "B" in order else {})[list(order)]
        (folder / name).write(part[30 * number : 30 * number + 30].to_parquet(index=False))


def read(folder):
    return sc.open_rows(str(folder)).data


def test_parts_are_known_by_their_contents(folder):
    write(folder, ["0.parq", "1_query_abcd", "2.parquet.gzip"])
    (folder / "README").write(b"not a part")
    np.testing.assert_array_equal(read(folder), TABLE)
    np.testing.assert_array_equal(read(folder / "1_query_abcd"), TABLE[30:60])


def test_columns_are_aligned_by_name(folder):
    write(folder, ["0.parquet", "1.parquet", "2.parquet"], ["abc", "cab", "Bca"])
    np.testing.assert_array_equal(read(folder), TABLE)


@pytest.mark.parametrize("orders", [["abc", "ab", "abc"], ["ab", "abc", "ab"], ["ab", "ac", "ab"]])
def test_parts_with_other_columns_are_refused(folder, orders):
    write(folder, ["0.parquet", "1.parquet", "2.parquet"], orders)
    with pytest.raises(sc.InputError, match=r"1\.parquet has"):
        read(folder)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-5c1d.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
        ("_temporary/0/task/part-3.parquet", "unfinished"),
        ("data/day=1/_started_77", "unfinished"),
    ],
)
def test_dead_and_unfinished_tables_are_refused(folder, extra, message):
    write(folder / "data/day=1", ["0.parquet", "1.parquet", "2.parquet"])
    (folder / extra).write(b"{}")
    with pytest.raises(sc.InputError, match=message):
        read(folder)
    if message in ("Delta", "Iceberg", "Hudi"):
        with pytest.raises(sc.InputError, match=message):
            read(folder / "data/day=1")


def test_what_a_finished_job_left_behind_is_passed_over(folder):
    write(folder, ["0.parquet", "1.parquet", "2.parquet"])
    (folder / "old.parquet").write((folder / "1.parquet").read())
    for name in ("_SUCCESS", "_started_7", "_temporary/0/.crc", "DONE", "day_$folder$"):
        (folder / name).write(b"")
    (folder / "_committed_7").write(json.dumps({"removed": ["old.parquet"]}).encode())
    np.testing.assert_array_equal(read(folder), TABLE)


def test_a_backup_is_neither_read_nor_skipped(folder):
    write(folder, ["0.parquet", "1.parquet", "1.parquet.bak"])
    with pytest.raises(sc.InputError, match="backup"):
        read(folder)


@pytest.mark.parametrize(
    ("name", "message"), [("cells.h5ad", "kind of file"), ("rows.csv/0.csv", r"holds 0\.csv")]
)
def test_what_exists_is_not_called_absent(folder, name, message):
    (folder / name).write(b"a,b\n1,2\n")
    with pytest.raises(sc.InputError, match=message):
        read(folder / name.partition("/")[0])


def test_a_part_that_is_rewritten_meanwhile_is_noticed(folder):
    names = ["0.parquet", "1.parquet", "2.parquet"]
    write(folder, names)
    parts = tables.read_parts(folder, [folder / name for name in names], tables.Reading())
    next(parts)
    (folder / "0.parquet").write(TABLE[:5].to_parquet(index=False))
    with pytest.raises(sc.InputError, match="changed while"):
        list(parts)


def test_an_old_success_does_not_vouch_for_a_running_job(folder):
    write(folder, ["0.parquet", "1.parquet", "_temporary/0/task/2.parquet"])
    (folder / "_SUCCESS").write(b"")
    with pytest.raises(sc.InputError, match=r"unfinished.*data in _temporary"):
        read(folder)


@pytest.mark.parametrize("other", ["base_0000002/0", "delta_0000002_0000002_0000/0", "000000_0"])
def test_hives_generations_are_refused(folder, other):
    write(folder / "day=1", ["base_0000001/0", "base_0000001/1", other])
    with pytest.raises(sc.InputError, match="Hive transactional"):
        read(folder)
    np.testing.assert_array_equal(read(folder / "day=1/base_0000001"), TABLE[:60])


@pytest.mark.parametrize(("name", "content"), [("last", b""), ("000003_0", bytes(99))])
def test_a_damaged_part_with_no_suffix_is_refused(folder, name, content):
    write(folder, ["000000_0", "000001_0", "000002_0"])
    (folder / name).write(content)
    with pytest.raises(sc.InputError, match=f"{name} .* empty or damaged"):
        read(folder)


@pytest.mark.parametrize("held_bytes", [1, 1e9])
@pytest.mark.parametrize("as_lists", [False, True])
@pytest.mark.parametrize("kinds", [("f4", "f8"), ("f8", "f4"), ("i8", "f4"), ("i1", "i4")])
def test_parts_may_differ_in_their_kind_of_number(
    kinds, as_lists, held_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr("scaleclust.runtime.inputs._HELD_TABLE_BYTES", held_bytes)
    parts = [(scale * TABLE).astype(kind) for scale, kind in zip((9, 99), kinds, strict=True)]
    ids = [np.arange(90, dtype=np.int32), np.arange(90) + 2**60]
    for number, part in enumerate(parts):
        table = pd.DataFrame({"vector": list(part.to_numpy())}) if as_lists else part
        table.assign(id=ids[number]).to_parquet(tmp_path / f"{number}.parquet")
    source = sc.open_rows(tmp_path)
    np.testing.assert_array_equal(source.read(slice(0, 180)), np.concatenate(parts))
    np.testing.assert_array_equal(source.beside["ids"][:], np.concatenate(ids), strict=True)
