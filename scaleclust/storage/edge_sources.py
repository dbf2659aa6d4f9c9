"""Where a user's graph lives, and how to read a part of its edges."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from scaleclust.core.arrays import Array, even_bounds
from scaleclust.core.errors import InputError, InputTypeError
from scaleclust.storage import zarr_arrays
from scaleclust.storage.absent_chunks import require_every_chunk
from scaleclust.storage.arrays_in_memory import as_array
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import MARK
from scaleclust.storage.snapshots import Snapshot

_PART_EDGES = 2**20
_END_NAMES = (("sources", "targets"), ("source", "target"), ("src", "dst"), ("row", "col"))
_WEIGHT_NAMES = ("weights", "weight", "data")
_FILL_REMEDY = "write it with config={'write_empty_chunks': True}"
_FORMS = (
    "Give a square matrix, an edge list of shape (edges, 2) or (edges, 3), or a Zarr group of "
    "indptr and indices, of sources and targets, or of edges."
)

RawEdges = tuple[Array, Array, Array | None]
"""Sources, targets and any weights, as they are stored: not yet checked."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EdgeSource:
    """Directed edges, in NumPy or Zarr arrays."""

    name: str
    arrays: tuple[Any, ...]
    n_nodes: int | None = None
    """None for an edge list that does not say."""
    weights: Any = None

    @property
    def in_memory(self) -> bool:
        return isinstance(self.arrays[0], np.ndarray)

    @property
    def n_entries(self) -> int:
        """About how many entries the undirected graph has."""
        return self.arrays[-1].shape[0]

    def bounds(self) -> Array:
        """Return where to cut the source into parts that one task can read."""
        raise NotImplementedError

    def read(self, part: slice) -> RawEdges:
        raise NotImplementedError

    def _read(self, array: Any, part: Any) -> Any:
        if isinstance(array, zarr.Array):
            return zarr_arrays.read_part(array, part, self.name)
        return None if array is None else array[part]


@dataclass(frozen=True, kw_only=True, eq=False)
class EdgeList(EdgeSource):
    """Two arrays of ends, or one table. A part is a range of edges."""

    axis: int = 0
    """The axis along which the edges run."""

    @property
    def n_entries(self) -> int:
        return 2 * self.arrays[0].shape[self.axis]

    def bounds(self) -> Array:
        first = self.arrays[0]
        chunk = 1 if self.in_memory else first.chunks[self.axis]
        size = chunk * max(_PART_EDGES // chunk, 1) if chunk <= 4 * _PART_EDGES else 4 * _PART_EDGES
        return even_bounds(max(first.shape[self.axis], 1), size)

    def read(self, part: slice) -> RawEdges:
        if len(self.arrays) == 2:
            lines = [self._read(array, part) for array in self.arrays]
        elif self.axis == 0:
            lines = self._read(self.arrays[0], part).T
        else:
            lines = self._read(self.arrays[0], (slice(None), part))
        return lines[0], lines[1], lines[2] if len(lines) > 2 else self._read(self.weights, part)


class CsrMatrix(EdgeSource):
    """The arrays indptr and indices. A part is a range of nodes."""

    def bounds(self) -> Array:
        starts = self._read(self.arrays[0], ...)
        if starts[0] or starts[-1] > self.arrays[1].shape[0] or (starts[1:] < starts[:-1]).any():
            raise InputError(
                f"{self.name} is not a valid CSR matrix: indptr must rise from 0 to the number of "
                "indices. Write it again."
            )
        cuts = np.searchsorted(starts, np.arange(0, starts[-1], _PART_EDGES, dtype=starts.dtype))
        return np.unique(np.r_[0, cuts, len(starts) - 1])

    def read(self, part: slice) -> RawEdges:
        indptr, indices = self.arrays
        starts = self._read(indptr, slice(part.start, part.stop + 1)).astype(np.int64)
        entries = slice(int(starts[0]), int(starts[-1]))
        sources = np.repeat(np.arange(part.start, part.stop, dtype=np.int32), np.diff(starts))
        return sources, self._read(indices, entries), self._read(self.weights, entries)


class DenseMatrix(EdgeSource):
    """A square array, in which zero is no edge. A part is a range of nodes."""

    def bounds(self) -> Array:
        n_nodes = self.arrays[0].shape[0]
        return even_bounds(n_nodes, max(4 * _PART_EDGES // n_nodes, 1))

    def read(self, part: slice) -> RawEdges:
        rows = self._read(self.arrays[0], part)
        sources, targets = np.nonzero(rows)
        return sources + part.start, targets, rows[sources, targets]


def is_stored_result(graph: Any) -> bool:
    """Return whether this is the path of something that scaleclust saved, such as a kNN graph."""
    if not isinstance(graph, str | os.PathLike):
        return False
    return MARK in zarr_arrays.open_node(Location.parse(graph)).attrs


def snapshot_of(graph: Any) -> Snapshot | None:
    if isinstance(graph, str | os.PathLike):
        return Snapshot.take(Location.parse(graph))
    is_zarr = isinstance(graph, zarr.Array | zarr.Group)
    folder = zarr_arrays.local_folder(graph) if is_zarr else None
    return Snapshot.take(folder) if folder else None


def open_edges(graph: Any) -> EdgeSource:
    """Describe a sparse or square matrix, an edge list, or a Zarr path, array or group."""
    name = "The graph"
    if isinstance(graph, str | os.PathLike):
        location = Location.parse(graph)
        graph, name = zarr_arrays.open_node(location), str(location)
    if sparse.issparse(graph):
        n_nodes, matrix = _side(graph.shape, name), sparse.csr_array(graph)
        arrays = (matrix.indptr, matrix.indices)
        source = CsrMatrix(name=name, arrays=arrays, weights=matrix.data, n_nodes=n_nodes)
    elif isinstance(graph, zarr.Group):
        source = _open_group(graph, name)
    else:
        source = _open_table(graph if isinstance(graph, zarr.Array) else _as_array(graph), name)
    for array in (*source.arrays, source.weights):
        if array is not None:
            zarr_arrays.require_numbers(array, name)
        if isinstance(array, zarr.Array):
            part = f"{name}/{array.basename}" if array.basename else name
            require_every_chunk(array, part, _FILL_REMEDY)
    return source


def _as_array(graph: Any) -> Array:
    try:
        return as_array(graph, "The graph", _FORMS)
    except InputTypeError:
        raise
    except (TypeError, ValueError) as cause:
        raise InputTypeError(f"The graph is not an array of numbers: {cause}. {_FORMS}") from cause


def _side(shape: tuple[int, ...], name: str) -> int:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"{name} has shape {shape}, which is not that of a graph. {_FORMS}")
    return int(shape[0])


def _open_table(
    table: Any, name: str, weights: Any = None, n_nodes: int | None = None
) -> EdgeSource:
    """Read the shapes (2, 2) and (3, 3) as edge lists: so small a matrix must be sparse."""
    n_nodes = _stated_nodes(table, name) or n_nodes
    if table.ndim == 2 and (table.shape[1] in (2, 3) or table.shape[0] == 2):
        axis = 0 if table.shape[1] in (2, 3) else 1
        _require_length(table.shape[axis], name, weights)
        return EdgeList(name=name, arrays=(table,), axis=axis, weights=weights, n_nodes=n_nodes)
    return DenseMatrix(name=name, arrays=(table,), n_nodes=_side(table.shape, name))


def _open_group(group: Any, name: str) -> EdgeSource:
    arrays = dict(group.arrays())
    weights = next((arrays[key] for key in _WEIGHT_NAMES if key in arrays), None)
    n_nodes = _stated_nodes(group, name)
    if {"indptr", "indices"} <= arrays.keys():
        indptr, indices = arrays["indptr"], arrays["indices"]
        n_nodes = n_nodes or _side((indptr.size - 1,) * 2, name)
        _require_length(n_nodes + 1, name, indptr)
        _require_length(indices.size, name, indices, weights)
        return CsrMatrix(name=name, arrays=(indptr, indices), weights=weights, n_nodes=n_nodes)
    for keys in _END_NAMES:
        if set(keys) <= arrays.keys():
            ends = tuple(arrays[key] for key in keys)
            _require_length(ends[0].size, name, *ends, weights)
            return EdgeList(name=name, arrays=ends, weights=weights, n_nodes=n_nodes)
    if "edges" in arrays:
        return _open_table(arrays["edges"], name, weights, n_nodes)
    members = ", ".join(sorted(group)) or "nothing"
    raise InputError(
        f"{name} is a group of {members}, not a graph. {_FORMS} For AnnData, give a path such as "
        "cells.zarr/obsp/connectivities."
    )


def _stated_nodes(node: Any, name: str) -> int | None:
    attributes = getattr(node, "attrs", {})
    if "shape" in attributes:
        return _side(tuple(attributes["shape"]), name)
    return int(attributes["n_nodes"]) if "n_nodes" in attributes else None


def _require_length(length: int, name: str, *arrays: Any) -> None:
    for array in arrays:
        if array is not None and array.shape != (length,):
            raise InputError(
                f"{name} has {array.basename} of shape {array.shape}, where ({length},) is "
                "needed. Write it again."
            )
