"""Which paths are tables rather than Zarr, and how their columns are to be read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from scaleclust.core.errors import InputError
from scaleclust.storage.location import Location, explained

Format = Literal["parquet", "csv", "npy"]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    ".npy": "npy",
}
_PATH = re.compile(r"/|\.(npy|zarr)$")
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True)
class Reading:
    """Which columns of a table play which part."""

    columns: tuple[str, ...] = ()
    ids: str | None = None
    beside: tuple[str, ...] = ()
    """Columns to keep beside the features, if the table has them."""
    header: bool | None = None
    decimal: str | None = None

    @classmethod
    def of(
        cls,
        key: str | None,
        columns: Sequence[str] | None,
        ids: Any,
        beside: Sequence[str],
        *csv: Any,
    ) -> "Reading":
        """`ids` may be a column's name, or else a path or an array, which is no concern here."""
        is_name = isinstance(ids, str) and not _PATH.search(ids)
        return cls(
            tuple(columns or filter(None, [key])), ids if is_name else None, tuple(beside), *csv
        )


def format_named(path: str) -> Format | None:
    return _FORMATS.get(PurePosixPath(path.lower().removesuffix(".gz")).suffix)


def table_files(location: Location) -> list[Location]:
    """Return the file at a location, or the Parquet files under it; for Zarr, nothing."""
    with explained(f"open {location}", InputError):
        if location.is_file():
            return [location] if format_named(location.path) else []
        if any((location / mark).is_file() for mark in _ZARR_MARKS):
            return []
        if location.is_local and not Path(location.path).is_dir():
            return []
        names = [name for name in location.names() if _is_part(name)]
    return [location / name for name in sorted(names, key=_in_natural_order)]


def _is_part(name: str) -> bool:
    # Writers keep their logs and unfinished parts under such names.
    is_hidden = any(part.startswith(("_", ".")) for part in name.split("/"))
    return format_named(name) == "parquet" and not is_hidden


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    """Sort part.2 before part.10."""
    return [(len(run) * run.isdigit(), run) for run in re.split(r"(\d+)", name)]
