"""Outputs as Dask arrays."""

import uuid
from functools import partial
from typing import Any

import dask.array
import numpy as np
from dask.task_spec import Task

from scaleclust.core.arrays import Array
from scaleclust.runtime.blocks import Blocks, Lease
from scaleclust.runtime.refs import Context, resolve

_CHUNK_ROWS = 2**20


class _DriverArray(dask.array.Array):  # ty: ignore[unsupported-base]
    """Values that the driver holds: computing them must not send them round a cluster."""

    def compute(self, **kwargs: Any) -> Any:
        return super().compute(**{"scheduler": "synchronous"} | kwargs)


class _KeepAlive:
    """Holds leases in the driver's copy of a graph, and travels to the workers without them."""

    def __init__(self, leases: frozenset[Lease] = frozenset()) -> None:
        self.leases = leases

    def __reduce__(self) -> tuple[Any, ...]:
        return _KeepAlive, ()


def of_values(values: Array) -> Any:
    plain = dask.array.from_array(values, (_CHUNK_ROWS, *values.shape[1:]), _new_name())
    return _array(_DriverArray, plain.dask, plain.name, plain.chunks, values.dtype)


def of_blocks(blocks: Blocks, bounds: Array, dtype: Any, row_shape: tuple[int, ...]) -> Any:
    name, keepalive = _new_name(), _KeepAlive(blocks.leases)
    keys = [(name, index, *(0 for _ in row_shape)) for index in range(len(blocks))]
    graph = {
        key: Task(key, partial(_resolve, ref, keepalive))
        for key, ref in zip(keys, blocks.refs, strict=True)
    }
    chunks = (tuple(np.diff(bounds).tolist()), *((size,) for size in row_shape))
    return _array(dask.array.Array, graph, name, chunks, dtype)


def _array(kind: Any, graph: Any, name: str, chunks: tuple[Any, ...], dtype: Any) -> Any:
    return kind(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _new_name() -> str:
    return f"scaleclust-{uuid.uuid4().hex}"


def _resolve(ref: Any, _keepalive: _KeepAlive) -> Array:
    return resolve(ref, Context())
