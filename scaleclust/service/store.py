"""The queue and the history of jobs, in SQLite. A change is on disk before it is acknowledged."""

import fcntl
import json
import logging
import re
import sqlite3
import stat
import threading
import time
import uuid
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from scaleclust.core.errors import ResourceError, ScaleclustError

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_DATABASE = "jobs.sqlite"
_LOCK = "lock"
_REPORTS = "reports"
_FILES = (_LOCK, *(_DATABASE + suffix for suffix in ("", "-wal", "-shm", "-journal")))
# A job's report, or a hidden file such as one that is being written.
_REPORT_NAME = re.compile(r"[0-9a-f]{32}\.html|\.")

# Step i takes a database from version i to version i + 1. Steps are only ever appended.
_MIGRATIONS = (
    """
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        key TEXT UNIQUE,
        schedule TEXT,
        engine TEXT NOT NULL,
        submitted TEXT NOT NULL,
        job TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        attempts INTEGER NOT NULL DEFAULT 0,
        is_cancelling INTEGER NOT NULL DEFAULT 0,
        created REAL NOT NULL,
        not_before REAL NOT NULL DEFAULT 0,
        started REAL,
        finished REAL,
        error TEXT,
        exit_status INTEGER,
        warnings TEXT NOT NULL DEFAULT '[]',
        n_rows INTEGER,
        quality TEXT
    );
    CREATE INDEX jobs_by_state ON jobs (state, number);
    CREATE INDEX jobs_by_schedule ON jobs (schedule, finished);
    CREATE TABLE summaries (id TEXT PRIMARY KEY, summary TEXT NOT NULL);
    CREATE TABLE schedules (name TEXT PRIMARY KEY, since REAL NOT NULL);
    """,
)


class QueueFullError(ResourceError):
    pass


class KeyReusedError(ScaleclustError):
    pass


class Outcome(NamedTuple):
    state: State
    exit_status: int | None = None
    error: str | None = None
    summary: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()


def _make_private(folder: Path) -> None:
    """Close each part of the state to other users, since its folder may have other uses."""
    reports = folder / _REPORTS
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    reports.mkdir(mode=0o700, exist_ok=True)
    if not all(_REPORT_NAME.match(entry.name) for entry in reports.iterdir()):
        raise ResourceError(
            f"{reports} holds files that are not the service's, which deletes old reports there. "
            "Move them, or give --state another folder."
        )
    # SQLite gives its other files the database's mode.
    for name in (_LOCK, _DATABASE):
        (folder / name).touch(mode=0o600)
    ours = {reports, *(folder / name for name in _FILES)}
    present = set(folder.iterdir())
    for path in present & ours:
        try:
            _close(path)
        except PermissionError:
            logging.getLogger(__name__).warning("%s stays open: it is another user's", path)
    if present <= ours and not folder.samefile("."):
        with suppress(PermissionError):  # the root of a volume is seldom ours
            _close(folder)


def _close(path: Path) -> None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & 0o077:
        path.chmod(mode & ~0o077)


class Store:
    """Each thread has its own connection, so that readers never wait for a writer's disk."""

    def __init__(self, folder: Path) -> None:
        self._path, self._local = folder / _DATABASE, threading.local()
        self._writing = threading.Lock()
        try:
            _make_private(folder)
            self._lock_file = (folder / _LOCK).open("a")
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._migrate()
        except BlockingIOError:
            raise ResourceError(
                f"Another service is using {folder}. Stop it, or give --state."
            ) from None
        except (OSError, sqlite3.Error) as cause:
            raise ResourceError(f"Cannot open the job database in {folder}: {cause}.") from cause

    def _migrate(self) -> None:
        (version,) = self.query("PRAGMA user_version")[0]
        if version > len(_MIGRATIONS):
            raise ResourceError(f"{self._path} is from a later release. Upgrade scaleclust.")
        self.query("PRAGMA journal_mode = WAL")
        for reached, step in enumerate(_MIGRATIONS[version:], version + 1):
            self._connection.executescript(f"BEGIN; {step} PRAGMA user_version = {reached}; COMMIT")

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            self._local.connection.row_factory = sqlite3.Row
            self._local.connection.execute("PRAGMA synchronous = FULL")
        return self._local.connection

    def query(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def _transaction(self) -> Generator[None]:
        with self._writing, self._connection:
            self.query("BEGIN IMMEDIATE")
            yield

    def add(
        self,
        submitted: dict[str, Any],
        job: dict[str, Any],
        key: str | None,
        schedule: str | None,
        limit: int,
    ) -> tuple[Any, bool]:
        """Queue a job, unless its key is known. Return its row, and whether it is new."""
        text = json.dumps(submitted, sort_keys=True)
        with self._transaction():
            if schedule:
                # A night that came to nothing may be run again.
                self.query(
                    "UPDATE jobs SET key = NULL WHERE key = ? AND state IN ('failed', 'cancelled')",
                    key,
                )
            if known := self.query("SELECT * FROM jobs WHERE key = ?", key):
                if known[0]["submitted"] != text:
                    raise KeyReusedError(
                        f"The idempotency key belongs to job {known[0]['id']}, which differs from "
                        "this one. Use a new key."
                    )
                return known[0], False
            if self.query("SELECT count(*) FROM jobs WHERE state = 'queued'")[0][0] >= limit:
                raise QueueFullError(f"The queue is at its limit of {limit:,} jobs. Try later.")
            (row,) = self.query(
                "INSERT INTO jobs (id, key, schedule, engine, submitted, job, created) "
                "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING *",
                *(
                    uuid.uuid4().hex,
                    key,
                    schedule,
                    job["engine"],
                    text,
                    json.dumps(job),
                    time.time(),
                ),
            )
            return row, True

    def get(self, job_id: str) -> Any | None:
        return next(iter(self.query("SELECT * FROM jobs WHERE id = ?", job_id)), None)

    def page(self, limit: int, before: int | None = None, state: State | None = None) -> list[Any]:
        """Return the newest jobs whose numbers are below `before`."""
        of_state = "state = ?" if state else "? IS NULL"
        statement = (
            f"SELECT * FROM jobs WHERE {of_state} AND number < ? ORDER BY number DESC LIMIT ?"
        )
        return self.query(statement, state, before or 2**62, limit)

    def summary(self, job_id: str) -> str | None:
        rows = self.query("SELECT summary FROM summaries WHERE id = ?", job_id)
        return rows[0][0] if rows else None

    def claim(self) -> Any | None:
        """Start an attempt at the oldest job that is due."""
        with self._transaction():
            rows = self.query(
                "UPDATE jobs SET state = 'running', attempts = attempts + 1, started = ? "
                "WHERE number = (SELECT min(number) FROM jobs "
                "WHERE state = 'queued' AND not_before <= ?) RETURNING *",
                *[time.time()] * 2,
            )
        return rows[0] if rows else None

    def requeue(self, job_id: str, reason: str, delay: float, *, counts: bool) -> bool:
        """Return False if the job is being cancelled."""
        with self._transaction():
            return bool(
                self.query(
                    "UPDATE jobs SET state = 'queued', error = ?, not_before = ?, "
                    "attempts = attempts - ? WHERE id = ? AND NOT is_cancelling RETURNING id",
                    *(reason, time.time() + delay, not counts, job_id),
                )
            )

    def finish(self, job_id: str, outcome: Outcome) -> None:
        summary = outcome.summary or {}
        with self._transaction():
            self.query(
                "UPDATE jobs SET state = ?, exit_status = ?, error = ?, warnings = ?, "
                "finished = ?, n_rows = ?, quality = ? WHERE id = ?",
                *(*outcome[:3], json.dumps(outcome.warnings), time.time(), summary.get("n_rows")),
                *(json.dumps(summary.get("quality")), job_id),
            )
            if summary:
                self.query("REPLACE INTO summaries VALUES (?, ?)", job_id, json.dumps(summary))

    def cancel(self, job_id: str) -> None:
        """End a queued job at once, and mark a running one."""
        with self._transaction():
            self.query(
                "UPDATE jobs SET is_cancelling = 1 WHERE id = ? AND state = 'running'", job_id
            )
            self.query(
                "UPDATE jobs SET state = 'cancelled', finished = ? "
                "WHERE id = ? AND state = 'queued'",
                *(time.time(), job_id),
            )

    def expect(self, schedules: list[str]) -> None:
        """Note since when each schedule is expected, so that one that never fires goes stale."""
        with self._transaction():
            for name in schedules:
                self.query("INSERT OR IGNORE INTO schedules VALUES (?, ?)", name, time.time())
