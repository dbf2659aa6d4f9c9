"""An accepted job is never lost."""

import sqlite3
from pathlib import Path

import psutil
import pytest
import zarr

import scaleclust as sc
from scaleclust.service.store import Store
from tests.processes import eventually, free_port, running, scheduler_command, worker_command

ENDLESS = 10**9


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_child_or_service_costs_one_of_a_few_attempts(serving, job):
    with serving("--attempts", 3) as served:
        endless, behind = (served.client.submit(job(count))["id"] for count in (ENDLESS, 5))
        served.in_em(endless)
        orphan = served.child()
        served.process.kill()
        served.process.wait()
        eventually(lambda: is_gone(orphan))

        served.start()
        served.in_em(endless, attempt=2)
        served.process.terminate()
        served.process.wait(60)

        served.start()
        for attempt in (2, 3):
            served.in_em(endless, attempt)
            served.child().kill()
        ended = served.client.wait(endless)
        assert (ended["state"], "last of 3 attempts" in ended["error"]) == ("failed", True)
        assert served.client.wait(behind)["state"] == "succeeded"


def test_a_result_published_just_before_a_kill_is_a_success(serving, job):
    with serving() as served:
        fields = job()
        job_id = served.client.wait(served.client.submit(fields)["id"])["id"]
        written = zarr.open_group(served.folder / fields["output"]).attrs["id"]
        served.process.kill()
        served.process.wait()
        with sqlite3.connect(served.folder / ".scaleclust/jobs.sqlite") as database:
            database.execute("UPDATE jobs SET state = 'running', finished = NULL")
        served.start()
        assert served.client.status(job_id)["state"] == "succeeded"
        assert zarr.open_group(served.folder / fields["output"]).attrs["id"] == written
        # Another job does not mistake that result for its own.
        assert "already holds" in served.client.wait(served.client.submit(fields)["id"])["error"]


def test_a_job_outlives_its_scheduler(serving, job):
    port = free_port()
    with serving("--scheduler", f"tcp://127.0.0.1:{port}") as served:
        with running(*scheduler_command(port)), running(*worker_command(port)):
            job_id = served.client.submit(job(150))["id"]
            served.in_em(job_id)
        with running(*scheduler_command(port)), running(*worker_command(port)):
            ended = served.client.wait(job_id, timeout=200)
    assert (ended["state"], ended["attempts"] > 1) == ("succeeded", True)


@pytest.mark.parametrize("has_other_uses", [False, True])
def test_state_is_private_in_a_folder_that_was_open(tmp_path, has_other_uses):
    earlier = sqlite3.connect(tmp_path / "jobs.sqlite")
    earlier.executescript("PRAGMA journal_mode = WAL; CREATE TABLE earlier (x)")
    (tmp_path / "reports").mkdir()
    if has_other_uses:
        (tmp_path / "notes.txt").touch()
    for path in (tmp_path, *tmp_path.iterdir()):
        path.chmod(0o755)
    Store(tmp_path).expect(["nightly"])
    still_open = {path for path in (tmp_path, *tmp_path.iterdir()) if path.stat().st_mode & 0o077}
    assert (tmp_path / "jobs.sqlite-wal").exists()
    assert still_open == ({tmp_path, tmp_path / "notes.txt"} if has_other_uses else set())


def test_state_is_private_in_a_folder_that_is_not_ours(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    tmp_path.chmod(0o777)
    monkeypatch.setattr(Path, "chmod", refuse)
    store = Store(tmp_path)
    store.expect(["nightly"])
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.iterdir())


def test_a_folder_of_other_reports_is_not_taken_for_state(tmp_path):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/sales.html").touch()
    with pytest.raises(sc.ResourceError, match="--state"):
        Store(tmp_path)


def test_the_first_database_still_opens_and_a_later_one_is_refused(tmp_path):
    with sqlite3.connect(tmp_path / "jobs.sqlite") as database:
        database.executescript((Path(__file__).parents[1] / "stored/jobs-1.sql").read_text())
    store = Store(tmp_path)
    assert [row["state"] for row in store.page(9)] == ["queued", "succeeded"]
    assert store.claim()["engine"] == "forest"

    (tmp_path / "later").mkdir()
    sqlite3.connect(tmp_path / "later/jobs.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(sc.ResourceError, match="later release"):
        Store(tmp_path / "later")
