"""Blocks in a scratch store, as checksummed arrays and never as pickles.

One object holds several values end to end, so that a shuffle writes one object per task and each
reader fetches only its own byte range.
"""

import importlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from scipy import sparse

from scaleclust.core.arrays import Array, bounds_of
from scaleclust.core.errors import CorruptDataError, ResourceError
from scaleclust.storage.location import Location, explained

_ALIGNMENT = 64
# A record is a checksum, the size of its JSON header, the header, and the arrays.
_PREFIX_BYTES = 16


def write_values(location: Location, values: Sequence[Any]) -> Array:
    """Store the values in one object and return their byte bounds. None takes no space."""
    records = [[] if value is None else _encode(value) for value in values]
    with explained(f"write scratch data to {location}", ResourceError):
        location.write(*(part for record in records for part in record))
    return bounds_of(sum(map(len, record)) for record in records)


def read_value(location: Location, start: int, stop: int) -> Any:
    with explained(f"read scratch data from {location}", ResourceError):
        record = location.read_range(start, stop)
    checksum, header_size = (
        int.from_bytes(record[at : at + 8].tobytes(), "little") for at in (0, 8)
    )
    if xxhash.xxh3_64_intdigest(record[8:].data) != checksum:
        raise CorruptDataError(f"The scratch data at {location} are damaged. Run the job again.")
    header_end = _PREFIX_BYTES + header_size
    return _rebuild(json.loads(record[_PREFIX_BYTES:header_end].tobytes()), record[header_end:])


def _encode(value: Any) -> list[bytes | memoryview]:
    buffers: list[bytes | memoryview] = []
    header = json.dumps(_describe(value, buffers)).encode()
    header += b" " * (-(len(header) + _PREFIX_BYTES) % _ALIGNMENT)
    parts = [len(header).to_bytes(8, "little"), header, *buffers]
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return [checksum.intdigest().to_bytes(8, "little"), *parts]


def _describe(value: Any, buffers: list[bytes | memoryview]) -> Any:
    """Return the value as JSON, with its arrays appended to `buffers`."""
    if isinstance(value, np.ndarray):
        offset = sum(map(len, buffers))
        buffers += [value.ravel().view(np.uint8).data, bytes(-value.nbytes % _ALIGNMENT)]
        return {"array": value.dtype.str, "shape": value.shape, "offset": offset}
    if sparse.issparse(value):
        parts = (value.data, value.indices, value.indptr)
        return {"csr": _describe(parts, buffers), "shape": [int(size) for size in value.shape]}
    if isinstance(value, tuple | list):
        kind = type(value)
        fields = [_describe(field, buffers) for field in value]
        return {"fields": fields, "module": kind.__module__, "type": kind.__name__}
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(description: Any, body: Array) -> Any:
    match description:
        case {"array": dtype, "shape": shape, "offset": offset}:
            count = int(np.prod(shape))
            return np.frombuffer(body, dtype, count, offset).reshape(shape)
        case {"csr": parts, "shape": shape}:
            return sparse.csr_array(tuple(_rebuild(parts, body)), shape=tuple(shape))
        case {"fields": fields, "module": module, "type": name}:
            values = [_rebuild(field, body) for field in fields]
            if module.startswith("scaleclust."):
                return tuple.__new__(getattr(importlib.import_module(module), name), values)
            return values if name == "list" else tuple(values)
    return description
