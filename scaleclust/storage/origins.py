"""Finding the files behind an array, whose permissions an output must follow."""

import io
import pickle
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.storage import FsspecStore, ZipStore

from scaleclust.storage.arrays_in_memory import is_labelled_array, mapped_file
from scaleclust.storage.location import Location
from scaleclust.storage.zarr_arrays import local_folder


def stored_at(given: Any) -> list[Location]:
    """Return where a Zarr node, a mapped array, or the arrays under a lazy one lie."""
    if isinstance(given, zarr.Array | zarr.Group):
        return list(filter(None, [_place_of_node(given)]))
    if isinstance(given, np.ndarray) or sparse.issparse(given):
        return [Location.parse(file)] if (file := mapped_file(given)) else []
    found = []
    if (
        is_labelled_array(given)
        and (source := given.encoding.get("source"))
        and Path(source).exists()
    ):
        found.append(Location.parse(source))
    if hasattr(type(given), "__dask_graph__") and hasattr(type(given), "chunks"):
        graph = given.__dask_graph__() or {}
        finder = _Finder()
        for layer in getattr(graph, "layers", {"": graph}).values():
            # A layer may hold a lock or an open file.
            with suppress(pickle.PicklingError, TypeError, AttributeError, RuntimeError):
                finder.dump(layer)
        found += finder.found
    return found


def _place_of_node(node: Any) -> Location | None:
    store = node.store
    if isinstance(store, ZipStore):
        return Location.parse(store.path)
    if not isinstance(store, FsspecStore):
        return local_folder(node)
    protocols, path = np.ravel(store.fs.protocol), f"{store.path}/{node.path}"
    if "s3" in protocols:
        bucket, _, key = path.strip("/").partition("/")
        return Location(key, bucket)
    return Location.parse(path) if "file" in protocols else None


class _Finder(pickle.Pickler):
    """Pickling visits all that a task graph holds, with no knowledge of how Dask lays it out."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.found: dict[Location, None] = {}

    def persistent_id(self, obj: Any) -> int | None:
        if isinstance(obj, np.ndarray | zarr.Array | zarr.Group):
            self.found.update(dict.fromkeys(stored_at(obj)))
            return 0
        return 0 if isinstance(obj, FunctionType | ModuleType | type) else None
