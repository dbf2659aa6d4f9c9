"""Opening Zarr arrays safely: nothing is created, and packed values are decoded."""

import asyncio
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from zarr.errors import NodeTypeValidationError
from zarr.storage import LocalStore

from scaleclust.core.arrays import Array
from scaleclust.core.errors import CorruptDataError, InputError, InputTypeError
from scaleclust.storage.cf_encoding import Encoding
from scaleclust.storage.location import Location, explained

_MEMBERS_LISTED, _DEPTH_LISTED = 20, 2


def open_node(location: Location, key: str | None = None) -> Any:
    """Open the array or group at `key` for reading."""
    try:
        with explained(f"open {location}", InputError):
            return member(_open_root(location), key, str(location))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as cause:
        raise InputError(f"The Zarr metadata at {location} cannot be read: {cause}") from cause


def has_member(node: Any, key: str) -> bool:
    """Return whether a group holds `key`. A path that leads out of the group is no key."""
    is_key = not (key.startswith("/") or {"", ".", ".."} & set(key.rstrip("/").split("/")))
    return is_key and isinstance(node, zarr.Group) and key.rstrip("/") in node


def member(node: Any, key: str | None, name: str) -> Any:
    if not key:
        return node
    if not has_member(node, key.strip("/")):
        raise InputError(f"{name} has no {key!r}. {list_arrays(node)}")
    return node[key.strip("/")]


def _open_root(location: Location) -> Any:
    try:
        store = location.zarr_store(read_only=True)
        with suppress(NodeTypeValidationError, FileNotFoundError):
            return zarr.open_array(store, mode="r")
        # Consolidated metadata may be stale, or fail over a member that we have no use for.
        return zarr.open_group(store, mode="r", use_consolidated=False)
    except (FileNotFoundError, NotADirectoryError):
        if location.is_file() or location.children():
            raise InputError(
                f"{location} is not a Zarr array or group, which is needed here. Convert it."
            ) from None
        raise InputError(
            f"There is no Zarr array or group at {location}, nor a Parquet, CSV or .npy file. "
            "Check the path."
        ) from None


def anchored(node: Any) -> Any:
    """Reopen a node that was opened by a relative path, which means another on a worker."""
    folder = local_folder(node)
    return open_node(folder) if folder and not node.store.root.is_absolute() else node


def local_folder(node: Any) -> Location | None:
    """Return where an array or group lies, if that is on this machine."""
    if not isinstance(node.store, LocalStore):
        return None
    return Location(str((node.store.root / node.path).resolve()))


def list_arrays(node: Any) -> str:
    """Tell the user what a group does hold."""
    if not isinstance(node, zarr.Group):
        return "It is a single array, which needs no key."
    # Matrices first: they are what can be clustered.
    arrays = sorted(_shapes(node, _DEPTH_LISTED), key=lambda entry: (len(entry[1]) != 2, entry))
    listed = ", ".join(f"{name} {shape}" for name, shape in arrays[:_MEMBERS_LISTED]) or "none"
    return f"Its arrays: {listed}. Choose one with --key, or key= in open_rows."


def _shapes(group: Any, depth: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    async def names() -> list[str]:
        return [name async for name in group.store.list_dir(group.path)]

    for name in awaited(names()):
        with suppress(ValueError, KeyError, TypeError):
            node = group[name]
            if isinstance(node, zarr.Array) or node.attrs.get("encoding-type") == "csr_matrix":
                yield name, tuple(getattr(node, "shape", None) or node.attrs.get("shape", ()))
            elif depth:
                yield from ((f"{name}/{inner}", shape) for inner, shape in _shapes(node, depth - 1))


def require_numbers(array: Any, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputTypeError(f"{name} holds {array.dtype} values, not real numbers.")


def stored_shape(array: Any) -> tuple[int, ...]:
    """Return the shape of the part of the array that one stored object holds."""
    return array.shards or array.chunks


def awaited(coroutine: Any) -> Any:
    # A thread of its own, because the caller's may already run an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def read_part(array: Any, part: Any, name: str) -> Array:
    """Read a selection, and blame the stored data if it cannot be decoded."""
    # Zarr would read every chunk as the fill value on a worker that lacks the folder.
    if isinstance(array.store, LocalStore) and not (array.store.root / array.path).is_dir():
        raise InputError(f"{name} is not visible to every worker. Put it on S3 or a shared disk.")
    try:
        with explained(f"read {name}", InputError):
            return Encoding.of(array).decoded(np.asarray(array[part]))
    except InputError:
        raise
    except (ValueError, RuntimeError, EOFError, zlib.error) as cause:
        rows = f" in rows {part.start} to {part.stop - 1}" if isinstance(part, slice) else ""
        raise CorruptDataError(f"{name} is damaged{rows}: {cause}. Write it again.") from cause


def write_matrix(location: Location, rows: Array) -> None:
    """Store in-memory rows as an input, with every chunk present."""
    store = location.zarr_store(read_only=False)
    zarr.create_array(store, data=rows, config={"write_empty_chunks": True})
