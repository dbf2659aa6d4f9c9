"""Where the input's rows live, and how to read a range of them."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from scaleclust.core.arrays import MAX_ROWS, Array, Matrix
from scaleclust.core.errors import InputError, InputTypeError
from scaleclust.storage import zarr_arrays
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import MARK

ROWS, IDS = "X", "ids"
_FILL_REMEDY = "pass --missing-as-fill, or missing_as_fill=True to open_rows"


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A matrix of real numbers with one row for each thing to cluster."""

    data: Any
    name: str = "X"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored_values: int | None = None
    """How many values a sparse matrix stores; None for a dense one."""
    chunk_rows: int = 1
    """Reading fewer rows than this costs as much as reading this many."""
    chunk_bytes: int = 0
    """The decoded size of one chunk."""
    sampled_rows: int | None = None
    """Set if only so many of the first rows can be read, as for a forecast."""
    in_memory: bool = False
    column_names: list[str] | None = None
    locations: tuple[Location, ...] = ()
    """Where the rows are stored, if that is known: no result may be written there."""
    beside: dict[str, Any] = field(default_factory=dict)
    """Other values that each row has, not yet read. Any ids are under `IDS`."""
    has_given_ids: bool = False
    """Whether the user named the ids, rather than the input implying them."""
    lease: Any = None
    """Keeps a converted copy of the input in being."""

    def __getstate__(self) -> dict[str, Any]:
        # A task that reads rows needs neither of these.
        return vars(self) | {"beside": {}, "lease": None}

    def __post_init__(self) -> None:
        if len(self.shape) != 2:
            raise InputError(
                f"{self.name} has shape {self.shape}, but a matrix of rows by columns is needed. "
                "Reshape your data: (n, 1) for one column, or (n, -1) to flatten each item."
            )
        for size, unit in zip(self.shape, ("sample", "feature"), strict=True):
            if size == 0:
                raise InputError(
                    f"{self.name} is empty: it has 0 {unit}(s) (shape={self.shape}) while a "
                    "minimum of 1 is required."
                )
        if self.shape[0] > MAX_ROWS:
            raise InputError(f"{self.name} has {self.shape[0]:,} rows; the limit is {MAX_ROWS:,}.")
        zarr_arrays.require_numbers(self, self.name)

    @property
    def values_per_row(self) -> float:
        """A row's size in values, with a sparse value's index counted as one more."""
        if self.stored_values is None:
            return self.shape[1]
        return 2 * self.stored_values / self.shape[0] + 1

    def read(self, rows: slice) -> Matrix:
        return self.data[rows]


class ZarrSource(Source):
    def read(self, rows: slice) -> Array:
        return zarr_arrays.read_part(self.data, rows, self.name)


class ZarrCsrSource(Source):
    """The three arrays of a CSR matrix in one group, as AnnData writes them."""

    def read(self, rows: slice) -> sparse.csr_array:
        data, indices, indptr = self.data
        starts = zarr_arrays.read_part(indptr, slice(rows.start, rows.stop + 1), self.name)
        entries = slice(int(starts[0]), int(starts[-1]))
        values, columns = (zarr_arrays.read_part(a, entries, self.name) for a in (data, indices))
        try:
            block = sparse.csr_array(
                (values.astype(float_type(values.dtype)), columns, starts - starts[0]),
                shape=(rows.stop - rows.start, self.shape[1]),
            )
            block.check_format()
        except ValueError as cause:
            raise InputError(f"{self.name} is not a valid CSR matrix: {cause}") from cause
        return block


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 if it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def open_matrix(X: Any, key: str | None, beside: list[str], missing_as_fill: bool) -> Source:
    """Describe Zarr or in-memory rows, and find the named arrays or columns beside them."""
    if isinstance(X, str | os.PathLike):
        location = Location.parse(X)
        source = _in_zarr(
            zarr_arrays.open_node(location), key, str(location), beside, missing_as_fill
        )
        return replace(source, locations=(location,))
    if isinstance(X, zarr.Array | zarr.Group):
        return _in_zarr(zarr_arrays.anchored(X), key, "X", beside, missing_as_fill)
    if found := [name for name in beside if name in list(getattr(X, "columns", ()))]:
        source = open_matrix(X.drop(columns=found), key, [], missing_as_fill)
        return replace(source, beside={name: X[name] for name in found})
    if hasattr(X, "columns") and hasattr(X, "sparse"):
        X = X.sparse.to_coo()
    if sparse.issparse(X):
        matrix = sparse.csr_array(X)
        return Source(
            data=matrix,
            shape=matrix.shape,
            dtype=matrix.dtype,
            stored_values=matrix.nnz,
            in_memory=True,
        )
    array = _numbers(X)
    names: list[Any] = list(getattr(X, "columns", ()))
    return Source(
        data=array,
        shape=array.shape,
        dtype=array.dtype,
        in_memory=True,
        column_names=names if names and all(isinstance(n, str) for n in names) else None,
    )


def _numbers(X: Any) -> Array:
    try:
        array = np.asarray(X.astype(float).filled(np.nan) if np.ma.isMaskedArray(X) else X)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as cause:
        raise InputTypeError(
            f"X is not a matrix of numbers: {cause}. Drop or encode any text columns."
        ) from cause
    if array.dtype.kind == "c":
        raise InputTypeError("Complex data not supported. Give real and imaginary columns.")
    return array


def _in_zarr(root: Any, key: str | None, name: str, beside: list[str], as_fill: bool) -> Source:
    attributes = root.attrs
    found = {n: root[n] for n in beside if zarr_arrays.has_member(root, n)}
    is_imported = attributes.get("kind") == "rows" and MARK in attributes and key in (None, ROWS)
    if is_imported:
        key, found = ROWS, found | {n: root[at] for n, at in attributes["beside"].items()}
    elif attributes.get("encoding-type") == "anndata" and not (key or "").startswith("var"):
        in_obs = {n: root[f"obs/{n}"] for n in beside if zarr_arrays.has_member(root, f"obs/{n}")}
        found = in_obs | found | _row_names(root)
    node = zarr_arrays.member(root, key, name)
    source = _zarr_source(node, f"{name}/{key.strip('/')}" if key else name, as_fill)
    return replace(
        source, beside=found, column_names=attributes["column_names"] if is_imported else None
    )


def _row_names(anndata: Any) -> dict[str, Any]:
    index = f"obs/{anndata['obs'].attrs.get('_index')}" if "obs" in anndata else "obs"
    return {IDS: anndata[index]} if index in anndata else {}


def _zarr_source(node: Any, name: str, missing_as_fill: bool) -> Source:
    if isinstance(node, zarr.Array):
        rows = zarr_arrays.stored_shape(node)[0] if node.ndim else 1
        source = ZarrSource(
            data=node,
            name=name,
            shape=node.shape,
            dtype=node.dtype,
            chunk_rows=rows,
            chunk_bytes=math.prod(node.chunks) * node.dtype.itemsize,
        )
        must_be_whole = {name: node}
    elif node.attrs.get("encoding-type") == "csc_matrix":
        raise InputError(f"{name} is stored by columns (CSC). Save it by rows, with .tocsr().")
    elif node.attrs.get("encoding-type") == "csr_matrix":
        data, indices, indptr = (
            zarr_arrays.member(node, part, name) for part in ("data", "indices", "indptr")
        )
        source = ZarrCsrSource(
            data=(data, indices, indptr),
            name=name,
            shape=tuple(node.attrs.get("shape", ())),
            dtype=data.dtype,
            stored_values=data.shape[0],
        )
        must_be_whole = {f"{name}/{array.basename}": array for array in source.data}
    else:
        raise InputError(f"{name} is a group, not an array. {zarr_arrays.list_arrays(node)}")
    if not missing_as_fill:
        for array_name, array in must_be_whole.items():
            zarr_arrays.require_every_chunk(array, array_name, _FILL_REMEDY)
    return source
