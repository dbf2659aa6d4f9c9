"""Rows in Zarr: an array, a member of a group, AnnData, xarray, or an imported table."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ScaleclustError
from scaleclust.storage import zarr_arrays
from scaleclust.storage.absent_chunks import require_every_chunk
from scaleclust.storage.cf_encoding import Encoding
from scaleclust.storage.columns import MissingAsFill, read_column
from scaleclust.storage.location import Location, explained
from scaleclust.storage.publishing import MARK
from scaleclust.storage.roles import IDS, Reading, Selected
from scaleclust.storage.snapshots import Snapshot
from scaleclust.storage.sources import ROWS, Source, float_type

_DEEPEST_MEMBER = 2
"""AnnData keeps its matrices at most this far down, as in obsm/X_pca."""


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


def is_zarr(X: Any) -> bool:
    return isinstance(X, zarr.Array | zarr.Group)


def open_zarr(X: Any, reading: Reading, *, missing_as_fill: bool, glance: bool = False) -> Source:
    """Describe the rows at a path or in a Zarr node, and find the named arrays beside them."""
    if isinstance(X, os.PathLike):
        location = Location.parse(X)
        root, name = zarr_arrays.open_node(location), str(location)
    else:
        location = zarr_arrays.local_folder(X)
        root, name = zarr_arrays.anchored(X), "X"
    key = (reading.key or "").strip("/")
    if _is_imported(root, key):
        key = ROWS
    elif not key and isinstance(root, zarr.Group) and "shape" not in root.attrs:
        key = reading.like.key or ""
    node = zarr_arrays.member(root, key, name)
    snapshot = None
    if location and not glance:
        snapshot = Snapshot.take(location / key if key else location)
    source = _rows_of(node, f"{name}/{key}" if key else name, missing_as_fill or glance)
    id_name = reading.ids if reading.ids is not None else reading.like.ids
    id_name = id_name if isinstance(id_name, str) else None
    names = [*reading.beside, *filter(None, [id_name])]
    # A path may lead straight to a member, whose row and column names lie further up.
    store, path = _enclosing(root, key, location)
    is_imported = _is_imported(store, path)
    beside = _arrays_beside(store, path, names, is_imported)
    if store is not root:
        beside |= _arrays_beside(root, key, names, False)
    if id_name in beside:
        beside[IDS] = beside[id_name]
    if missing_as_fill:
        beside = {name: MissingAsFill(column) for name, column in beside.items()}
    source = replace(source, beside=beside, snapshot=snapshot)
    if is_imported:
        column_names = store.attrs["column_names"]
        selected = Selected(**store.attrs.get("selected", {"columns": column_names}))
        return replace(source, column_names=column_names, selected=selected)
    selected = Selected(key=key or None, ids=id_name if id_name in beside else None)
    return replace(source, selected=selected).with_labels(_column_labels(store, path, source))


def _is_imported(root: Any, key: str) -> bool:
    return root.attrs.get("kind") == "rows" and MARK in root.attrs and key in ("", ROWS)


def _enclosing(root: Any, key: str, location: Location | None) -> tuple[Any, str]:
    """Return the AnnData that holds the rows, or else their nearest group, and their key in it."""
    found = [(root, key)]
    if not (_is_imported(root, key) or _is_anndata(root)):
        # The user may have no right to read what lies above the input.
        with suppress(ScaleclustError, ValueError), explained("open", InputError):
            for group, name in _groups_above(root, location):
                found.append((group, f"{name}/{found[-1][1]}".strip("/")))
    held = [(group, path) for group, path in found if path] or found
    return next((each for each in held if _is_anndata(each[0])), held[0])


def _groups_above(node: Any, location: Location | None) -> Iterator[tuple[Any, str]]:
    """Yield each enclosing group with the name of its member. A service's roots bound the climb."""
    for _ in range(_DEEPEST_MEMBER):
        if location:
            if not any((location.parent / mark).is_file() for mark in ("zarr.json", ".zgroup")):
                return
            name, location = location.name, Location.parse(str(location.parent))
            node = zarr_arrays.open_node(location)
        elif node.path:
            folder, _, name = node.path.rpartition("/")
            node = zarr.open_group(node.store, path=folder, mode="r", use_consolidated=False)
        else:
            return
        yield node, name


def _is_anndata(node: Any) -> bool:
    return node.attrs.get("encoding-type") == "anndata"


def _arrays_beside(root: Any, key: str, names: list[str], is_imported: bool) -> dict[str, Any]:
    found = {name: root[name] for name in names if zarr_arrays.has_member(root, name)}
    if is_imported:
        return found | {name: root[array] for name, array in root.attrs["beside"].items()}
    if not _is_anndata(root) or key.startswith(("var", "uns/")):
        return found
    in_obs = {n: root[f"obs/{n}"] for n in names if zarr_arrays.has_member(root, f"obs/{n}")}
    row_names = _index_of(root, "obs")
    return in_obs | found | ({} if row_names is None else {IDS: row_names})


def _index_of(anndata: Any, frame: str) -> Any:
    """Return the index of one of AnnData's frames, if it is there."""
    if frame not in anndata:
        return None
    return anndata.get(f"{frame}/{anndata[frame].attrs.get('_index')}")


def _column_labels(root: Any, key: str, source: Source) -> Array | None:
    """Return AnnData's gene names, or the coordinate of xarray's second dimension."""
    folder, index = key.rpartition("/")[0], None
    if _is_anndata(root):
        if key in ("X", "raw/X") or folder == "layers":
            index = _index_of(root, "raw/var" if folder == "raw" else "var")
    elif key and isinstance(source, ZarrSource):
        array = source.data
        dimensions = getattr(array.metadata, "dimension_names", None)
        dimensions = dimensions or array.attrs.get("_ARRAY_DIMENSIONS") or [None]
        coordinate = f"{folder}/{dimensions[-1]}".strip("/")
        index = root[coordinate] if zarr_arrays.has_member(root, coordinate) else None
    return None if index is None else read_column(MissingAsFill(index), "column names")


def _rows_of(node: Any, name: str, missing_as_fill: bool) -> Source:
    if isinstance(node, zarr.Array):
        source = ZarrSource(
            data=node,
            name=name,
            shape=node.shape,
            dtype=Encoding.of(node).decoded(np.empty(0, node.dtype)).dtype,
            chunk_rows=zarr_arrays.stored_shape(node)[0] if node.ndim else 1,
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
            require_every_chunk(array, array_name)
    return source
