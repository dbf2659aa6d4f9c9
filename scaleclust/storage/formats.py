"""Telling tables from Zarr, by a file's name or its first bytes."""

from pathlib import PurePosixPath
from typing import Literal

from scaleclust.storage.location import Location

Format = Literal["parquet", "csv", "npy"]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    ".npy": "npy",
}
_PARQUET_MAGIC = b"PAR1"


def format_named(path: str) -> Format | None:
    return _FORMATS.get(PurePosixPath(path.lower().removesuffix(".gz")).suffix)


def format_of(file: Location) -> Format | None:
    """Athena, Hive and Trino write Parquet files with no suffix."""
    if named := format_named(file.path):
        return named
    with file.open() as opened:
        return "parquet" if opened.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC else None
