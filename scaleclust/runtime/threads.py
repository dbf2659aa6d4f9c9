"""Batches on Dask's threaded scheduler, in this process."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask.system
import dask.threaded
import psutil
from dask.task_spec import Task

from scaleclust.core.events import Event
from scaleclust.runtime.batch import Batch
from scaleclust.runtime.refs import Context
from scaleclust.runtime.space import PROCESS_BYTES
from scaleclust.runtime.stage import Stage
from scaleclust.storage.location import Location

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class ThreadScheduler:
    is_remote = False
    n_workers = 1
    batches_per_thread = 16

    def __init__(self, threads: int | None) -> None:
        self.n_threads = threads or dask.system.CPU_COUNT
        self.worker_memory = available_memory()
        self._pool = ThreadPoolExecutor(self.n_threads, "scaleclust")

    def run(self, batches: list[Batch], stage: Stage) -> Iterator[list[list[Any]]]:
        """Yield each batch's outputs in order. One graph at a time bounds what waits here."""
        stopped = threading.Event()

        def meter(rows: int, edges: int) -> None:
            if stopped.is_set():
                raise CancelledError
            stage.count(rows, edges)

        width = self.batches_per_thread * self.n_threads
        for first in range(0, len(batches), width):
            keys = [(stage.name, i) for i in range(first, min(first + width, len(batches)))]
            graph = {key: Task(key, partial(_run, batches[key[1]], meter)) for key in keys}
            try:
                yield from dask.threaded.get(graph, keys, pool=self._pool)
            except (Exception, KeyboardInterrupt, SystemExit):
                # No task may go on writing while the caller clears up after the error.
                stopped.set()
                self.close()
                self._pool = ThreadPoolExecutor(self.n_threads, "scaleclust")
                raise

    def use_threads(self, count: int) -> None:
        self._pool.shutdown()
        self.n_threads, self._pool = count, ThreadPoolExecutor(count, "scaleclust")

    def sees(self, _folder: Location) -> bool:
        return True

    def relay(self, _event: Event) -> None:
        pass

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _run(batch: Batch, meter: Any) -> list[list[Any]]:
    return batch.run(Context(), meter)


def _forget_pools() -> None:
    """Dask keeps its pools across a fork, where a lazy output would wait for their lost threads."""
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()
    dask.threaded.pools_lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_pools)


def available_memory() -> int:
    """Return what this process could have in all, counting what it has for its imports."""
    limits = [psutil.virtual_memory().available + int(PROCESS_BYTES)]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
