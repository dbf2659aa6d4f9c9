"""Parquet, CSV and .npy files as a stream of parts, in memory that does not grow with the file."""

import gzip
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.errors import InputError
from scaleclust.storage.batches import Part, Roles, parts_of, refuse_column
from scaleclust.storage.csv_files import HEAD_BYTES, csv_parts
from scaleclust.storage.formats import Reading, format_named
from scaleclust.storage.location import Location, explained
from scaleclust.storage.zarr_arrays import require_numbers

PART_BYTES = 2**23
_FEWEST_PART_ROWS = 256


def read_parts(files: list[Location], reading: Reading) -> Iterator[Part]:
    """Yield every row of the files, in order. All parts have the same columns."""
    layout = None
    for location in files:
        kind = format_named(location.path)
        reader = {"parquet": _parquet_parts, "csv": csv_parts, "npy": _npy_parts}[kind or ""]
        with _readable(location), location.open() as file:
            for part in reader(file, str(location), reading):
                own = (part.rows.shape[1], part.rows.dtype, part.column_names, list(part.beside))
                if own != (layout := layout or own):
                    raise InputError(
                        f"{location} has {own[0]} {own[1]} values a row, and the rows before have "
                        f"{layout[0]} {layout[1]} values or other names. Make them agree."
                    )
                yield part
    if layout is None:
        raise InputError(f"{files[0]} holds no rows.")


@contextmanager
def _readable(location: Location) -> Generator[None]:
    try:
        with explained(f"read {location}", InputError):
            yield
    except UnicodeDecodeError as cause:
        raise InputError(f"{location} is not UTF-8 text. Save it as CSV UTF-8.") from cause
    except InputError:
        raise
    except (pa.ArrowException, ValueError, EOFError) as cause:
        raise InputError(f"Cannot read {location}: {cause!s:.300}") from cause


def _parquet_parts(file: Any, name: str, reading: Reading) -> Iterator[Part]:
    # A buffer makes it read a row group piece by piece, however large that is.
    table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    schema, size = table.schema_arrow, table.metadata
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    index = {
        each: not (
            each.startswith("__index_level_") and pa.types.is_integer(schema.field(each).type)
        )
        for each in saved
        if each in schema.names
    }
    # Of an index that counts up evenly, pandas saves only the ends.
    counted = {each["name"]: each for each in saved if isinstance(each, dict) and each["name"]}
    roles = Roles.assign(
        [*schema.names, *counted], index | dict.fromkeys(counted, True), reading, name
    )
    for column in roles.features:
        if column not in counted and not _holds_numbers(kind := schema.field(column).type):
            raise refuse_column(column, kind, name)
    stored = [column for column in roles.columns if column not in counted]
    batches = table.iter_batches(_part_rows(size), columns=stored)
    yield from parts_of(_with_counts(batches, counted), roles, name, named=True)


def _holds_numbers(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    is_list = pa.types.is_nested(kind) or isinstance(kind, pa.FixedShapeTensorType)
    return any(test(getattr(kind, "value_type", kind) if is_list else kind) for test in tests)


def _part_rows(metadata: Any) -> int:
    if not (metadata.num_row_groups and (group := metadata.row_group(0)).num_rows):
        return _FEWEST_PART_ROWS
    width = sum(group.column(at).num_values for at in range(group.num_columns)) / group.num_rows
    return 2 ** int(np.log2(max(PART_BYTES / 4 / width, _FEWEST_PART_ROWS)))


def _with_counts(batches: Iterator[Any], counted: dict[str, Any]) -> Iterator[Any]:
    start = 0
    for batch in batches:
        for name, ends in counted.items():
            numbers = ends["start"] + ends["step"] * np.arange(start, start + len(batch))
            batch = batch.append_column(name, pa.array(numbers))
        start += len(batch)
        yield batch


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, Any]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    formats = (np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0)
    return formats[is_first_version](file)


def _npy_parts(file: Any, name: str, reading: Reading) -> Iterator[Part]:
    if reading.ids or reading.columns:
        raise InputError(f"{name} has no named columns. Give any ids as the path of an array.")
    shape, by_column, dtype = _npy_header(file)
    require_numbers(np.empty(0, dtype), name)
    if len(shape) != 2 or not shape[1]:
        raise InputError(f"{name} has shape {shape}, but a matrix of rows by columns is needed.")
    (n_rows, n_columns), origin = shape, file.tell()

    def values(first: int, count: int) -> Array:
        file.seek(origin + first * dtype.itemsize)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)

    for span in spans(
        even_bounds(n_rows, max(PART_BYTES // dtype.itemsize // n_columns, _FEWEST_PART_ROWS))
    ):
        height = span.stop - span.start
        if by_column:
            rows = np.column_stack(
                [values(c * n_rows + span.start, height) for c in range(n_columns)]
            )
        else:
            rows = values(span.start * n_columns, height * n_columns).reshape(height, n_columns)
        yield Part(rows.astype(dtype.newbyteorder("="), copy=False), {}, None)


def estimate_rows(location: Location) -> int:
    """Return a file's number of rows: exactly for Parquet, and else from its size."""
    with _readable(location), location.open() as file:
        if (kind := format_named(location.path)) == "parquet":
            return parquet.ParquetFile(file).metadata.num_rows
        if kind == "npy":
            return _npy_header(file)[0][0]
        text = gzip.GzipFile(fileobj=file) if location.path.lower().endswith(".gz") else file
        head, consumed = text.read(HEAD_BYTES), file.tell()
        return max(round(len(head.splitlines()) * file.seek(0, os.SEEK_END) / consumed), 1)
