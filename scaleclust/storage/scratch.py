"""Blocks in a scratch store, as checksummed arrays and never as pickles.

One object holds several values end to end, so that a shuffle writes one object per task and each
reader fetches only its own byte range.
"""

import dataclasses
import importlib
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from scipy import sparse

from scaleclust.core.arrays import Array, bounds_of
from scaleclust.core.errors import CorruptDataError, ResourceError
from scaleclust.storage.location import Location, explained

Record = list[bytes | memoryview]
Other = Callable[[Any], Any] | None
"""Turns any other kind of value into JSON, or back."""

FILE_MODE = 0o600
"""Scratch holds the user's rows."""
_ALIGNMENT = 64
# A record is a checksum, the size of its JSON header, the header, and the arrays.
_PREFIX_BYTES = 16


def make_private(folder: Location) -> None:
    """Make a local folder that only this user can enter, and its scratch home if there is none."""
    if not folder.is_local:
        return
    path = Path(folder.path)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    # A disk that has no modes refuses, and its mount options decide who reads.
    with suppress(PermissionError):
        path.chmod(0o700)


def write_values(location: Location, values: Sequence[Any]) -> Array:
    """Store the values in one object and return their byte bounds. None takes no space."""
    records = [[] if value is None else encode(value) for value in values]
    with explained(f"write scratch data to {location}", ResourceError):
        location.write(*(part for record in records for part in record), mode=FILE_MODE)
    return bounds_of(sum(map(len, record)) for record in records)


def read_value(location: Location, start: int, stop: int) -> Any:
    with explained(f"read scratch data from {location}", ResourceError):
        return decode(location.read_range(start, stop), location)


def digest(value: Any) -> bytes:
    """Return a 128-bit hash of anything that can be stored."""
    total = xxhash.xxh3_128()
    for part in encode(value):
        total.update(part)
    return total.digest()


def encode(value: Any, other: Other = None) -> Record:
    """Encode arrays, CSR matrices, JSON values, and our own tuples, dataclasses and enums."""
    buffers: Record = []
    header = json.dumps(_describe(value, buffers, other)).encode()
    header += b" " * (-(len(header) + _PREFIX_BYTES) % _ALIGNMENT)
    parts = [len(header).to_bytes(8, "little"), header, *buffers]
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return [checksum.intdigest().to_bytes(8, "little"), *parts]


def decode(content: Array | bytes, location: Location, other: Other = None) -> Any:
    record = content if isinstance(content, np.ndarray) else np.frombuffer(content, np.uint8).copy()
    checksum, header_size = (
        int.from_bytes(record[at : at + 8].tobytes(), "little") for at in (0, 8)
    )
    if xxhash.xxh3_64_intdigest(record[8:].data) != checksum:
        raise CorruptDataError(f"The scratch data at {location} are damaged. Run the job again.")
    header_end = _PREFIX_BYTES + header_size
    header = json.loads(record[_PREFIX_BYTES:header_end].tobytes())
    return _rebuild(header, record[header_end:], other)


def _describe(value: Any, buffers: Record, other: Other) -> Any:
    """Return the value as JSON, with its arrays appended to `buffers`."""

    def each(values: Any) -> list[Any]:
        return [_describe(one, buffers, other) for one in values]

    kind = [type(value).__module__, type(value).__name__]
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        offset = sum(map(len, buffers))
        buffers += [value.ravel().view(np.uint8).data, bytes(-value.nbytes % _ALIGNMENT)]
        return {"array": value.dtype.str, "shape": value.shape, "offset": offset}
    if isinstance(value, tuple | list):
        return {"fields": each(value), "type": kind}
    if isinstance(value, Enum):
        return {"member": value.value, "type": kind}
    if isinstance(value, np.generic):
        return {"scalar": value.item(), "dtype": value.dtype.str}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {"keys": each(value), "values": each(value.values())}
    if sparse.issparse(value):
        parts = each((value.data, value.indices, value.indptr))
        return {"csr": parts, "shape": [int(size) for size in value.shape]}
    if dataclasses.is_dataclass(value):
        named = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"attributes": _describe(named, buffers, other), "type": kind}
    if other is None:
        raise TypeError(f"A {kind[1]} cannot be stored in scratch.")
    return {"other": other(value)}


def _rebuild(description: Any, body: Array, other: Other) -> Any:
    def each(descriptions: list[Any]) -> list[Any]:
        return [_rebuild(one, body, other) for one in descriptions]

    match description:
        case {"array": dtype, "shape": shape, "offset": offset}:
            return np.frombuffer(body, dtype, math.prod(shape), offset).reshape(shape)
        case {"fields": fields, "type": [module, name]} if module.startswith("scaleclust."):
            return tuple.__new__(_our_class(module, name), each(fields))
        case {"fields": fields, "type": [_, name]}:
            return each(fields) if name == "list" else tuple(each(fields))
        case {"scalar": value, "dtype": dtype}:
            return np.dtype(dtype).type(value)
        case {"member": value, "type": kind}:
            return next(member for member in _our_class(*kind) if member.value == value)
        case {"keys": keys, "values": values}:
            return dict(zip(each(keys), each(values), strict=True))
        case {"csr": parts, "shape": shape}:
            return sparse.csr_array(tuple(each(parts)), shape=tuple(shape))
        case {"attributes": attributes, "type": kind}:
            instance = object.__new__(_our_class(*kind))
            vars(instance).update(_rebuild(attributes, body, other))
            return instance
        case {"other": described} if other:
            return other(described)
    return description


def _our_class(module: str, name: str) -> Any:
    is_ours = module.startswith("scaleclust.") and "__" not in module
    found = getattr(importlib.import_module(module), name, None) if is_ours else None
    if not isinstance(found, type) or found.__module__ != module:
        raise CorruptDataError(f"The scratch data name an unknown type, {name}. Run the job again.")
    return found
