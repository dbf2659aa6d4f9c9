"""One Dask task: a function applied to a run of blocks, one after another."""

import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from scaleclust.core import events
from scaleclust.core.forks import fork_safe_lock
from scaleclust.runtime.refs import Context, resolve
from scaleclust.runtime.sinks import Sink


@dataclass(frozen=True, eq=False)
class Batch:
    function: Callable[..., Any]
    first_block: int
    calls: list[tuple[Any, ...]]
    sinks: tuple[Sink, ...]

    def run(self, context: Context, meter: Callable[[int, int], None]) -> list[list[Any]]:
        """Return, for each sink, what it stored of each block."""
        stored: list[list[Any]] = [[] for _ in self.sinks]
        token = events.meter.set(meter)
        try:
            with single_threaded_blas():
                for block, call in enumerate(self.calls, self.first_block):
                    meter(0, 0)
                    for values, value in zip(
                        stored, self._store(block, call, context), strict=True
                    ):
                        values.append(value)
        finally:
            events.meter.reset(token)
        return stored

    def _store(self, block: int, call: tuple[Any, ...], context: Context) -> list[Any]:
        result = self.function(*(resolve(argument, context) for argument in call))
        outputs = result if len(self.sinks) > 1 else (result,)
        return [sink.store(value, block) for sink, value in zip(self.sinks, outputs, strict=True)]


_blas_lock = fork_safe_lock()
_blas_limits: list[Any] = []


@contextmanager
def single_threaded_blas() -> Generator[None]:
    """Leave the cores to Dask, and make BLAS add in one order whatever the machine.

    BLAS's limit is process-wide, so the first to enter sets it and the last to leave lifts it.
    OpenMP's is each thread's own. GNU OpenMP hangs in a forked child unless it has just one.
    """
    with _blas_lock:
        blas, openmp = _libraries("sklearn" in sys.modules)
        _blas_limits.append(None if _blas_limits else blas.limit(limits=1))
    try:
        with openmp.limit(limits=1):
            yield
    finally:
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@cache
def _libraries(_has_sklearn: bool) -> tuple[Any, Any]:
    """Find BLAS and OpenMP, and look again once scikit-learn has brought its own."""
    import scipy.linalg  # noqa: F401 - SciPy's own BLAS must be loaded to be found
    from threadpoolctl import ThreadpoolController

    loaded = ThreadpoolController()
    return loaded.select(user_api="blas"), loaded.select(user_api="openmp")
