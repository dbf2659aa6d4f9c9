"""One attempt at a job, in a process of its own. It is the Dask driver."""

import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from scaleclust.core import events
from scaleclust.core.errors import ClusterLostError, GateError, ScaleclustError, ScaleclustWarning
from scaleclust.jobs.job import Job
from scaleclust.jobs.paths import Roots
from scaleclust.jobs.run import rejected, run_job
from scaleclust.jobs.where import Where
from scaleclust.reports.summary import summarise
from scaleclust.service.store import Outcome
from scaleclust.storage.location import Location, confined, without_secrets
from scaleclust.storage.results import StoredResult

GRACE_SECONDS = 10.0
_NICENESS = 10


def attempt(pipe: Connection, job_id: str, job: Job, roots: Roots, where: Where) -> None:
    """Send events, and then an `Outcome`. Its state is queued if another attempt may succeed."""
    _become_child(pipe)
    lock = threading.Lock()

    def send(message: Any) -> None:
        with lock, suppress(OSError):
            pipe.send(message)

    try:
        with warnings.catch_warnings(record=True) as caught, events.listening(send):
            warnings.simplefilter("default", ScaleclustWarning)
            outcome = published(job_id, job, roots) or _run(job_id, job, roots, where)
    except SystemExit:
        outcome = None
    # This process ends without its exit handlers, so scratch must be let go of here.
    gc.collect()
    if outcome:
        ours = (str(each.message) for each in caught if each.category is ScaleclustWarning)
        send(outcome._replace(warnings=tuple(ours)))


def published(job_id: str, job: Job, roots: Roots) -> Outcome | None:
    """Return the outcome if some attempt at this very job has published its result."""
    for output in (job.output, rejected(job.output)):
        with suppress(ScaleclustError):
            if written_by(path := roots.to_read(output)) == job_id:
                summary: dict[str, Any] = summarise(path) | {"path": output}
                if failed := summary["failed_gates"]:
                    return Outcome(
                        "failed", GateError.exit_status, str(GateError(output, failed)), summary
                    )
                return Outcome("succeeded", 0, None, summary)
    return None


def written_by(path: str) -> str | None:
    notes = StoredResult.open(Location.parse(path)).attributes.get("notes")
    return notes.get("job_id") if isinstance(notes, dict) else None


def _run(job_id: str, job: Job, roots: Roots, where: Where) -> Outcome:
    try:
        with where.running(), confined(roots):
            run_job(job, job_id)
        failure = Outcome(
            "failed", 1, "The result was replaced or removed as soon as it was written."
        )
    except ScaleclustError as error:
        state = "queued" if isinstance(error, ClusterLostError) else "failed"
        failure = Outcome(state, error.exit_status, without_secrets(str(error)))
    except Exception as error:
        logging.getLogger(__name__).error("%s", without_secrets(traceback.format_exc()))
        failure = Outcome("failed", 1, without_secrets(f"{type(error).__name__}: {error}"))
    # An earlier attempt that outlived its service may have won the race for the output.
    return published(job_id, job, roots) or failure


def _become_child(pipe: Connection) -> None:
    def end_with_the_service() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    def unwind(number: int, _frame: Any) -> None:
        signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    # The service decides what Ctrl-C means, and its answers come before our arithmetic.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, unwind)
    os.nice(_NICENESS)
    threading.Thread(target=end_with_the_service, daemon=True).start()
