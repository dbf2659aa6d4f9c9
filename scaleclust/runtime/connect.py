"""Dask clients for the command line."""

import logging
from collections.abc import Generator
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster

from scaleclust.core.errors import ClusterLostError, ParameterError

_LOOPBACK = "127.0.0.1"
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
    """Start worker processes of one thread each, on loopback only.

    Whoever reaches a Dask port can run code there, and Dask's own defaults open some to all.
    """
    routes = ["distributed.http.scheduler.prometheus", "distributed.http.health"]
    allocator = _ALLOCATOR if (memory_limit or _ROOMY_BYTES) >= _ROOMY_BYTES else {}
    settings = {
        "distributed.scheduler.http.routes": routes,
        # Dask would stop restarting a worker that happens to be down 15 s after one of its deaths.
        "distributed.deploy.lost-worker-timeout": "365d",
    }
    with (
        dask.config.set(settings | allocator),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit or "auto",
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,  # a task's error reaches the driver
        ) as cluster,
    ):
        yield cluster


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
