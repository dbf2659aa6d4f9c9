"""Where a job runs, which the command or the operator decides."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from scaleclust.core.errors import ParameterError
from scaleclust.runtime.settings import parse_memory, resources
from scaleclust.telemetry import prometheus
from scaleclust.telemetry.progress import show_progress


@dataclass(frozen=True, kw_only=True)
class Where:
    scheduler: str | None = None
    """The address of a Dask scheduler. By default the job runs on this process's threads."""
    workers: int | None = None
    """Start a local cluster of this many worker processes, on loopback only."""
    threads: int | None = None
    """How many threads to use without a cluster. By default, one for each core."""
    memory_limit: str | None = None
    """The memory of each worker, or of this process if there are none, such as 2GB."""
    scratch: str | None = None
    """A folder or s3:// prefix, shared by the workers, for what does not fit in memory."""
    metrics_port: int | None = None
    """Serve Prometheus metrics on this port while the job runs."""
    metrics_host: str = "127.0.0.1"
    """The address on which to serve metrics."""
    metrics_file: str | None = None
    """Write Prometheus metrics to this file when the job ends."""
    checkpoint_seconds: float | None = None
    """Save a finished stage if this much work would be lost without it. By default 5."""
    quiet: bool = False
    """Show no progress."""

    def check(self) -> None:
        if self.workers is not None and (self.scheduler or self.workers < 1):
            raise ParameterError("Give either --scheduler, or --workers with 1 or more.")
        with resources(memory_limit=self.memory_limit, threads=self.threads):
            pass

    @contextmanager
    def running(self) -> Generator[None]:
        self.check()
        limit = parse_memory(self.memory_limit) if self.memory_limit else None
        with ExitStack() as stack:
            enter = stack.enter_context
            enter(
                resources(
                    scratch=self.scratch,
                    memory_limit=limit,
                    threads=self.threads,
                    checkpoint_seconds=self.checkpoint_seconds,
                )
            )
            if self.metrics_file:
                enter(prometheus.writing(self.metrics_file))
            if self.metrics_port is not None:
                enter(prometheus.serving(self.metrics_port, self.metrics_host))
            if self.scheduler or self.workers:
                from scaleclust.runtime import connect

                if self.scheduler:
                    enter(connect.remote_cluster(self.scheduler))
                elif self.workers:
                    enter(connect.local_cluster(self.workers, limit))
            if not self.quiet:
                enter(show_progress())
            yield
