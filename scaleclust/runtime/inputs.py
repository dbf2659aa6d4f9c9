"""Every kind of input as a `Source`: Zarr, memory, Dask arrays and tables."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, stack
from scaleclust.core.errors import InputError, ResourceError
from scaleclust.runtime import settings
from scaleclust.runtime.space import new_folder
from scaleclust.storage.columns import MissingAsFill
from scaleclust.storage.location import Location, explained
from scaleclust.storage.origins import stored_at
from scaleclust.storage.permissions import restrictions_of
from scaleclust.storage.roles import IDS, Reading, Selected
from scaleclust.storage.sources import Source, in_memory
from scaleclust.storage.table_files import table_files
from scaleclust.storage.zarr_sources import is_zarr, open_zarr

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
    like: Selected | None = None,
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
        The columns of a table to cluster. By default, all but ids and row numbers.
    beside
        Further columns or arrays of `X`, such as known classes, to offer as ``source.beside``.
    missing_as_fill
        Read an absent Zarr chunk as the fill value rather than refuse it.
    header, decimal
        Whether a CSV file has a header, and its decimal mark, if its contents leave them in doubt.
    glance
        Open the input for `plan` alone: neither list its chunks nor convert a whole table.
    like
        The parts that a fit read, which are the defaults for `key`, `columns` and `ids`.
    """
    if isinstance(X, Source):
        return _with_ids(X, X.beside.get(ids, ids) if isinstance(ids, str) else ids)
    if isinstance(X, str | os.PathLike):
        X = Location.parse(X)
    reading = Reading(
        key=key,
        columns=() if columns is None else [columns] if isinstance(columns, str) else list(columns),
        ids=ids,
        beside=beside,
        header=header,
        decimal=decimal,
        like=like or Selected(),
    )
    source = _open(X, reading, missing_as_fill=missing_as_fill, glance=glance)
    if isinstance(ids, str) and ids.strip().casefold() == (source.selected.ids or "").casefold():
        ids = source.beside.get(IDS, ids)
    # A frame or another wrapper may hand over a view of a mapped file.
    locations = locations_of([X, source.data if source.is_mapped else None])
    restrictions = () if glance else restrictions_of(locations)
    return open_rows(replace(source, locations=locations, restrictions=restrictions), ids=ids)


def locations_of(inputs: Iterable[Any]) -> tuple[Location, ...]:
    """Return where those inputs lie that are paths, or arrays that are backed by files."""
    found = []
    for given in inputs:
        if isinstance(given, MissingAsFill):
            given = given.column
        if isinstance(given, str | os.PathLike):
            found.append(Location.parse(given))
        else:
            found += stored_at(given)
    return tuple(dict.fromkeys(found))


def _open(X: Any, reading: Reading, *, missing_as_fill: bool, glance: bool) -> Source:
    if isinstance(X, Location) and (files := table_files(X)):
        return replace((_glance_at if glance else _open_table)(X, files, reading), name=str(X))
    if _is_frame(X):
        from scaleclust.storage.frames import frame_parts

        return _held(frame_parts(X, reading))
    if reading.columns:
        raise InputError("columns applies to tables. Select an array's columns before the call.")
    if isinstance(X, Location) or is_zarr(X):
        return open_zarr(X, reading, missing_as_fill=missing_as_fill, glance=glance)
    if (dask_array := sys.modules.get("dask.array")) and isinstance(X, dask_array.Array):
        return _open_dask(X)
    return in_memory(X)


def _is_frame(X: Any) -> bool:
    is_table = hasattr(type(X), "iloc") or hasattr(type(X), "__arrow_c_stream__")
    return is_table and hasattr(X, "columns")


def _with_ids(source: Source, ids: Any) -> Source:
    if ids is None:
        return source
    return replace(source, beside=source.beside | {IDS: ids}, has_given_ids=True)


def _open_table(place: Location, files: list[Location], reading: Reading) -> Source:
    from scaleclust.storage.tables import read_parts

    parts, held, nbytes = read_parts(place, files, reading), [], 0
    for part in parts:
        held.append(part)
        nbytes += part.rows.nbytes
        if nbytes > _HELD_TABLE_BYTES:
            return _in_scratch(chain(_drained(held), parts))
    return _held(held)


def _held(parts: list["Part"]) -> Source:
    return replace(
        in_memory(stack(part.rows for part in parts)),
        column_names=parts[0].column_names,
        selected=parts[0].selected,
        beside={name: stack(part.beside[name] for part in parts) for name in parts[0].beside},
    )


def _glance_at(place: Location, files: list[Location], reading: Reading) -> Source:
    from scaleclust.storage.tables import estimate_rows, read_parts

    source = _held([next(read_parts(place, files, reading))])
    n_sampled, n_columns = source.shape
    shape = (max(sum(map(estimate_rows, files)), n_sampled), n_columns)
    return replace(source, shape=shape, sampled_rows=n_sampled, in_memory=False)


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
    return replace(open_zarr(folder / "rows", Reading(), missing_as_fill=False), lease=lease)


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
