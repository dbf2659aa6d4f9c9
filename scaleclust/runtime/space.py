"""Decides whether a stage's output stays in memory or goes to scratch."""

import ctypes
import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from scaleclust.core.errors import ResourceError
from scaleclust.runtime.blocks import Lease
from scaleclust.storage.location import Location, explained
from scaleclust.storage.scratch import make_private
from scaleclust.storage.tenancy import Tenancy, remove_abandoned

PROCESS_BYTES = 400e6
"""A worker that has imported and compiled everything."""
TASK_BYTES = 250e6
"""What one task may use. Blocks and shards are sized for it."""
_DASK_SPILL_SHARE = 0.6
_TRANSFER_COPIES = 1.5
_LEAST_SHARE = 0.05
_RUN = "scaleclust-run-"


def holding_budget(worker_memory: float, n_workers: int, n_threads: int) -> float:
    """Return how many bytes of blocks the workers can hold beside their running tasks."""
    memory = worker_memory * n_workers
    free = _DASK_SPILL_SHARE * memory - PROCESS_BYTES * n_workers - TASK_BYTES * n_threads
    return max(free / _TRANSFER_COPIES, _LEAST_SHARE * memory)


class _Ledger:
    """Kept apart from `Space`, so that blocks that outlive their job do not keep it alive."""

    held = 0.0

    def add(self, nbytes: float) -> None:
        self.held += nbytes


class Space:
    """One job's memory budget and scratch folder."""

    def __init__(
        self, budget: float, scratch: Location | None, workers_see: Callable[[Location], bool]
    ) -> None:
        self.budget = budget
        self.scratch = scratch
        self._workers_see = workers_see
        self._ledger = _Ledger()
        self._folders = 0

    def fits(self, nbytes: float) -> bool:
        return self._ledger.held + nbytes <= self.budget

    def hold(self, nbytes: float) -> Lease:
        nbytes = min(nbytes, self.budget)
        self._ledger.add(nbytes)
        return Lease(partial(self._ledger.add, -nbytes), on_scratch=False)

    @property
    def is_shared(self) -> bool:
        """Whether the workers and the driver have a scratch store in common."""
        return self._root is not None

    def scratch_folder(self, stage: str) -> tuple[Location, Lease] | None:
        """Return a new folder that lasts as long as its lease, if the workers share any."""
        if self._root is None:
            return None
        root, root_lease = self._root
        self._folders += 1
        folder = root / f"{self._folders}-{stage}"
        return folder, Lease(partial(remove, folder), on_scratch=True, parent=root_lease)

    @cached_property
    def _root(self) -> tuple[Location, Lease] | None:
        root, lease = new_folder(self.scratch)
        with explained(f"use {root} as scratch space", ResourceError):
            if self._workers_see(root):
                return root, lease
        if self.scratch:
            raise ResourceError(
                f"The scratch folder {self.scratch} is not shared by all workers. "
                "Give an s3:// prefix or a shared disk."
            )
        return None


def scratch_home(scratch: Location | None) -> Location:
    """Return the given scratch store, or else a temporary folder that is this user's alone."""
    if scratch:
        return scratch
    home = Path(tempfile.gettempdir(), f"scaleclust-{os.getuid()}")
    with explained(f"use {home} as scratch space", ResourceError):
        home.mkdir(mode=0o700, exist_ok=True)
        if (status := home.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
            raise ResourceError(f"{home} is open to other users. Remove it, or give --scratch.")
    return Location(str(home.resolve()))


def new_folder(scratch: Location | None) -> tuple[Location, Lease]:
    """Return a folder that lasts as long as its lease, or if we are killed, until the next job."""
    home = scratch_home(scratch)
    remove_abandoned(home, _RUN)
    folder = home / f"{_RUN}{uuid.uuid4().hex}"
    with explained(f"use {home} as scratch space", ResourceError):
        make_private(folder)
        tenancy = Tenancy(folder)
    return folder, Lease(partial(_vacate, folder, tenancy), on_scratch=True)


def _vacate(folder: Location, tenancy: Tenancy) -> None:
    tenancy.end()
    remove(folder)


def remove(folder: Location) -> None:
    # This runs in a finaliser, where there is no one to tell.
    with suppress(ResourceError), explained("clear scratch", ResourceError):
        folder.remove()


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed, which would count against the next stage."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
