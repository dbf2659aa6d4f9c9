"""Arrays that are too large for the driver, and how they reach the user."""

import uuid
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.runtime.blocks import Blocks, Lease
from scaleclust.runtime.refs import Context, resolve
from scaleclust.runtime.runtime import Runtime


@dataclass(frozen=True)
class BlockArray:
    """An array cut along its first axis at `bounds`."""

    blocks: Blocks
    bounds: Array
    dtype: Any
    row_shape: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.bounds[-1]), *self.row_shape)

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def gather(self, runtime: Runtime) -> Array:
        return stack(runtime.map(np.asarray, self.blocks))

    def settled(self, runtime: Runtime) -> "BlockArray":
        return replace(self, blocks=runtime.settle(self.blocks, self.nbytes))


def lazy(array: Array | BlockArray) -> Any:
    """Return a Dask array, which keeps alive whatever memory or scratch space it reads."""
    import dask.array
    from dask.task_spec import Task

    name = f"scaleclust-{uuid.uuid4().hex}"
    if isinstance(array, np.ndarray):
        return dask.array.from_array(array, chunks=(2**20, *array.shape[1:]), name=name)
    tail = (0,) * len(array.row_shape)
    keepalive = _KeepAlive(array.blocks.leases)
    graph = {
        (name, index, *tail): Task((name, index, *tail), partial(_resolve, ref, keepalive))
        for index, ref in enumerate(array.blocks.refs)
    }
    chunks = (tuple(np.diff(array.bounds).tolist()), *((size,) for size in array.row_shape))
    meta = np.empty((0, *tail), array.dtype)
    return dask.array.Array(graph, name, chunks, meta=meta)  # ty: ignore[too-many-positional-arguments, unknown-argument]


class _KeepAlive:
    """Holds leases in the driver's copy of a graph, and travels to the workers without them."""

    def __init__(self, leases: frozenset[Lease] = frozenset()) -> None:
        self.leases = leases

    def __reduce__(self) -> tuple[Any, ...]:
        return _KeepAlive, ()


def _resolve(ref: Any, _keepalive: _KeepAlive) -> Array:
    return resolve(ref, Context())


def deliver(runtime: Runtime, array: Array | BlockArray, *, in_memory: bool) -> Any:
    """Return a NumPy array for in-memory input, and a lazy Dask array for any other."""
    if isinstance(array, np.ndarray):
        return array if in_memory else lazy(array)
    return array.gather(runtime) if in_memory else lazy(array.settled(runtime))
