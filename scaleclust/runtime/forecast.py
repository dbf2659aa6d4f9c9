"""From what a job's phases demand, and the resources at hand, to what it will use."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from scaleclust.runtime import space
from scaleclust.storage.location import Location

_DRIVER_BYTES = 400e6
"""A driver that has imported everything, with the scheduler of a local cluster."""
_COPIES_ON_WORKERS = 1.4
_UNRETURNED_BYTES = 170e6
"""What a worker's allocator keeps of the memory that tasks have freed."""
_SURELY_NEEDED = 0.7
"""A job is refused only if this share of what its forecast cannot do without is too much."""


class Phase(NamedTuple):
    held: tuple[float, ...] = ()
    """The bytes of each set of blocks that is alive, oldest first. Each is in memory or scratch."""
    task: float = 0
    """The bytes that one running task takes."""
    driver: float = 0
    seconds: float = 0
    """The work that threads share, on one core of the machine in docs/benchmarks.md."""
    serial_seconds: float = 0
    passes: float = 0
    """How often it reads the input."""
    saved: float = 0
    """The bytes of its checkpoint."""


class Resources(NamedTuple):
    n_workers: int
    """0 if the driver's own threads do the work."""
    n_threads: int
    worker_memory: float
    driver_memory: float
    scratch: Location | None

    def threads_that_fit(self, phases: list[Phase]) -> int:
        """One process uses fewer threads than cores if its memory is short."""
        if self.n_workers:
            return self.n_threads
        room = self.worker_memory - space.PROCESS_BYTES
        return max(int(min(self.n_threads, *((room - p.driver) / (p.task + 1) for p in phases))), 1)

    def budget(self, phases: list[Phase]) -> float:
        reserved = 0 if self.n_workers else max(phase.driver for phase in phases)
        memory = max(self.worker_memory - reserved, space.PROCESS_BYTES)
        return space.holding_budget(memory, max(self.n_workers, 1), self.threads_that_fit(phases))


@dataclass(frozen=True)
class Forecast:
    """Peaks in bytes. With no workers, both memories are those of the one process."""

    worker_memory: float
    driver_memory: float
    scratch: float
    seconds: float
    streams: bool
    """Whether some blocks go to scratch, or the input is read again, for lack of memory."""
    shortfalls: list[str]
    """Why the job cannot run, if it cannot."""


class Pace(NamedTuple):
    slowness: float = 1.0
    """This machine's time for a product of matrices, over that of the benchmarks' machine."""
    read_seconds: float = 0.0
    """One core's time to read the whole input."""


def forecast(phases: list[Phase], input_bytes: float, resources: Resources, pace: Pace) -> Forecast:
    """Place each phase's blocks as the runtime would, and take the peaks."""
    budget, threads = resources.budget(phases), resources.threads_that_fit(phases)
    workers, holds_input = max(resources.n_workers, 1), 2 * input_bytes <= budget
    worker, driver, scratch, saved, streams = 0.0, 0.0, 0.0, 0.0, not holds_input
    for phase in phases:
        held, spilled = input_bytes * holds_input, 0.0
        for nbytes in phase.held:
            held, spilled = (
                (held + nbytes, spilled) if held + nbytes <= budget else (held, spilled + nbytes)
            )
        beside = held * _COPIES_ON_WORKERS / workers if resources.n_workers else held + phase.driver
        working = phase.task * threads / workers + beside
        unreturned = min(_UNRETURNED_BYTES, working / 2) if resources.n_workers else 0
        worker = max(worker, space.PROCESS_BYTES + working + unreturned)
        driver, scratch = max(driver, _DRIVER_BYTES + phase.driver), max(scratch, spilled + saved)
        # What is in scratch already is linked into a checkpoint, and not copied.
        saved += phase.saved * (phase.saved <= budget)
        streams |= spilled > 0
    reads = 1 if holds_input else sum(phase.passes for phase in phases)
    shared = pace.slowness * sum(phase.seconds for phase in phases) + reads * pace.read_seconds
    return Forecast(
        worker_memory=worker,
        driver_memory=driver if resources.n_workers else worker,
        scratch=scratch,
        seconds=shared / threads + pace.slowness * sum(phase.serial_seconds for phase in phases),
        streams=streams,
        shortfalls=_shortfalls(phases, resources, threads / workers, max(scratch - saved, 0)),
    )


def _shortfalls(
    phases: list[Phase], resources: Resources, threads: float, scratch: float
) -> list[str]:
    tasks = max(phase.task * threads + phase.driver * (not resources.n_workers) for phase in phases)
    process = f"Each worker of {threads:.0f} thread(s)" if resources.n_workers else "This process"
    needs = [(process, "memory", space.PROCESS_BYTES, tasks, resources.worker_memory)]
    if resources.n_workers:
        per_row = max(phase.driver for phase in phases)
        needs.append(("The driver", "memory", _DRIVER_BYTES, per_row, resources.driver_memory))
    # Workers that share no scratch store with the driver spill to disks that it cannot see.
    is_known = resources.scratch or not resources.n_workers
    if scratch and is_known and (home := space.scratch_home(resources.scratch)).is_local:
        folder = next(each for each in (Path(home.path), *Path(home.path).parents) if each.exists())
        needs.append(
            (f"The scratch folder {home}", "space", 0, scratch, shutil.disk_usage(folder).free)
        )
    return [
        f"{who} would need about {(fixed + varying) / 1e9:.2f} GB of {what}, "
        f"and has {there / 1e9:.2f} GB."
        for who, what, fixed, varying, there in needs
        if fixed + _SURELY_NEEDED * varying > there
    ]
