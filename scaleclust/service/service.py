"""What the service does for its requests."""

import json
import subprocess
import sys
import threading
from typing import Any

from scaleclust.core.errors import NotAResultError, ParameterError, ResourceError
from scaleclust.jobs.job import PATHS, Job
from scaleclust.jobs.paths import Roots
from scaleclust.jobs.where import Where
from scaleclust.service.child import written_by
from scaleclust.service.settings import Settings
from scaleclust.service.store import State, Store
from scaleclust.service.supervisor import Supervisor
from scaleclust.service.views import JobPage, JobStatus

_REPORTS_KEPT = 100


class Service:
    def __init__(self, settings: Settings, where: Where) -> None:
        private = [settings.state, *filter(None, [settings.token_file])]
        self.settings, self.longest_gaps = settings, settings.longest_gaps()
        self.roots = Roots.parse(settings.root, settings.read_root, private)
        self.store = Store(settings.state)
        self.store.expect(list(self.longest_gaps))
        self.supervisor = Supervisor(
            self.store, self.roots, where, settings.concurrency, settings.attempts
        )
        self._reporting = threading.Lock()

    def submit(self, job: Job, key: str | None, schedule: str | None) -> tuple[JobStatus, bool]:
        """Check a job and queue it, and say if it is new. Its paths are checked again on use."""
        job.estimator()
        if not all(
            text.isprintable() for text in (job.key or "", job.ids or "", *(job.columns or ()))
        ):
            raise ParameterError("A key or column name holds a character that cannot be printed.")
        dated = job.dated()
        for name in PATHS:
            if (path := getattr(dated, name)) is not None and name != "ids":
                self.roots.resolve(path, for_writing=name == "output")
        if dated.ids and ("/" in dated.ids or ".." in dated.ids):
            self.roots.resolve(dated.ids)
        row, is_new = self.store.add(
            job.as_json(), dated.as_json(), key, schedule, self.settings.queue_limit
        )
        self.supervisor.wake()
        return self._status(row), is_new

    def status(self, job_id: str) -> JobStatus | None:
        return self._status(row) if (row := self.store.get(job_id)) else None

    def page(self, limit: int, before: int | None, state: State | None) -> JobPage:
        rows = self.store.page(limit + 1, before, state)
        following = rows[limit - 1]["number"] if len(rows) > limit else None
        return JobPage(jobs=list(map(self._status, rows[:limit])), next=following)

    def report(self, job_id: str) -> bytes:
        """Make a job's report when it is first asked for, in a process that spares ours."""
        folder = self.settings.state / "reports"
        with self._reporting:
            if not (file := folder / f"{job_id}.html").exists():
                path = self.roots.to_read(json.loads(self.store.summary(job_id) or "")["path"])
                if written_by(path) != job_id:
                    raise NotAResultError("Another job has since replaced this job's result.")
                command = [sys.executable, "-P", "-m", "scaleclust", "report", path, str(file)]
                made = subprocess.run(command, capture_output=True, text=True, check=False)
                if made.returncode:
                    reason = made.stderr.strip().rpartition("\n")[2]
                    raise ResourceError(f"The report could not be made: {reason}")
                for old in sorted(folder.iterdir(), key=lambda each: each.stat().st_mtime)[
                    :-_REPORTS_KEPT
                ]:
                    old.unlink()
            return file.read_bytes()

    def _status(self, row: Any) -> JobStatus:
        return JobStatus.of(row, self.supervisor.progress.get(row["id"]))
