"""Parquet, CSV and .npy files as a stream of parts, in memory that does not grow with the file."""

import gzip
import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.errors import InputError
from scaleclust.storage.batches import (
    Batch,
    Part,
    is_list,
    is_number,
    parts_of,
    require_numeric,
    value_type,
)
from scaleclust.storage.csv_files import HEAD_BYTES, csv_batches, without_totals
from scaleclust.storage.formats import format_of
from scaleclust.storage.location import Location, explained
from scaleclust.storage.roles import Reading, Roles, folded
from scaleclust.storage.snapshots import Snapshot
from scaleclust.storage.zarr_arrays import require_numbers

PART_BYTES = 2**23
_FEWEST_PART_ROWS = 256
UNNAMED_INDEX = re.compile(r"__\w*index\w*__")
"""What pandas, Dask and others call an index that has no name."""


def read_parts(place: Location, files: list[Location], reading: Reading) -> Iterator[Part]:
    """Yield every row of the table's files, in order. All parts have the same columns."""
    snapshot, first = Snapshot.take(place), None
    with _readable(place):
        for part in _parts(files, reading):
            first = first or part._replace(rows=part.rows[:0].copy(), beside={})
            if (part.rows.shape[1], part.rows.dtype) != (first.rows.shape[1], first.rows.dtype):
                raise InputError(
                    f"{place} has rows of {first.rows.shape[1]} {first.rows.dtype} values, and "
                    f"later ones of {part.rows.shape[1]} {part.rows.dtype} values. Make them agree."
                )
            yield part
    if first is None:
        raise InputError(f"{place} holds no rows.")
    snapshot.only(files).require_unchanged()


def _parts(files: list[Location], reading: Reading) -> Iterator[Part]:
    match format_of(files[0]):
        case "npy":
            return _each_file(files, _npy_parts, reading)
        case "csv":
            return without_totals(parts_of(_each_file(files, csv_batches, reading)), str(files[0]))
    reader = partial(_parquet_batches, widened=_common_types(files))
    return parts_of(_each_file(files, reader, reading))


def _common_types(files: list[Location]) -> dict[str, Any]:
    """Return a type that holds the values of each column whose kind of number differs by file."""
    kinds = defaultdict(set)
    for location in files if len(files) > 1 else ():
        with _readable(location), location.open() as file:
            for field in parquet.read_schema(file):
                if is_number(kind := value_type(field.type)):
                    kinds[folded(field.name)].add(kind)
    return {
        name: pa.int64() if all(map(pa.types.is_integer, found)) else pa.float64()
        for name, found in kinds.items()
        if len(found) > 1
    }


def _widened(batch: Any, types: dict[str, Any], features: list[str]) -> Any:
    for position, name in enumerate(batch.schema.names if types else ()):
        column, kind = batch.column(position), types.get(folded(name))
        if kind and is_number(value_type(column.type)):
            # A feature may be rounded, but an id may not.
            is_exact = kind == pa.int64() or name not in features
            kind = pa.large_list(kind) if is_list(column.type) else kind
            column = getattr(column, "storage", column).cast(kind, safe=is_exact)
            batch = batch.set_column(position, name, column)
    return batch


def _each_file(files: list[Location], reader: Any, reading: Reading) -> Iterator[Any]:
    for location in files:
        with _readable(location), location.open() as file:
            yield from reader(file, str(location), reading)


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


def _parquet_batches(
    file: Any, name: str, reading: Reading, widened: dict[str, Any]
) -> Iterator[Batch]:
    # A buffer makes it read a row group piece by piece, however large that is.
    table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    roles, counted = arrow_roles(table.schema_arrow, table.metadata.num_rows, reading, name)
    stored = [column for column in roles.columns if column not in counted]
    for batch in with_counts(
        table.iter_batches(_part_rows(table.metadata), columns=stored), counted
    ):
        yield Batch(_widened(batch, widened, roles.features), roles, name)


def arrow_roles(
    schema: Any, n_rows: int, reading: Reading, name: str
) -> tuple[Roles, dict[str, range]]:
    """Also return the index columns that count up evenly, of which pandas saves only the ends."""
    saved = (schema.pandas_metadata or {}).get("index_columns", ())
    index = {
        each: not (UNNAMED_INDEX.fullmatch(each) and pa.types.is_integer(schema.field(each).type))
        for each in saved
        if each in schema.names
    }
    if schema.names[:1] == [""]:  # as in a CSV file, which this was read from
        index[""] = not is_number(schema.types[0])
    ranges = {
        str(each["name"]): range(each["start"], each["stop"], each["step"])
        for each in saved
        if isinstance(each, dict) and each["name"] not in (None, *schema.names)
    }
    # Arrow keeps the ends through a slice, a filter or a split into partitions.
    counted = {
        column: numbers
        for column, numbers in ranges.items()
        if len(numbers) == n_rows and not UNNAMED_INDEX.fullmatch(column)
    }
    if (ids := reading.id_column) in ranges and ids not in counted:
        raise InputError(
            f"{name} has {n_rows:,} rows, but of its index {ids!r} pandas saved only a range of "
            f"{len(ranges[ids]):,}. Write the table with that as a column, by reset_index()."
        )
    index |= dict.fromkeys(counted, True)
    has_lists = any(map(is_list, schema.types))
    roles = Roles.assign([*schema.names, *counted], index, reading, name, has_lists=has_lists)
    for column in roles.features:
        if column not in counted:
            require_numeric(column, schema.field(column).type, name)
    return roles, counted


def _part_rows(metadata: Any) -> int:
    if not (metadata.num_row_groups and (group := metadata.row_group(0)).num_rows):
        return _FEWEST_PART_ROWS
    width = sum(group.column(at).num_values for at in range(group.num_columns)) / group.num_rows
    return 2 ** int(np.log2(max(PART_BYTES / 4 / width, _FEWEST_PART_ROWS)))


def with_counts(batches: Iterator[Any], counted: dict[str, range]) -> Iterator[Any]:
    start = 0
    for batch in batches:
        for name, whole in counted.items():
            numbers = whole.start + whole.step * np.arange(start, start + len(batch))
            batch = batch.append_column(name, pa.array(numbers))
        start += len(batch)
        yield batch


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, Any]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    formats = (np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0)
    return formats[is_first_version](file)


def _npy_parts(file: Any, name: str, reading: Reading) -> Iterator[Part]:
    if reading.id_column or reading.columns or reading.key:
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
        yield Part(rows.astype(dtype.newbyteorder("="), copy=False), {})


def estimate_rows(location: Location) -> int:
    """Return a file's number of rows: exactly for Parquet, and else from its size."""
    with _readable(location), location.open() as file:
        if (kind := format_of(location)) == "parquet":
            return parquet.ParquetFile(file).metadata.num_rows
        if kind == "npy":
            return _npy_header(file)[0][0]
        text = gzip.GzipFile(fileobj=file) if location.path.lower().endswith(".gz") else file
        head, consumed = text.read(HEAD_BYTES), file.tell()
        return max(round(len(head.splitlines()) * file.seek(0, os.SEEK_END) / consumed), 1)
