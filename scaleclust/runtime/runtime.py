"""The passes that algorithms are written in."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from scaleclust.core import events
from scaleclust.core.arrays import even_bounds, spans
from scaleclust.core.errors import ResourceError
from scaleclust.runtime import clients, settings, shuffles, sinks, space
from scaleclust.runtime.batch import Batch, single_threaded_blas
from scaleclust.runtime.blocks import Blocks, Lease, calls, cuts_of, leases_of
from scaleclust.runtime.checkpoints import Checkpoints
from scaleclust.runtime.forecast import Phase, Resources
from scaleclust.runtime.shuffles import Hop, Shuffle
from scaleclust.runtime.sinks import Gather, Keep, Sink
from scaleclust.runtime.stage import Stage
from scaleclust.runtime.threads import ThreadScheduler, available_memory

if TYPE_CHECKING:
    from scaleclust.runtime.cluster import ClusterScheduler

Value = TypeVar("Value")

_BLOCKS_PER_BATCH = 3
_LONG_STAGE_SECONDS = 0.5
_SMALL_BYTES, _DRIVER_BYTES = 16e6, 200e6


class Runtime:
    """Calls a function once per block, on threads or on the current Dask client.

    Arguments that are `Blocks` are handed over one block per call; any other argument goes to
    every call. The function must be a plain module-level one, and must not change its arguments.
    Results come back in block order, so they never depend on the scheduler.
    """

    def __init__(self, engine: str, scheduler: "ThreadScheduler | ClusterScheduler") -> None:
        chosen = settings.current.get()
        self.engine = engine
        self.scheduler = scheduler
        self.worker_memory = chosen.memory_limit or scheduler.worker_memory
        self.space = space.Space(
            space.holding_budget(self.worker_memory, scheduler.n_workers, scheduler.n_threads),
            chosen.scratch_location,
            scheduler.sees,
        )
        self.timings: dict[str, dict[str, float]] = {}
        self._stage: Stage | None = None
        self._checkpoints: Checkpoints | None = None

    @classmethod
    @contextmanager
    def start(cls, engine: str) -> Generator["Runtime"]:
        """Run one job, whose events are labelled `engine`."""
        scheduler = _current_scheduler()
        try:
            with single_threaded_blas():
                yield (runtime := cls(engine, scheduler))
            if runtime._checkpoints:
                runtime._checkpoints.finish()
        finally:
            scheduler.close()

    @contextmanager
    def stage(self, name: str, rows: int | None = None) -> Generator[Stage]:
        """Time and report a part of the job. `events.advance` counts towards its `rows`.

        Inside another stage this does nothing, so shared routines count towards their caller.
        """
        if self._stage is not None:
            yield self._stage
            return
        try:
            with Stage.running(self.engine, name, rows, self._emit) as stage:
                self._stage = stage
                yield stage
        finally:
            self._stage = None
        if stage.seconds > _LONG_STAGE_SECONDS:
            space.return_freed_memory()
        totals = self.timings.setdefault(name, {"seconds": 0.0, "rows": 0, "edges": 0})
        for quantity in totals:
            totals[quantity] += getattr(stage, quantity)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return every call's result, on the driver."""
        return list(self.stream(function, *arguments))

    def stream(
        self, function: Callable[..., Any], *arguments: Any, each_bytes: float = 0
    ) -> Iterator[Any]:
        """Yield every call's result, so that the driver need not hold them all.

        If results are large, `each_bytes` makes it compute only a few at a time.
        """
        n_blocks = len(next(a for a in arguments if isinstance(a, Blocks)))
        at_once = max(int(_DRIVER_BYTES / max(each_bytes, 1)), self.scheduler.n_threads)
        for wave in spans(even_bounds(n_blocks, at_once)):
            some = arguments
            if at_once < n_blocks:
                members = range(wave.start, wave.stop)
                some = tuple(a.select(members) if isinstance(a, Blocks) else a for a in arguments)
            for (values,) in self._run(function, some, (Sink(),), self._cuts(some)):
                yield from values

    def sum(self, function: Callable[..., Any], *arguments: Any, each_bytes: float = 0) -> Any:
        """Add the results in block order: arrays, numbers, or tuples and lists of those."""
        return reduce(_add, self.stream(function, *arguments, each_bytes=each_bytes))

    def keep(self, function: Callable[..., Any], *arguments: Any, nbytes: float) -> Blocks:
        """Leave the results with the workers: in memory if `nbytes` fit, else in scratch."""
        return self.run(function, *arguments, into=(Keep(nbytes),))[0]

    def shuffle(
        self, function: Callable[..., Any], *arguments: Any, n_parts: int, nbytes: float
    ) -> Blocks:
        """Send the rows of every call's `Mail` to the new blocks that they are addressed to."""
        return self.run(function, *arguments, into=(Shuffle(n_parts, nbytes),))[0]

    def run(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        into: tuple[Gather | Keep | Shuffle, ...],
    ) -> list[Any]:
        """Make one pass of a function that returns a value for each destination in `into`."""
        chosen = [self._sink(request) for request in into]
        results = self._run_into(function, arguments, chosen)
        for index, request in enumerate(into):
            if isinstance(request, Shuffle):
                hop, relay = chosen[index][0].hop, partial(self._relay, request)
                chosen[index] = (Sink(), None)
                results[index] = shuffles.deliver_mail(results[index], hop, request.n_parts, relay)
        return results

    def settle(self, blocks: Blocks, nbytes: float) -> Blocks:
        """Return the blocks in a place that outlives the Dask client, if there is one for them."""
        if not self.scheduler.is_remote or not any(not x.on_scratch for x in blocks.leases):
            return blocks
        with self.stage("settle"):
            if nbytes > _SMALL_BYTES and (place := self.space.scratch_folder("settled")):
                sink = sinks.KeepInScratch(place[0])
                return self._run_into(sinks.same, (blocks,), [(sink, place[1])])[0]
            return Blocks(self.map(sinks.same, blocks)) if nbytes <= _DRIVER_BYTES else blocks

    def identify(self, fingerprint: str, parameters: dict[str, Any]) -> None:
        """Start keeping checkpoints, under a key of the input, the parameters and the release."""
        self._checkpoints = Checkpoints([self.engine, fingerprint, parameters], self.space.scratch)

    def depend_on(self, *values: Any) -> None:
        """Add a further input, as arrays or JSON values, to the key of every later checkpoint."""
        if self._checkpoints:
            self._checkpoints.depend_on(values)

    def checkpoint(self, name: str, compute: Callable[[], Value]) -> Value:
        """Return what `compute` does, or what it did in an earlier attempt at this job.

        The value may hold `Blocks`, and all that `scratch.encode` takes.
        """
        saved, save = self.progress(name)
        if saved:
            return saved[0]
        save(value := compute())
        return value

    def progress(self, name: str) -> tuple[tuple[Any] | None, Callable[[Any], None]]:
        """For a loop: return the state last saved, in a tuple, and a function that saves one."""
        if not self._checkpoints:
            return None, lambda _: None
        slot = self._checkpoints.slot(name)
        return self._checkpoints.restore(self, slot), partial(self._checkpoints.save, self, slot)

    @property
    def resources(self) -> Resources:
        scheduler = self.scheduler
        n_workers = scheduler.n_workers * scheduler.is_remote
        own = available_memory() if n_workers else scheduler.worker_memory
        return Resources(
            n_workers, scheduler.n_threads, self.worker_memory, own, self.space.scratch
        )

    def fit_to(self, phases: list[Phase]) -> None:
        """Leave the driver's arrays and the tasks the memory that they will need."""
        resources = self.resources
        self.space.budget = resources.budget(phases)
        if isinstance(self.scheduler, ThreadScheduler):
            self.scheduler.use_threads(resources.threads_that_fit(phases))

    def require(self, nbytes: float, what: str, remedy: str = "Give the workers more.") -> None:
        """Refuse to go on if one task needs more memory than a worker has."""
        if (needed := nbytes + space.PROCESS_BYTES) > self.worker_memory:
            raise ResourceError(
                f"{what} needs about {needed / 1e9:.2f} GB of memory on one worker, which has "
                f"{self.worker_memory / 1e9:.2f} GB. {remedy}"
            )

    def _run_into(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        chosen: list[tuple[Sink, Lease | None]],
    ) -> list[Any]:
        cuts = self._cuts(arguments)
        batches = list(self._run(function, arguments, tuple(sink for sink, _ in chosen), cuts))
        # Dask recomputes a lost worker's blocks from their inputs, so those must stay in scratch.
        lineage = {lease for lease in leases_of(arguments) if lease.on_scratch}
        results = []
        for index, (sink, lease) in enumerate(chosen):
            leases = ({lease} if lease else set()) | (lineage if sink.n_parcels else set())
            results.append(sink.collect([batch[index] for batch in batches], cuts, leases))
        return results

    def _run(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        into: tuple[Sink, ...],
        cuts: list[int],
    ) -> Iterator[list[list[Any]]]:
        every_call = calls(arguments)
        batches = [Batch(function, span.start, every_call[span], into) for span in spans(cuts)]
        with self.stage(function.__name__.strip("_")) as stage:  # ty: ignore[missing-attribute]
            yield from self.scheduler.run(batches, stage)

    def _cuts(self, arguments: tuple[Any, ...]) -> list[int]:
        blocks = next(argument for argument in arguments if isinstance(argument, Blocks))
        return cuts_of(arguments) or self.batch_cuts(len(blocks))

    def batch_cuts(self, n_blocks: int) -> list[int]:
        """Group blocks into tasks: enough to share out evenly, few enough to cost little."""
        threads = self.scheduler.n_threads
        per_thread = max(self.scheduler.batches_per_thread, n_blocks / _BLOCKS_PER_BATCH / threads)
        count = min(n_blocks, math.ceil(per_thread) * threads)
        return np.linspace(0, n_blocks, count + 1).round().astype(int).tolist()

    def _sink(
        self, request: Gather | Keep | Shuffle, hop: Hop | None = None
    ) -> tuple[Any, Lease | None]:
        if isinstance(request, Gather):
            return Sink(), None
        stage, is_remote = self._stage.name if self._stage else "blocks", self.scheduler.is_remote
        place = None if self.space.fits(request.nbytes) else self.space.scratch_folder(stage)
        # Workers that share no scratch store hold it all, and Dask spills to their own disks.
        lease = place[1] if place else self.space.hold(request.nbytes)
        if isinstance(request, Keep):
            in_memory = sinks.KeepOnWorkers() if is_remote else sinks.KeepHere()
            return sinks.KeepInScratch(place[0]) if place else in_memory, lease
        if is_remote and not place:
            hop = hop or Hop.first(request.n_parts, shuffles.MOST_HOLES_ON_WORKERS)
            return shuffles.SortOnWorkers(hop, self.batch_cuts(hop.n_holes)), lease
        hop = hop or Hop.first(request.n_parts, shuffles.MOST_HOLES)
        return shuffles.SortInScratch(hop, place[0]) if place else shuffles.SortHere(hop), lease

    def _relay(self, request: Shuffle, pieces: Blocks, hop: Hop) -> shuffles.Pigeonholes:
        return self._run_into(shuffles.joined_mail, (pieces,), [self._sink(request, hop)])[0]

    def _emit(self, event: events.Event) -> None:
        events.emit(event)
        self.scheduler.relay(event)


def _current_scheduler() -> "ThreadScheduler | ClusterScheduler":
    if (client := clients.current()) is None:
        return ThreadScheduler(settings.current.get().threads)
    from scaleclust.runtime.cluster import ClusterScheduler

    return ClusterScheduler(client)


def _add(total: Any, term: Any) -> Any:
    if not isinstance(total, tuple | list):
        return total + term
    sums = [_add(a, b) for a, b in zip(total, term, strict=True)]
    return getattr(total, "_make", type(total))(sums)
