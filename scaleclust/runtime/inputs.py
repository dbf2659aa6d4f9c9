"""Every kind of input as a `Source`: Zarr, memory, Dask arrays and tables."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, stack
from scaleclust.core.errors import InputError, ResourceError
from scaleclust.runtime import settings
from scaleclust.runtime.space import new_folder
from scaleclust.storage.formats import Reading, table_files
from scaleclust.storage.location import Location, explained
from scaleclust.storage.sources import IDS, Source, open_matrix

if TYPE_CHECKING:
    from scaleclust.storage.batches import Part

_HELD_TABLE_BYTES = 128e6


class DaskSource(Source):
    pass


def open_rows(
    X: Any,
    key: str | None = None,
    *,
    ids: Any = None,
    columns: Sequence[str] | None = None,
    beside: Sequence[str] = (),
    missing_as_fill: bool = False,
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    glance: bool = False,
) -> Source:
    """Describe an input. Zarr is not read yet; a table is converted, into scratch if it is large.

    Parameters
    ----------
    X
        A Zarr path, URL, array or group; a Parquet, CSV or .npy path; a Dask or NumPy array; a
        data frame; or a SciPy sparse matrix.
    key
        The array's name inside a Zarr group, such as ``"obsm/X_pca"``, or a table's list column.
    ids
        An id for each row: an array, a path, or the name of a column or array of `X`.
    columns
        The columns of a table to cluster. By default, all but the ids.
    beside
        Further columns or arrays of `X`, such as known classes, to offer as ``source.beside``.
    missing_as_fill
        Read an absent Zarr chunk as the fill value rather than refuse it.
    header, decimal
        Whether a CSV file has a header, and its decimal mark, if its contents leave them in doubt.
    glance
        Open the input for `plan` alone: neither list its chunks nor convert a whole table.
    """
    named = ids if isinstance(ids, str) else None
    if isinstance(X, Source):
        source = X
    elif isinstance(X, str | os.PathLike) and (files := table_files(place := Location.parse(X))):
        reading = Reading.of(key, columns, ids, beside, header, decimal)
        source = replace(
            (_glance_at if glance else _open_table)(files, reading),
            name=str(place),
            locations=(place,),
        )
        return _with_ids(source, source.beside[IDS] if reading.ids else ids)
    elif columns:
        raise InputError("columns applies to Parquet and CSV files. Select them before the call.")
    elif (dask_array := sys.modules.get("dask.array")) and isinstance(X, dask_array.Array):
        source = _open_dask(X)
    else:
        source = open_matrix(X, key, [*beside, *filter(None, [named])], missing_as_fill or glance)
    return _with_ids(source, source.beside.get(named, ids) if named else ids)


def _with_ids(source: Source, ids: Any) -> Source:
    if ids is None:
        return source
    return replace(source, beside=source.beside | {IDS: ids}, has_given_ids=True)


def _open_table(files: list[Location], reading: Reading) -> Source:
    from scaleclust.storage.tables import read_parts

    parts, held = read_parts(files, reading), []
    for part in parts:
        held.append(part)
        if sum(each.rows.nbytes for each in held) > _HELD_TABLE_BYTES:
            return _in_scratch(chain(_drained(held), parts))
    rows = stack(part.rows for part in held)
    return Source(
        data=rows,
        shape=rows.shape,
        dtype=rows.dtype,
        in_memory=True,
        column_names=held[0].column_names,
        beside={name: stack(part.beside[name] for part in held) for name in held[0].beside},
    )


def _glance_at(files: list[Location], reading: Reading) -> Source:
    from scaleclust.storage.tables import estimate_rows, read_parts

    rows, beside, _ = next(read_parts(files, reading))
    shape = (max(sum(map(estimate_rows, files)), len(rows)), rows.shape[1])
    return Source(data=rows, shape=shape, dtype=rows.dtype, sampled_rows=len(rows), beside=beside)


def read_now(source: Source, rows: slice) -> Any:
    return source.data[rows].compute() if isinstance(source, DaskSource) else source.read(rows)


def _drained(parts: list["Part"]) -> Iterator["Part"]:
    while parts:
        yield parts.pop(0)


def _in_scratch(parts: Iterator["Part"]) -> Source:
    from scaleclust.storage.importing import write_parts

    folder, lease = new_folder(settings.current.get().scratch_location)
    with explained(f"convert the input in {folder}", ResourceError):
        write_parts(folder / "rows", parts)
    return replace(open_matrix(str(folder / "rows"), None, [], False), lease=lease)


def _open_dask(X: Any) -> Source:
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    stored_values = None
    if X.size and sparse.issparse(X.blocks[(0,) * X.ndim][:1].compute()):
        counts = X.map_blocks(_count_stored, chunks=(1, 1), meta=np.empty((0, 0), int))
        stored_values = int(counts.sum().compute())
    chunk_rows = max(X.chunks[0]) if X.ndim else 1
    return DaskSource(
        data=X, shape=X.shape, dtype=X.dtype, stored_values=stored_values, chunk_rows=chunk_rows
    )


def _count_stored(chunk: sparse.csr_array) -> Array:
    return np.full((1, 1), chunk.nnz)
