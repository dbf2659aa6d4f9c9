import multiprocessing
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr

import scaleclust as sc
from tests.faults import injected

FORKS = multiprocessing.get_context("forkserver")


def resumable(scratch):
    return ("--scratch", scratch, "--checkpoint-seconds", 0)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.fixture(scope="module")
def killed(case, tmp_path_factory):
    """What a driver leaves behind when it is killed as it starts to write."""
    folder = tmp_path_factory.mktemp("killed")
    command = case.command(folder / "result", *resumable(folder / "scratch"))
    driver = FORKS.Process(target=injected.run_until, args=("write", "SIGKILL", *command))
    driver.start()
    driver.join(200)
    assert driver.exitcode == -signal.SIGKILL
    return folder


@pytest.fixture
def remains(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "remains")


def test_a_killed_driver_resumes_and_clears_up(case, remains, cli):
    assert [path.name[:14] for path in sorted(remains.iterdir())] == ["result.staging", "scratch"]
    status, _, errors = cli(*case.command(remains / "result", *resumable(remains / "scratch")))
    assert (status, "resumed from" in errors) == (0, True)
    loaded = sc.load(remains / "result")
    np.testing.assert_array_equal(loaded.labels_, case.expected.labels_)
    np.testing.assert_array_equal(loaded.confidence_, case.expected.confidence_)
    assert "descend" not in loaded.timings_
    assert sorted(path.name for path in remains.iterdir()) == ["result", "scratch"]
    assert not list((remains / "scratch").iterdir())


@pytest.mark.parametrize("change", ["one value", "a parameter", "the release"])
def test_a_changed_job_reuses_nothing(case, remains, cli, to_zarr, monkeypatch, change):
    X = case.X.copy()
    X[4100, 3] += change == "one value"
    if change == "the release":
        monkeypatch.setattr("scaleclust.runtime.checkpoints.__version__", "0.0")
    flags = ("--scratch", remains / "scratch", "--random-state", int(change == "a parameter"))
    status, _, errors = cli(*case.command(remains / "result", *flags, source=to_zarr(X)))
    assert (status, "resumed" in errors) == (0, False)


@pytest.mark.parametrize("pattern", ["*/*-1-*", "*/blocks-*/0"])
def test_a_damaged_checkpoint_is_computed_again(case, remains, cli, pattern):
    if not (files := list((remains / "scratch").glob(pattern))):
        pytest.skip("The engine's checkpoints hold no blocks.")
    for path in files:
        flip_a_bit(path)
    status, _, errors = cli(*case.command(remains / "result", *resumable(remains / "scratch")))
    assert (status, "is computed again" in errors) == (0, True)
    np.testing.assert_array_equal(sc.load(remains / "result").labels_, case.expected.labels_)


def test_a_flipped_bit_in_any_array_of_a_result_is_noticed(case, tmp_path):
    case.expected.save(tmp_path / "result")
    chunks = {
        path.parts[len(tmp_path.parts) + 1]: path
        for path in tmp_path.glob("result/*/c/**/0")
        if path.is_file()
    }
    assert {"labels", "confidence", "row_hashes"} < chunks.keys()
    for path in [tmp_path / "result/zarr.json", *chunks.values()]:
        flip_a_bit(path)
        with pytest.raises(sc.CorruptDataError):
            sc.load(tmp_path / "result")
        flip_a_bit(path)


def test_ctrl_c_leaves_the_old_result_and_only_checkpoints(case, tmp_path):
    case.expected.save(tmp_path / "result")
    old = zarr.open_group(tmp_path / "result").attrs["id"]
    command = case.command(tmp_path / "result", "--overwrite", *resumable(tmp_path / "scratch"))
    script = [sys.executable, injected.__file__, "write", "SIGINT", *command]
    ended = subprocess.run(script, capture_output=True, text=True, check=False, timeout=200)
    assert (ended.returncode, "Traceback" in ended.stderr) == (130, False)
    assert zarr.open_group(tmp_path / "result").attrs["id"] == old
    assert sorted(path.name for path in tmp_path.iterdir()) == ["result", "scratch"]
    assert [path.name[:22] for path in (tmp_path / "scratch").iterdir()] == [
        "scaleclust-checkpoints"
    ]


def test_of_two_racing_jobs_one_wins(case, tmp_path):
    arguments = (
        FORKS.Barrier(2),
        *case.command(tmp_path / "result", *resumable(tmp_path / "scratch")),
    )
    racers = [FORKS.Process(target=injected.run_abreast, args=arguments) for _ in range(2)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join(200)
    assert {racer.exitcode for racer in racers} == {0, 2}
    np.testing.assert_array_equal(sc.load(tmp_path / "result").labels_, case.expected.labels_)
    assert not list(tmp_path.glob("result.*"))
