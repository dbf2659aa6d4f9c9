"""Throughput counters, in the default registry, which Dask's /metrics endpoints serve."""

import math
import os
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from scaleclust.core.errors import ParameterError
from scaleclust.core.events import Event
from scaleclust.core.forks import fork_safe_lock

_HELP = {
    "rows": "Rows that a stage has processed.",
    "edges": "Graph edges that a stage has processed.",
    "seconds": "Time in a stage: wall time on the driver and scheduler, task time on a worker.",
}
_lock = fork_safe_lock()


def record(event: Event) -> None:
    # Held throughout, so that no fork finds a counter's own lock taken.
    with _lock:
        counters, quality = _counters(), _quality()
        if event.note or event.measures:
            for measure, value in (event.measures or {}).items():
                quality.labels(event.engine, measure).set(math.nan if value is None else value)
            return
        for quantity, counter in counters.items():
            counter.labels(event.engine, event.stage).inc(getattr(event, quantity))


@cache
def _counters() -> dict[str, Any]:
    from prometheus_client import Counter

    return {
        quantity: Counter(f"scaleclust_{quantity}", text, ["engine", "stage"])
        for quantity, text in _HELP.items()
    }


@cache
def _quality() -> Any:
    from prometheus_client import Gauge

    return Gauge("scaleclust_quality", "A measure of the latest result.", ["engine", "measure"])


@contextmanager
def writing(path: str) -> Generator[None]:
    """Write this process's metrics at the end of the block, for node_exporter to collect."""
    from prometheus_client import CollectorRegistry, write_to_textfile

    if not os.access(Path(path).parent, os.W_OK):
        raise ParameterError(f"Cannot write metrics to {path}. Name a file in a writable folder.")
    try:
        yield
    finally:
        ours = CollectorRegistry()
        for collector in (*_counters().values(), _quality()):
            ours.register(collector)
        write_to_textfile(path, ours)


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


class Family(NamedTuple):
    """A metric whose samples are worked out at each scrape."""

    name: str
    kind: Literal["gauge", "counter", "histogram"]
    text: str
    samples: list[tuple[str, dict[str, str], float]]
    """Each one's suffix to the name, labels and value."""


def exposition(families: list[Family]) -> tuple[bytes, str]:
    """Return this process's metrics, followed by these, and their content type."""
    from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest

    metrics = [Metric(family.name, family.text, family.kind) for family in families]
    for metric, family in zip(metrics, families, strict=True):
        for suffix, labels, value in family.samples:
            metric.add_sample(family.name + suffix, labels, value)
    collector: Any = SimpleNamespace(collect=lambda: metrics)
    return generate_latest() + generate_latest(collector), CONTENT_TYPE_LATEST
