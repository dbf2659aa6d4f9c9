"""Dask clients for the command line."""

import logging
import os
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster, Security

from scaleclust.core.errors import ClusterLostError, ParameterError
from scaleclust.runtime.space import new_folder
from scaleclust.storage.location import Location

_LOOPBACK = "127.0.0.1"
_HEALTH = "distributed.http.health"
# Under Dask's own threshold, glibc maps and unmaps every array of over 128 kB. Keeping
# freed memory is a quarter faster, where a worker has some to spare.
_ROOMY_BYTES = 2 * 10**9
_ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**24,
}


@contextmanager
def local_cluster(n_workers: int, memory_limit: int | None = None) -> Generator[Client]:
    with loopback_cluster(n_workers, memory_limit) as cluster, Client(cluster) as client:
        yield client


@contextmanager
def loopback_cluster(n_workers: int, memory_limit: int | None) -> Generator[LocalCluster]:
    """Start worker processes of one thread each, on loopback only and under mutual TLS.

    Whoever reaches a Dask port can run code there, and every user of the machine reaches loopback.
    The HTTP ports have no TLS, so they serve nothing but metrics and health.
    """
    # Dask's own folder has one name for all users, and it puts that on the path of imports.
    temporary = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    folder, lease = new_folder(Location(os.path.realpath(temporary)))
    allocator = _ALLOCATOR if (memory_limit or _ROOMY_BYTES) >= _ROOMY_BYTES else {}
    settings = {
        "temporary-directory": folder.path,
        "distributed.scheduler.http.routes": ["distributed.http.scheduler.prometheus", _HEALTH],
        "distributed.worker.http.routes": ["distributed.http.worker.prometheus", _HEALTH],
        # Dask would stop restarting a worker that happens to be down 15 s after one of its deaths.
        "distributed.deploy.lost-worker-timeout": "365d",
    }
    with ExitStack() as stack:
        stack.callback(lease.end)
        stack.enter_context(dask.config.set(settings | allocator))
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit or "auto",
            host=_LOOPBACK,
            # The key reaches the workers through pipes, not command lines or the environment.
            security=Security.temporary(),
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=None,  # no dashboard; the HTTP port is on the worker's host
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,  # a task's error reaches the driver
        )
        yield stack.enter_context(cluster)


@contextmanager
def remote_cluster(address: str) -> Generator[Client]:
    try:
        client = Client(address)
    except OSError as cause:
        raise ClusterLostError(f"No Dask scheduler answers at {address}. Check it.") from cause
    except (ValueError, TypeError, RuntimeError) as cause:
        raise ParameterError(f"Cannot connect to the scheduler {address}: {cause}") from cause
    with client:
        yield client
