"""A batch as it runs on a worker."""

import os
import time
import uuid
from collections.abc import Callable, Generator, Hashable
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import distributed

from scaleclust.core import events
from scaleclust.core.events import Event
from scaleclust.runtime.batch import Batch
from scaleclust.runtime.refs import Context
from scaleclust.runtime.sinks import Parcel

PROGRESS = "scaleclust-progress"
_REPORT_SECONDS = 1.0
_IMPORT_ID = uuid.uuid4().hex


def this_process() -> str:
    return f"{_IMPORT_ID}-{os.getpid()}"


@dataclass(frozen=True, eq=False)
class Order:
    batch: Batch
    dependencies: list[Hashable]
    key: str
    engine: str
    stage: str
    driver: str = field(default_factory=this_process)


@contextmanager
def _worker_meter(order: Order, totals: list[int]) -> Generator[Callable[[int, int], None]]:
    """Add up a task's work, and now and then tell the driver and this worker's own listeners."""
    reported, reported_at = (0, 0), time.perf_counter()

    def emit() -> None:
        nonlocal reported, reported_at
        now = time.perf_counter()
        if order.driver != this_process():
            rows, edges = totals[0] - reported[0], totals[1] - reported[1]
            events.emit(Event(order.engine, order.stage, rows, edges, now - reported_at))
        reported, reported_at = tuple(totals), now

    def meter(rows: int, edges: int) -> None:
        totals[:] = totals[0] + rows, totals[1] + edges
        if time.perf_counter() - reported_at > _REPORT_SECONDS:
            distributed.get_worker().log_event(PROGRESS, [order.key, *totals])
            emit()

    yield meter
    emit()


def run_order(order: Order, *dependencies: Any) -> Parcel:
    """Return the receipt for the driver, followed by the parcels that stay."""
    context = Context(dict(zip(order.dependencies, dependencies, strict=True)))
    totals = [0, 0]
    with _worker_meter(order, totals) as meter:
        stored = list(zip(order.batch.sinks, order.batch.run(context, meter), strict=True))
    outputs = [sink.receipts(values) for sink, values in stored]
    parcels = [parcel for sink, values in stored for parcel in sink.parcels(values)]
    return Parcel([(outputs, *totals), *parcels])


def take_parcel(whole: Parcel, index: int) -> Parcel:
    return whole.values[index] if index else Parcel(whole.values[:1])
