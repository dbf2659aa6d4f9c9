"""Where a job runs. None of this changes its result."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from scaleclust.core.errors import ParameterError
from scaleclust.storage.location import Location


class Settings(NamedTuple):
    scratch_location: Location | None = None
    memory_limit: int | None = None
    threads: int | None = None
    checkpoint_seconds: float = 5.0


current: ContextVar[Settings] = ContextVar("settings", default=Settings())  # noqa: B039


@contextmanager
def resources(
    *,
    scratch: str | os.PathLike[str] | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    checkpoint_seconds: float | None = None,
) -> Generator[None]:
    """Set the resources of the jobs started inside a ``with`` block.

    Parameters
    ----------
    scratch
        A folder or ``s3://`` prefix, reachable by every worker, for what does not fit in memory.
        By default, a temporary folder.
    memory_limit
        The memory of this process, or of each worker, such as ``"2GB"``. By default, what the
        machine or the workers report.
    threads
        How many threads to use when there is no Dask client. By default, one for each core.
    checkpoint_seconds
        A finished stage is saved if at least this much work would be lost without it. By default 5.
    """
    if threads is not None and threads < 1:
        raise ParameterError(f"threads is {threads}; give 1 or more.")
    outer = current.get()
    limit = outer.memory_limit if memory_limit is None else parse_memory(memory_limit)
    seconds = outer.checkpoint_seconds if checkpoint_seconds is None else checkpoint_seconds
    place = Location.parse(scratch) if scratch else outer.scratch_location
    token = current.set(Settings(place, limit, threads or outer.threads, seconds))
    try:
        yield
    finally:
        current.reset(token)


def parse_memory(size: int | str) -> int:
    from dask.utils import parse_bytes

    try:
        if (parsed := parse_bytes(size)) > 0:
            return parsed
    except ValueError:
        pass
    raise ParameterError(f"{size!r} is not a memory size. Write it like 2GB or 512MiB.")
