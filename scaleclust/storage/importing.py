"""Streaming a table into a Zarr group: the rows as `X`, and beside them `ids` and any others."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from scaleclust.core.arrays import MAX_ROWS, Array, in_chunks
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.storage import results
from scaleclust.storage.batches import Part
from scaleclust.storage.location import Location
from scaleclust.storage.roles import IDS
from scaleclust.storage.sources import ROWS
from scaleclust.storage.tables import PART_BYTES

_WRITERS = 3


def write_parts(location: Location, parts: Iterator[Part]) -> None:
    """Write while the next parts are read. A column's own name may not suit an array."""
    first = next(parts)
    height = 2 ** int(np.log2(np.clip(PART_BYTES / first.rows[:1].nbytes, 1, 2**17)))
    names = [ROWS, *(f"beside_{i}" if n != IDS else n for i, n in enumerate(first.beside))]
    columns = (_columns(part) for part in chain([first], parts))
    arrays = {
        name: _growing(location, name, values, height)
        for name, values in zip(names, _columns(first), strict=True)
    }
    n_rows, writes = 0, deque[Future[None]]()
    with ThreadPoolExecutor(_WRITERS) as pool:
        for chunk in in_chunks(columns, height):
            span = slice(n_rows, n_rows := n_rows + len(chunk[0]))
            if n_rows > MAX_ROWS:
                raise InputError(f"The table has over {MAX_ROWS:,} rows, which is the limit.")
            for array, values in zip(arrays.values(), chunk, strict=True):
                writes.append(pool.submit(_write_chunk, array, span.start, values))
            while len(writes) > 2 * _WRITERS:
                writes.popleft().result()
            advance(rows=len(chunk[0]))
        for write in writes:
            write.result()
    for array in arrays.values():
        results.shorten(array, n_rows)
    attributes = {
        "kind": "rows",
        "n_rows": n_rows,
        "n_columns": first.rows.shape[1],
        "column_names": first.column_names,
        "selected": first.selected._asdict(),
        "beside": dict(zip(first.beside, names[1:], strict=True)),
    }
    results.write_manifest(location, attributes, arrays)


def _columns(part: Part) -> tuple[Array, ...]:
    return (part.rows, *part.beside.values())


def _growing(location: Location, name: str, first: Array, height: int) -> Any:
    """Create an array as long as any can be, since a CSV's length is known only at its end."""
    tail, axes = first.shape[1:], ["row", "column"][: first.ndim]
    return results.create_array(
        location / name, (MAX_ROWS, *tail), first.dtype, (height, *tail), axes, compressed=not tail
    )


def _write_chunk(array: Any, start: int, values: Array) -> None:
    if values.dtype.kind == "f" and array.dtype.kind != "f":
        raise InputError("A column of whole numbers has empty cells. Write -1 in them.")
    results.write_part(array, slice(start, start + len(values)), values)
