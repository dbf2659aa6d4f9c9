"""Batches on the workers of a `distributed.Client`."""

import os
import time
import uuid
import warnings
from collections import deque
from collections.abc import Generator, Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import distributed
import psutil
from distributed.comm import CommClosedError

from scaleclust.core import events
from scaleclust.core.errors import ClusterLostError, ResourceError
from scaleclust.core.events import Event
from scaleclust.runtime import clients
from scaleclust.runtime.batch import Batch
from scaleclust.runtime.refs import (
    Call,
    Context,
    Deferred,
    Dependency,
    DriverCall,
    Remote,
    Reused,
)
from scaleclust.runtime.sinks import Parcel
from scaleclust.runtime.stage import Stage
from scaleclust.runtime.worker import PROGRESS, Order, run_order, take_parcel, this_process
from scaleclust.storage.location import Location

WORKER_WAIT_SECONDS = 300
_RELAYED = "scaleclust-events"
_CENSUS_SECONDS = 5.0
_running: dict[str, "_Running"] = {}


class ClusterScheduler:
    is_remote = True
    batches_per_thread = 2

    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        workers = self._census()
        unlimited = psutil.virtual_memory().total // self.n_workers
        self.worker_memory = min(worker["memory_limit"] or unlimited for worker in workers)
        with self._scheduler_needed():
            self._scheduler_is_here = client.run_on_scheduler(this_process) == this_process()
            client.subscribe_topic(PROGRESS, _on_progress)
            if not self._scheduler_is_here:
                client.register_plugin(_Relay())

    def _census(self) -> list[dict[str, Any]]:
        """Count the workers, who may have joined or left."""
        with self._scheduler_needed():
            while not (workers := self._client.scheduler_info(n_workers=-1)["workers"]):
                self._require_workers()
        self.n_workers, self._counted_at = len(workers), time.monotonic()
        self.n_threads = sum(worker["nthreads"] for worker in workers.values())
        return list(workers.values())

    def run(self, batches: list[Batch], stage: Stage) -> Iterator[list[list[Any]]]:
        """Yield each batch's outputs in order. Few are in flight, to bound the driver's memory."""
        in_flight: deque[_Running] = deque()
        try:
            for batch in batches:
                if time.monotonic() > self._counted_at + _CENSUS_SECONDS:
                    self._census()
                with self._scheduler_needed():
                    in_flight.append(self._submit(batch, stage))
                while len(in_flight) >= 3 * self.n_threads:
                    yield self._finish(in_flight.popleft())
            while in_flight:
                yield self._finish(in_flight.popleft())
        except Exception:
            # Dask cannot stop a running task, and none may write while the caller clears up.
            with suppress(Exception):
                distributed.wait([running.receipt for running in in_flight], timeout=60)
            raise
        finally:
            for running in in_flight:
                _running.pop(running.key, None)

    def _submit(self, batch: Batch, stage: Stage) -> "_Running":
        futures: dict[Hashable, Any] = {}
        sent: dict[int, Any] = {}
        calls = [tuple(self._send(a, futures, sent) for a in call) for call in batch.calls]
        suffix = uuid.uuid4().hex
        key = f"{stage.name}-{suffix}"
        order = Order(replace(batch, calls=calls), list(futures), key, stage.engine, stage.name)
        with warnings.catch_warnings():
            # By value is deliberate: unlike scattered data, it outlives the loss of a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            whole = self._client.submit(run_order, order, *futures.values(), key=key)
        count = sum(sink.n_parcels for sink in batch.sinks)
        parts = [
            self._client.submit(
                take_parcel, whole, index, key=(f"unpack-{suffix}", index), priority=1
            )
            for index in range(count + 1 if count else 0)
        ]
        _running[key] = _Running(key, batch, stage, parts[0] if parts else whole, parts[1:])
        return _running[key]

    def _send(self, value: Any, futures: dict[Hashable, Any], sent: dict[int, Any]) -> Any:
        """Return the form of an argument that can travel, noting the futures that it needs."""
        if id(value) in sent:
            return sent[id(value)]
        match value:
            case DriverCall():
                result = value.resolve(Context())
            case Call(function, arguments):
                result = Call(function, tuple(self._send(a, futures, sent) for a in arguments))
            case Reused():
                result = replace(value, ref=self._send(value.ref, futures, sent))
            case Remote(future) if future.client is not self._client:
                result = value.resolve(Context())
            case Remote(future):
                futures[future.key], result = future, Dependency(future.key)
            case Deferred(array, rows):
                future = self._client.compute(array[rows])
                futures[future.key], result = future, Dependency(future.key)
            case _:
                return value
        return sent.setdefault(id(value), result)

    def _finish(self, running: "_Running") -> list[list[Any]]:
        try:
            with self._scheduler_needed():
                receipt = self._result(running.receipt)
        finally:
            del _running[running.key]
        outputs, rows, edges = receipt.values[0]
        running.reach(rows, edges)
        parcels = map(_OnWorker, running.parcels)
        return [
            [*islice(parcels, sink.n_parcels), *values]
            for sink, values in zip(running.batch.sinks, outputs, strict=True)
        ]

    def _result(self, future: Any) -> Parcel:
        while not future.done():
            with suppress(TimeoutError):
                distributed.wait(future, timeout=5)
                break
            self._require_workers()
        try:
            return future.result()
        except distributed.KilledWorker as cause:
            raise ResourceError(
                f"Workers died repeatedly in task {cause.task}, most often from lack of memory. "
                "Give each worker more memory or fewer threads."
            ) from cause

    @contextmanager
    def _scheduler_needed(self) -> Generator[None]:
        """A client that has lost its scheduler fails in many ways."""
        try:
            if self._client.status != "running":
                raise CancelledError
            yield
        except Exception as cause:
            is_lost = isinstance(cause, CancelledError | CommClosedError)
            if not is_lost and self._client.status == "running":
                raise
            raise ClusterLostError(
                "The Dask scheduler was lost, or cancelled the job. Once it is back, run the same "
                "job again: it resumes."
            ) from cause

    def _require_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise ClusterLostError(
                f"The Dask cluster has had no worker for {WORKER_WAIT_SECONDS} s. Start some."
            ) from None

    def sees(self, folder: Location) -> bool:
        """Return whether every worker finds what the driver writes in a folder."""
        if not folder.is_local:
            return True
        marker = folder / uuid.uuid4().hex
        marker.write(b"")
        try:
            # A worker that dies meanwhile has no say.
            with self._scheduler_needed():
                answers = self._client.run(os.path.exists, marker.path, on_error="ignore")
            return all(answers.values())
        finally:
            Path(marker.path).unlink()

    def relay(self, event: Event) -> None:
        """Repeat an event in the scheduler's process, for its /metrics."""
        if not self._scheduler_is_here and self._client.status == "running":
            # A lost scheduler is reported by the task that waits for it.
            with suppress(OSError, RuntimeError):
                self._client.log_event(_RELAYED, asdict(event))

    def close(self) -> None:
        pass


class _OnWorker(Remote):
    def resolve(self, context: Context) -> Any:
        if clients.is_inherited(self.future.client):
            raise ResourceError(
                "These values are held by the Dask workers of the process that forked this one. "
                "Save the result there, and load it here."
            )
        return super().resolve(context)


class _Relay(distributed.SchedulerPlugin):
    name, idempotent = "scaleclust-relay", True

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == _RELAYED:
            events.emit(Event(**msg))


@dataclass
class _Running:
    key: str
    batch: Batch
    stage: Stage
    receipt: Any
    parcels: list[Any]
    rows: int = 0
    edges: int = 0

    def reach(self, rows: int, edges: int) -> None:
        """Count only new ground, so that a task that runs twice counts once."""
        rows, edges = max(rows - self.rows, 0), max(edges - self.edges, 0)
        self.rows, self.edges = self.rows + rows, self.edges + edges
        self.stage.count(rows, edges)


def _on_progress(event: tuple[float, Any]) -> None:
    key, rows, edges = event[1]
    if running := _running.get(key):
        running.reach(rows, edges)
