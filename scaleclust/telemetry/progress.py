"""Progress on standard error: bars on a terminal or in a notebook, log lines elsewhere."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress
from rich.console import Console

from scaleclust.core.events import Event, listening
from scaleclust.core.forks import in_this_process

_LOG_SECONDS = 5.0


@contextmanager
def show_progress() -> Generator[None]:
    """Show the progress of the jobs run inside a ``with`` block, but not a forked child's."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    if not (console.is_terminal or console.is_jupyter):
        with listening(in_this_process(_Log(console.print))):
            yield
        return
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[work]}"),
    )
    display = progress.Progress(*columns, console=console)
    with display, listening(in_this_process(_Bars(display))):
        yield


@dataclass
class _Tally:
    rows: int = 0
    edges: int = 0
    seconds: float = 0.0
    logged_at: float = 0.0

    def add(self, event: Event) -> None:
        self.rows += event.rows
        self.edges += event.edges
        self.seconds += event.seconds

    def __str__(self) -> str:
        counts = [f"{n:,} {unit}" for n, unit in ((self.rows, "rows"), (self.edges, "edges")) if n]
        return ", ".join([f"{self.seconds:.2f} s", *counts])


class _Log:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._tally = _Tally()

    def __call__(self, event: Event) -> None:
        tally = self._tally
        tally.add(event)
        if event.note:
            self._write(f"{event.engine}: {event.note}")
        elif event.finished:
            self._write(f"{event.engine}: {event.stage} done: {tally}")
            self._tally = _Tally()
        elif tally.seconds >= tally.logged_at + _LOG_SECONDS:
            share = f" {tally.rows / event.total_rows:.0%}" if event.total_rows else ""
            self._write(f"{event.engine}: {event.stage}{share}: {tally}")
            tally.logged_at = tally.seconds


class _Bars:
    def __init__(self, display: progress.Progress) -> None:
        self._display = display
        self._bars: dict[str, tuple[progress.TaskID, _Tally]] = {}

    def __call__(self, event: Event) -> None:
        if event.measures:
            return
        if event.note:
            self._display.console.print(event.note)
            return
        if event.stage not in self._bars:
            bar = self._display.add_task(event.stage, total=event.total_rows, work="")
            self._bars[event.stage] = (bar, _Tally())
        bar, tally = self._bars[event.stage]
        tally.add(event)
        if event.finished:
            self._display.update(bar, total=1, completed=1, work=str(tally))
        else:
            self._display.update(bar, completed=tally.rows, work=str(tally))
