"""Throughput counters, in the default registry, which Dask's /metrics endpoints serve."""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache
from typing import Any

from scaleclust.core.errors import ParameterError
from scaleclust.core.events import Event

_HELP = {
    "rows": "Rows that a stage has processed.",
    "edges": "Graph edges that a stage has processed.",
    "seconds": "Time in a stage: wall time on the driver and scheduler, task time on a worker.",
}
_lock = threading.Lock()


def record(event: Event) -> None:
    with _lock:
        counters = _counters()
    for quantity, counter in counters.items():
        counter.labels(event.engine, event.stage).inc(getattr(event, quantity))


@cache
def _counters() -> dict[str, Any]:
    from prometheus_client import Counter

    return {
        quantity: Counter(f"scaleclust_{quantity}", text, ["engine", "stage"])
        for quantity, text in _HELP.items()
    }


@contextmanager
def serving(port: int, host: str) -> Generator[None]:
    """Serve this process's metrics over HTTP inside the block."""
    from prometheus_client import start_http_server

    try:
        server, _ = start_http_server(port, addr=host)
    except (OSError, OverflowError) as cause:
        raise ParameterError(f"Cannot serve metrics on {host}:{port}: {cause}.") from cause
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
