"""Finding the chunks of a Zarr array that are not stored, which Zarr reads as the fill value."""

import asyncio
import math
from typing import Any

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.storage.location import explained
from scaleclust.storage.zarr_arrays import awaited, stored_shape

AS_FILL = "pass --missing-as-fill, or missing_as_fill=True to open_rows"
_INDEXES_AT_ONCE = 32
_NOT_STORED = 2**64 - 1


def require_every_chunk(array: Any, name: str, if_fill: str = AS_FILL) -> None:
    """Refuse a half-written array. `if_fill` is the remedy where chunks were omitted on purpose."""
    with explained(f"list the chunks of {name}", InputError):
        absent = absent_rows(array)
    if absent:
        count, rows = absent
        raise InputError(
            f"{name} is missing {count} chunk(s), the first in rows {rows.start} to "
            f"{rows.stop - 1}. Zarr also omits chunks that hold only the fill value "
            f"({array.fill_value!r:.20}). If that is the case here, {if_fill}; otherwise copy "
            "the data again."
        )


def absent_rows(array: Any) -> tuple[int, slice] | None:
    """Return how many chunks are not stored and the rows of the first, or None if all are."""
    return awaited(_absent_rows(array)) if array.ndim and array.size else None


async def _absent_rows(array: Any) -> tuple[int, slice] | None:
    prefix = f"{array.path}/" if array.path else ""
    stored = {key async for key in array.store.list_prefix(prefix)}
    shape = stored_shape(array)
    grid = [math.ceil(size / step) for size, step in zip(array.shape, shape, strict=True)]
    keys = {}
    for position in np.ndindex(*grid):
        if (key := prefix + array.metadata.encode_chunk_key(position)) not in stored:
            count = math.prod(grid) - sum(name[-1].isdigit() for name in stored)
            return max(count, 1), _rows_from(array, position[0] * shape[0], shape[0])
        keys[position] = key
    if not array.shards:
        return None
    limit = asyncio.Semaphore(_INDEXES_AT_ONCE)
    gaps = (_gaps_in_shard(array, position, key, limit) for position, key in keys.items())
    first_rows = np.concatenate(await asyncio.gather(*gaps))
    if not len(first_rows):
        return None
    start = int(first_rows.min())
    height = array.chunks[0]
    is_absent = np.isin(np.arange(start, array.shape[0] + height, height), first_rows)
    return len(first_rows), _rows_from(array, start, height * int(is_absent.argmin()))


def _rows_from(array: Any, start: int, count: int) -> slice:
    return slice(start, min(start + count, array.shape[0]))


async def _gaps_in_shard(
    array: Any, position: tuple[int, ...], key: str, limit: asyncio.Semaphore
) -> Array:
    """Return the first row of each chunk that a shard's index lists as not stored."""
    layout = array.metadata.codecs[0].to_dict()["configuration"]
    checksums = layout["index_codecs"][1:]
    per_shard = np.floor_divide(array.shards, array.chunks)
    n_chunks = int(per_shard.prod())
    size = 16 * n_chunks + 4 * len(checksums)
    is_at_start = layout["index_location"] == "start"
    request = RangeByteRequest(0, size) if is_at_start else SuffixByteRequest(size)
    async with limit:
        index = await array.store.get(key, default_buffer_prototype(), request)
    # Each chunk has an offset and a length. The mark is the same in either byte order.
    is_absent = np.ones(n_chunks, bool)
    if index is not None and len(index) == size:
        is_absent = np.frombuffer(index.to_bytes(), np.uint64, 2 * n_chunks)[::2] == _NOT_STORED
    corners = (
        np.multiply(position, array.shards)
        + np.argwhere(is_absent.reshape(per_shard)) * array.chunks
    )
    return corners[(corners < array.shape).all(axis=1), 0]
