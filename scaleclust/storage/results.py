"""The result format: a Zarr v3 group of checksummed arrays, described in docs/results.md."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from scaleclust.core.arrays import Array
from scaleclust.core.errors import CorruptDataError, InputError, NotAResultError, OutputError
from scaleclust.storage import zarr_arrays
from scaleclust.storage.absent_chunks import absent_rows
from scaleclust.storage.location import Location, explained
from scaleclust.storage.migrations import upgraded
from scaleclust.storage.publishing import MARK, ROOT

FORMAT_VERSION = 3


def create_array(
    location: Location,
    shape: tuple[int, ...],
    dtype: Any,
    chunks: tuple[int, ...],
    axes: list[str],
    *,
    compressed: bool = True,
) -> Any:
    """Create one array of a result, without the root group, which comes last."""
    is_number = np.dtype(dtype).kind in "biuf"
    return zarr.create_array(
        location.zarr_store(read_only=False),
        shape=shape,
        dtype=dtype if is_number else str,
        chunks=tuple(max(size, 1) for size in chunks),
        compressors=[BloscCodec(cname="lz4", clevel=1)] * compressed + [Crc32cCodec()],
        dimension_names=axes,
        config={"write_empty_chunks": True},
    )


def write_part(array: Any, part: Any, values: Array) -> None:
    """Write whole chunks. Two writers of one chunk would silently lose data."""
    with explained(f"write to {array.store}", OutputError):
        array[part] = values


def shorten(array: Any, n_rows: int) -> None:
    """Set the length of an array that has no chunk beyond it. Zarr's `resize` visits them all."""
    shape = (n_rows, *array.shape[1:])
    zarr_arrays.awaited(array.async_array.resize(shape, delete_outside_chunks=False))


def write_manifest(location: Location, attributes: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Commit a result, once every chunk of its arrays is seen to be there."""
    for name, array in arrays.items():
        if absent_rows(array):
            raise OutputError(f"Part of {name!r} never reached {location}. Check the storage.")
    attributes = json.loads(json.dumps(attributes, default=lambda value: value.tolist()))
    attributes = _without_non_finite(attributes) | {"format_version": FORMAT_VERSION}
    attributes["created"] = datetime.now(UTC).isoformat(timespec="microseconds")
    attributes["arrays"] = {name: _metadata_checksum(location / name) for name in arrays}
    attributes[MARK] = {"checksum": _checksum(attributes)}
    zarr.create_group(location.zarr_store(read_only=False), attributes=attributes)


def _without_non_finite(value: Any) -> Any:
    """Replace NaN and infinities, which strict JSON readers refuse, by null."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _metadata_checksum(array: Location) -> str:
    return hashlib.sha256((array / ROOT).read() or b"").hexdigest()


def _checksum(attributes: dict[str, Any]) -> str:
    content = {key: value for key, value in attributes.items() if key != MARK}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class StoredResult:
    """A whole result, opened for reading."""

    location: Location
    attributes: dict[str, Any]
    implied: dict[str, Array]
    """Arrays that the result's format did not yet store."""

    @classmethod
    def open(cls, location: Location) -> "StoredResult":
        with explained(f"open {location}", InputError):
            if location.is_local and location.is_file():
                raise NotAResultError(f"{location} is a file, and a result is a Zarr folder.")
            root = (location / ROOT).read()
        if root is None:
            raise NotAResultError(f"There is no whole result at {location}. Check the path.")
        try:
            attributes = json.loads(root).get("attributes", {})
        except ValueError as cause:
            raise CorruptDataError(f"{location / ROOT} is damaged: {cause}") from cause
        if MARK not in attributes:
            raise NotAResultError(f"{location} is Zarr data, but not a scaleclust result.")
        if (version := attributes.get("format_version", 0)) > FORMAT_VERSION:
            raise InputError(
                f"{location} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade scaleclust."
            )
        if attributes[MARK].get("checksum") != _checksum(attributes):
            raise CorruptDataError(f"The attributes of {location} were damaged or edited.")
        if not all(map(str.isidentifier, attributes["arrays"])):
            raise CorruptDataError(f"{location} names an array that lies outside it.")
        return cls(location, *upgraded(attributes))

    def array(self, name: str) -> Any:
        """Open one array, having checked that none of its chunks is lost."""
        with explained(f"open {self.location}", InputError):
            is_intact = _metadata_checksum(self.location / name) == self.attributes["arrays"][name]
        if not is_intact:
            raise CorruptDataError(f"{self.location / name} was damaged, edited or replaced.")
        array = zarr_arrays.open_node(self.location / name)
        if absent := absent_rows(array):
            raise CorruptDataError(f"{self.location / name} has lost {absent[0]} chunk(s).")
        return array

    def has(self, name: str) -> bool:
        return name in self.attributes["arrays"] or name in self.implied

    def values(self, name: str) -> Array:
        return self.implied[name] if name in self.implied else self.read(self.array(name))

    def read(self, array: Any, part: Any = ...) -> Array:
        """Read from an opened array, unless the result has since been replaced or removed."""
        values = zarr_arrays.read_part(array, part, f"An array of {self.location}")
        if StoredResult.open(self.location).attributes[MARK] != self.attributes[MARK]:
            raise InputError(f"{self.location} was replaced while in use. Load it again.")
        return values
