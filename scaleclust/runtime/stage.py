"""A named part of a job, which turns counted work into events."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

from scaleclust.core.events import Event, meter

_HEARTBEAT_SECONDS = 0.5


class Stage:
    """Emits an event at its start, at its end, and on a heartbeat in between."""

    def __init__(
        self, engine: str, name: str, total_rows: int | None, emit: Callable[[Event], None]
    ) -> None:
        self.engine, self.name, self.total_rows = engine, name, total_rows
        self.rows = self.edges = 0
        self.seconds = 0.0
        self._emit = emit
        self._lock = threading.Lock()
        self._reported = (0, 0)
        self._started = time.perf_counter()
        self._finished = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._report()
        self._heartbeat.start()

    @classmethod
    @contextmanager
    def running(cls, *arguments: Any) -> Generator["Stage"]:
        """Start a stage, towards which `events.advance` counts inside the block."""
        stage = cls(*arguments)
        token = meter.set(stage.count)
        try:
            yield stage
        finally:
            meter.reset(token)
            stage.finish()

    def count(self, rows: int, edges: int) -> None:
        with self._lock:
            self.rows += rows
            self.edges += edges

    def finish(self) -> None:
        self._finished.set()
        self._heartbeat.join()
        self._report(finished=True)

    def _beat(self) -> None:
        while not self._finished.wait(_HEARTBEAT_SECONDS):
            self._report()

    def _report(self, *, finished: bool = False) -> None:
        with self._lock:
            rows, edges = self.rows - self._reported[0], self.edges - self._reported[1]
            self._reported = (self.rows, self.edges)
        seconds = time.perf_counter() - self._started - self.seconds
        self.seconds += seconds
        self._emit(Event(self.engine, self.name, rows, edges, seconds, self.total_rows, finished))
