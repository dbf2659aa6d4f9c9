"""Takes jobs from the queue, runs each in a child process, and queues it again if that is lost."""

import json
import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from typing import Any

from scaleclust.core import events
from scaleclust.core.errors import ResourceError
from scaleclust.engines import ENGINES
from scaleclust.jobs.job import Job
from scaleclust.jobs.paths import Roots
from scaleclust.jobs.where import Where
from scaleclust.service import child
from scaleclust.service.store import Outcome, Store

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.25
_LONGEST_DELAY = 60.0


@dataclass
class Progress:
    """The stage that a running job is in."""

    stage: str = "starting"
    rows: int = 0
    total_rows: int | None = None
    edges: int = 0
    seconds: float = 0.0


class Supervisor:
    def __init__(
        self, store: Store, roots: Roots, where: Where, concurrency: int, attempts: int
    ) -> None:
        self.progress: dict[str, Progress] = {}
        self._store, self._roots, self._where, self._attempts = store, roots, where, attempts
        self._wakeup, self._stopping = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._work, daemon=True) for _ in range(concurrency)
        ]

    def start(self) -> None:
        # Children are forked from a process that has done the imports, and holds no thread.
        modules = [child.__name__, *(entry.module for entry in ENGINES.values())]
        forkserver.set_forkserver_preload(modules + ["distributed"] * bool(self._where.scheduler))
        forkserver.ensure_running()
        for row in self._store.page(2**31, state="running"):
            self._settle(row, Outcome("queued", 1, "The service was killed during the job."), 0)
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        self._wakeup.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        for thread in self._threads:
            thread.join()

    @property
    def is_alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def _work(self) -> None:
        while not self._stopping.is_set():
            if (row := self._store.claim()) is None:
                self._wakeup.wait(4 * _TICK_SECONDS)
                self._wakeup.clear()
                continue
            _log.info("job %s: attempt %d", row["id"], row["attempts"])
            self.progress[row["id"]] = Progress()
            try:
                outcome = self._attempt(row)
            except (OSError, EOFError) as cause:
                outcome = Outcome("queued", 1, f"The job's process could not be started: {cause}")
            self._settle(row, outcome, min(2.0 ** (row["attempts"] - 1), _LONGEST_DELAY))
            del self.progress[row["id"]]

    def _attempt(self, row: Any) -> Outcome:
        context = multiprocessing.get_context("forkserver")
        ours, theirs = context.Pipe()
        arguments = (theirs, row["id"], _job_of(row), self._roots, self._where)
        process = context.Process(target=child.attempt, args=arguments)
        with ours:
            with theirs:
                process.start()
            outcome = self._listen(ours, row["id"], process.pid or 0)
        process.join(2 * child.GRACE_SECONDS)
        reason = (
            f"The job's process was killed (status {process.exitcode}), perhaps for lack of memory."
        )
        return outcome or Outcome("queued", ResourceError.exit_status, reason)

    def _listen(self, pipe: Any, job_id: str, pid: int) -> Outcome | None:
        """Relay a child's events until it ends, and end it if it is no longer wanted."""
        deadline = None
        while True:
            try:
                message = pipe.recv() if pipe.poll(_TICK_SECONDS) else None
            except (EOFError, OSError):
                return None
            if isinstance(message, Outcome):
                return message
            if message:
                self._note(job_id, message)
            with suppress(ProcessLookupError):
                if deadline is not None and time.monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
                elif deadline is None and (self._stopping.is_set() or self._is_cancelling(job_id)):
                    deadline = time.monotonic() + child.GRACE_SECONDS
                    os.kill(pid, signal.SIGTERM)

    def _is_cancelling(self, job_id: str) -> bool:
        return bool(self._store.query("SELECT is_cancelling FROM jobs WHERE id = ?", job_id)[0][0])

    def _note(self, job_id: str, event: events.Event) -> None:
        events.emit(event)
        if event.note:
            _log.info("job %s: %r", job_id, event.note)
        elif not event.measures:
            known = self.progress[job_id]
            known = known if known.stage == event.stage else Progress()
            totals = (known.rows + event.rows, event.total_rows, known.edges + event.edges)
            self.progress[job_id] = Progress(event.stage, *totals, known.seconds + event.seconds)

    def _settle(self, row: Any, outcome: Outcome, delay: float) -> None:
        """Record how an attempt ended. One that an orderly stop cut short does not count."""
        if outcome.state == "queued":
            outcome = child.published(row["id"], _job_of(row), self._roots) or outcome
        counts = not self._stopping.is_set()
        if outcome.state == "queued" and counts and row["attempts"] >= self._attempts:
            error = f"{outcome.error} That was the last of {row['attempts']} attempts."
            outcome = outcome._replace(state="failed", error=error)
        reason = outcome.error if counts else "The service was stopped during the job."
        is_queued = outcome.state == "queued" and self._store.requeue(
            row["id"], reason or "", delay * counts, counts=counts
        )
        if not is_queued:
            if outcome.summary is None and self._is_cancelling(row["id"]):
                outcome = Outcome("cancelled")
            self._store.finish(row["id"], outcome)
        _log.info("job %s: %s %r", row["id"], outcome.state, outcome.error or "")


def _job_of(row: Any) -> Job:
    return Job.parse(json.loads(row["job"]))
