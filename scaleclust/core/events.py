"""Progress events. Stages emit them; bars, log lines and metrics listen."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """What a stage has done since its previous event."""

    engine: str
    stage: str
    rows: int = 0
    edges: int = 0
    seconds: float = 0.0
    total_rows: int | None = None
    finished: bool = False
    note: str = ""
    measures: dict[str, float | None] | None = None
    """The quality of a finished result."""


Listener = Callable[[Event], None]

_listeners: list[Listener] = []
meter: ContextVar[Callable[[int, int], None] | None] = ContextVar("meter", default=None)


def subscribe(listener: Listener) -> None:
    """Send every event of this process to `listener` from now on."""
    _listeners.append(listener)


@contextmanager
def listening(listener: Listener) -> Generator[None]:
    """Send every event of this process to `listener` inside the block."""
    subscribe(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit(event: Event) -> None:
    for listener in tuple(_listeners):
        listener(event)


def advance(rows: int = 0, edges: int = 0) -> None:
    """Count finished work towards the running stage, from a task or from the driver."""
    if (count := meter.get()) is not None:
        count(int(rows), int(edges))
