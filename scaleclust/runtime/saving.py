"""Writing a result with the workers, and reading one back."""

import importlib.metadata
import os
import uuid
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.events import advance
from scaleclust.core.version import __version__
from scaleclust.runtime.blocks import Blocks
from scaleclust.runtime.outputs import BlockArray
from scaleclust.runtime.refs import Call
from scaleclust.runtime.runtime import Runtime
from scaleclust.storage import results
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import Restrictions
from scaleclust.storage.publishing import publishing

_CHUNK_VALUES = 2**20
_LIBRARIES = ("dask", "numba", "numpy", "pynndescent", "scipy", "zarr")


def save_result(
    runtime: Runtime,
    path: str | os.PathLike[str],
    attributes: dict[str, Any],
    arrays: dict[str, Array | BlockArray],
    row_arrays: tuple[str, ...],
    *,
    restrictions: Restrictions = (),
    overwrite: bool = False,
) -> None:
    """Publish arrays and attributes as one result. `row_arrays` have one entry per input row."""
    output = Location.parse(path, for_writing=True)
    with publishing(output, restrictions, overwrite=overwrite) as staging:
        with runtime.stage("write"):
            workers_write = runtime.scheduler.sees(staging)
            stored, ragged, tasks = {}, {}, []
            for name, array in arrays.items():
                blocks, bounds = _in_chunks(array)
                stored[name], parts = _create(staging / name, array, bounds, name in row_arrays)
                if len(stored[name].shape) > len(array.shape):
                    ragged[name] = bounds.tolist()
                rows = name == next(iter(row_arrays), None)
                writes = blocks.apply(_write, stored[name], Blocks(parts), rows)
                # Sending the driver's own model to the workers would cost more than writing it.
                is_model = isinstance(array, np.ndarray) and name not in row_arrays
                if runtime.scheduler.is_remote and (is_model or not workers_write):
                    list(writes)
                else:
                    tasks += writes.refs
            if tasks:
                runtime.map(bool, Blocks(tasks))
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        manifest = attributes | {
            "id": uuid.uuid4().hex,
            "versions": {"scaleclust": __version__} | versions,
            "timings": attributes.get("timings", {}) | {"write": runtime.timings["write"]},
            "block_bounds": ragged,
        }
        results.write_manifest(staging, manifest, stored)


def _in_chunks(array: Array | BlockArray) -> tuple[Blocks, Array]:
    if isinstance(array, BlockArray):
        return array.blocks, array.bounds
    if array.ndim == 0:
        raise ValueError("A single number belongs in the attributes.")
    bounds = even_bounds(len(array), max(_CHUNK_VALUES * len(array) // max(array.size, 1), 1))
    return Blocks.split(array, bounds), bounds


def _create(
    location: Location, array: Array | BlockArray, bounds: Array, per_row: bool
) -> tuple[Any, list[Any]]:
    """Create an array in which each block is one chunk, and return each block's selection.

    Zarr's chunks are all one size, so unequal blocks lie along a new first axis, padded.
    """
    name, sizes, tail = location.path.rpartition("/")[2], np.diff(bounds), array.shape[1:]
    tallest = int(sizes.max(initial=1))
    if (sizes[:-1] == tallest).all():
        shape, chunks, parts = array.shape, (tallest, *tail), spans(bounds)
    else:
        shape, chunks = (len(sizes), tallest, *tail), (1, tallest, *tail)
        parts = [(index, slice(0, int(size))) for index, size in enumerate(sizes)]
    axes = [f"{name}_{axis}" for axis in range(len(shape))]
    if per_row:
        axes[0] = "row"
    return results.create_array(location, shape, array.dtype, chunks, axes), parts


def _write(values: Array, array: Any, part: Any, count_rows: bool) -> None:
    results.write_part(array, part, values)
    advance(rows=len(values) if count_rows else 0)


def stored_blocks(result: results.StoredResult, name: str) -> BlockArray:
    """Open a stored array as blocks that are read when a task needs them."""
    array = result.array(name)
    if name in result.attributes["block_bounds"]:
        bounds, tail = np.array(result.attributes["block_bounds"][name]), array.shape[2:]
        parts = [(index, slice(0, int(size))) for index, size in enumerate(np.diff(bounds))]
    else:
        bounds, tail = even_bounds(array.shape[0], array.chunks[0]), array.shape[1:]
        parts = spans(bounds)
    blocks = Blocks(Call(result.read, (array, part)) for part in parts)
    return BlockArray(blocks, bounds, array.dtype, tail)


def stored_values(result: results.StoredResult, name: str) -> Array:
    """Read a stored array whole."""
    if name in result.attributes["block_bounds"]:
        return np.concatenate(list(stored_blocks(result, name).blocks))
    return result.values(name)
