"""A result is whole or absent, on disk and on S3."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import scaleclust as sc
from scaleclust.runtime import Blocks, Runtime
from scaleclust.runtime.outputs import BlockArray
from scaleclust.runtime.saving import save_result, stored_values
from scaleclust.storage import claims
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult

VALUES = np.arange(1000, dtype=np.int32)


def save(path, values=VALUES, overwrite=False, name="labels"):
    with Runtime.start("test") as runtime:
        save_result(runtime, path, {}, {name: values}, (), overwrite=overwrite)


def load(path, name="labels"):
    return stored_values(StoredResult.open(Location.parse(path)), name)


def siblings(output):
    parent, name = output.rsplit("/", 1)
    return {key.split("/")[0] for key in Location.parse(parent).names()} - {name}


@pytest.fixture(params=["disk", "S3"])
def output(request, tmp_path):
    root = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return f"{root}/runs/result.zarr"


@pytest.mark.parametrize("bounds", [[0, 300, 600, 900, 1000], [0, 17, 640, 641, 1000]])
def test_workers_write_blocks_of_any_size(output, bounds, client):
    save(output, BlockArray(Blocks.split(VALUES, np.array(bounds)), np.array(bounds), np.int32))
    np.testing.assert_array_equal(load(output), VALUES)


def test_the_driver_writes_where_workers_cannot(tmp_path, client, monkeypatch):
    monkeypatch.setattr("scaleclust.runtime.cluster.ClusterScheduler.sees", lambda *_: False)
    monkeypatch.setattr("scaleclust.runtime.cluster.ClusterScheduler.run", None)
    save(tmp_path / "result")
    np.testing.assert_array_equal(load(tmp_path / "result"), VALUES)


def test_a_result_is_replaced_only_on_request(output):
    save(output)
    with pytest.raises(sc.OutputError, match="--overwrite"):
        save(output, VALUES + 1)
    save(output, VALUES + 2, overwrite=True, name="other")
    np.testing.assert_array_equal(load(output, "other"), VALUES + 2)
    assert not any(name.startswith("labels") for name in Location.parse(output).names())
    assert not siblings(output)


def test_other_data_is_never_replaced(output):
    (Location.parse(output) / "thesis.txt").write(b"years of work")
    with pytest.raises(sc.OutputError, match="not a scaleclust result"):
        save(output, overwrite=True)
    assert (Location.parse(output) / "thesis.txt").read() == b"years of work"


def test_files_put_inside_a_result_are_never_deleted(output):
    save(output)
    (Location.parse(output) / "notes.txt").write(b"cluster 3 is spam")
    with pytest.raises(sc.OutputError, match=r"also holds notes\.txt"):
        save(output, overwrite=True)


def test_a_failed_write_leaves_the_old_result(output):
    save(output)
    failing = Blocks([VALUES, None]).apply(np.negative)
    with pytest.raises(TypeError):
        save(output, BlockArray(failing, np.array([0, 1000, 2000]), np.int32), overwrite=True)
    np.testing.assert_array_equal(load(output), VALUES)
    assert not siblings(output)


def test_one_of_several_racing_jobs_wins(output, monkeypatch):
    monkeypatch.setattr(claims, "EXPIRES_SECONDS", 5)

    def race(number):
        try:
            save(output, VALUES + number)
        except sc.OutputError:
            return None
        return number

    with ThreadPoolExecutor(4) as pool:
        (winner,) = set(pool.map(race, range(4))) - {None}
    np.testing.assert_array_equal(load(output), VALUES + winner)
    assert not siblings(output)


def test_the_next_run_undoes_a_replacement_that_died_on_disk(tmp_path):
    save(tmp_path / "result")
    (tmp_path / "result").rename(tmp_path / "result.scaleclust-replaced")
    with pytest.raises(sc.OutputError, match="already holds"):
        save(tmp_path / "result", VALUES + 1)
    np.testing.assert_array_equal(load(tmp_path / "result"), VALUES)


def flip_a_bit(folder):
    content = bytearray((folder / "labels/c/0").read_bytes())
    content[len(content) // 2] ^= 4
    (folder / "labels/c/0").write_bytes(content)


def edit_attributes(folder, **changes):
    root = json.loads((folder / "zarr.json").read_text())
    root["attributes"].update(changes or {"id": "other"})
    (folder / "zarr.json").write_text(json.dumps(root))


def edit_metadata(folder):
    metadata = folder / "labels/zarr.json"
    metadata.write_text(metadata.read_text().replace("little", "big"))


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        edit_attributes,
        edit_metadata,
        lambda folder: Path(folder, "labels/c/0").unlink(),
    ],
)
def test_damage_is_noticed(tmp_path, damage):
    save(tmp_path / "result")
    damage(tmp_path / "result")
    with pytest.raises(sc.CorruptDataError):
        load(tmp_path / "result")


def test_local_names_follow_links(tmp_path):
    for name in ("data/a", "data/deep/b#1", "other/c"):
        (Location.parse(tmp_path) / name).write(b"")
    for name, target in {"folder": "other", "file": "other/c", "broken": "absent"}.items():
        (tmp_path / "data" / name).symlink_to(tmp_path / target)
    data = Location.parse(tmp_path / "data")
    assert sorted(data.names()) == ["a", "deep/b#1", "file", "folder/c"]
    assert not [*(data / "a").names(), *(data / "absent").names()]
    (tmp_path / "data/deep/loop").symlink_to(tmp_path / "data")
    with pytest.raises(OSError, match="leads back"):
        list(data.names())


def test_a_newer_format_is_refused(tmp_path):
    save(tmp_path / "result")
    edit_attributes(tmp_path / "result", format_version=99)
    with pytest.raises(sc.InputError, match="Upgrade"):
        load(tmp_path / "result")


def test_an_open_result_never_reads_its_replacement(tmp_path):
    save(tmp_path / "result")
    opened = StoredResult.open(Location.parse(tmp_path / "result"))
    save(tmp_path / "result", VALUES + 1, overwrite=True)
    with pytest.raises(sc.InputError, match="replaced"):
        stored_values(opened, "labels")
