"""Decides whether a stage's output stays in memory or goes to scratch."""

import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from scaleclust.core.errors import ResourceError
from scaleclust.runtime.blocks import Lease
from scaleclust.storage.location import Location, explained

PROCESS_BYTES = 400e6
"""A worker that has imported and compiled everything."""
TASK_BYTES = 250e6
"""What one task may use. Blocks and shards are sized for it."""
_DASK_SPILL_SHARE = 0.6
_TRANSFER_COPIES = 1.5
_LEAST_SHARE = 0.05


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
        self.job_key = "job"
        self._scratch = scratch
        self._workers_see = workers_see
        self._ledger = _Ledger()
        self._folders = 0

    def fits(self, nbytes: float) -> bool:
        return self._ledger.held + nbytes <= self.budget

    def hold(self, nbytes: float) -> Lease:
        nbytes = min(nbytes, self.budget)
        self._ledger.add(nbytes)
        return Lease(partial(self._ledger.add, -nbytes), on_scratch=False)

    def scratch_folder(self, stage: str) -> tuple[Location, Lease] | None:
        """Return a new folder that lasts as long as its lease, if the workers share any."""
        if self._root is None:
            return None
        root, root_lease = self._root
        self._folders += 1
        folder = root / f"{self._folders}-{stage}"
        return folder, Lease(partial(_remove, folder), on_scratch=True, parent=root_lease)

    @cached_property
    def _root(self) -> tuple[Location, Lease] | None:
        # The suffix keeps two runs of one job from deleting each other's blocks.
        name = f"scaleclust-{self.job_key}-{uuid.uuid4().hex[:8]}"
        root = (self._scratch or Location.parse(tempfile.gettempdir())) / name
        lease = Lease(partial(_remove, root), on_scratch=True)
        with explained(f"use {root} as scratch space", ResourceError):
            if root.is_local:
                Path(root.path).mkdir(mode=0o777 if self._scratch else 0o700, parents=True)
            if self._workers_see(root):
                return root, lease
        if self._scratch:
            raise ResourceError(
                f"The scratch folder {self._scratch} is not shared by all workers. "
                "Give an s3:// prefix or a shared disk."
            )
        return None


def _remove(folder: Location) -> None:
    # This runs in a finaliser, where there is no one to tell.
    with suppress(ResourceError), explained("clear scratch", ResourceError):
        folder.remove()
