"""Parquet, CSV and .npy files as a stream of parts, in memory that does not grow with the file."""

import gzip
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.errors import InputError, InputTypeError
from scaleclust.storage.csv_layout import find_layout
from scaleclust.storage.formats import Reading, format_named
from scaleclust.storage.location import Location, explained
from scaleclust.storage.sources import IDS
from scaleclust.storage.zarr_arrays import require_numbers

PART_BYTES = 2**23
_HEAD_BYTES = 2**22
_FEWEST_CELLS_WITH_TOTALS = 12
_kernels: Any = compute


class Part(NamedTuple):
    rows: Array
    beside: dict[str, Array]
    """Other columns by name, and the ids under `IDS`."""
    column_names: list[str] | None


def read_parts(files: list[Location], reading: Reading) -> Iterator[Part]:
    """Yield every row of the files, in order. All parts have the same columns."""
    layout = None
    for location in files:
        kind = format_named(location.path)
        reader = {"parquet": _parquet_parts, "csv": _csv_parts, "npy": _npy_parts}[kind or ""]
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


class _Roles(NamedTuple):
    features: list[str]
    beside: dict[str, str]
    """The column that each name of `Part.beside` comes from."""

    @classmethod
    def assign(cls, names: list[str], index: list[str], reading: Reading, file: str) -> "_Roles":
        """`index` holds the columns in which a data frame saved its index."""
        if repeated := next((n for i, n in enumerate(names) if n in names[:i]), None):
            raise InputError(f"{file} has two columns named {repeated!r}. Rename one.")
        listed = (
            part
            for name in reading.columns
            for part in ([name] if name in names else name.split(","))
        )
        chosen, folded = (
            [_column(name, names, file) for name in listed],
            set(map(str.casefold, names)),
        )
        beside = {n: _column(n, names, file) for n in reading.beside if n.casefold() in folded}
        by_name = [name for name in names if name.lower() == "id"]
        implied = [name for name in (*by_name, *index) if name not in chosen]
        if ids := _column(reading.ids, names, file) if reading.ids else next(iter(implied), None):
            beside[IDS] = ids
        features = chosen or [n for n in names if n not in (*beside.values(), *implied)]
        if not features:
            raise InputError(f"{file} has no column left to cluster: it has {names[:10]}.")
        return cls(features, beside)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *self.beside.values()]))


def _column(wanted: str, names: list[str], file: str) -> str:
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    if wanted in names or len(alike) == 1:
        return wanted if wanted in names else alike[0]
    raise InputError(f"{file} has no column {wanted!r}. Its columns: {names[:20]}.")


def _refuse_column(name: str, kind: Any, file: str) -> InputTypeError:
    return InputTypeError(
        f"Column {name!r} of {file} holds {kind}, not numbers. Name it with --ids, leave it out "
        "by listing the others in --columns, or write it with no units or thousands marks."
    )


def _parquet_parts(file: Any, name: str, reading: Reading) -> Iterator[Part]:
    # A buffer makes it read a row group piece by piece, however large that is.
    table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    schema, size = table.schema_arrow, table.metadata
    index = [
        n for n in (schema.pandas_metadata or {}).get("index_columns", ()) if n in schema.names
    ]
    roles = _Roles.assign(schema.names, index, reading, name)
    for column in roles.features:
        kind = schema.field(column).type
        element = getattr(kind, "value_type", kind) if pa.types.is_nested(kind) else kind
        tests = (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_boolean,
            pa.types.is_decimal,
        )
        if not any(test(element) for test in tests):
            raise _refuse_column(column, kind, name)
    values = sum(
        size.row_group(group).column(column).num_values
        for group in range(min(size.num_row_groups, 1))
        for column in range(size.num_columns)
    )
    width = values / max(size.row_group(0).num_rows, 1) if values else 1
    height = 2 ** int(np.log2(max(PART_BYTES / 4 / width, 256)))
    yield from _parts(table.iter_batches(height, columns=roles.columns), roles, name, named=True)


def _csv_parts(file: Any, name: str, reading: Reading) -> Iterator[Part]:
    if name.lower().endswith(".gz"):
        file = gzip.GzipFile(fileobj=file)
    head = file.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    layout = find_layout(head.decode("utf-8-sig"), name, reading.header, reading.decimal)
    file.seek(0)
    header = layout.header or [""] * len(layout.is_numeric)
    names = [given or f"column {i + 1}" for i, given in enumerate(header)]
    # A separator at the end of each line makes a last column, with no name and no values.
    padding = [
        n for n, *marks in zip(names, header, layout.examples, strict=True) if not any(marks)
    ]
    index = names[:1] if layout.header and not header[0] and names[0] not in padding else []
    roles = _Roles.assign([n for n in names if n not in padding], index, reading, name)
    for column in roles.features:
        if not layout.is_numeric[position := names.index(column)]:
            raise _refuse_column(column, f"text such as {layout.examples[position]!r:.40}", name)
    numeric = {n for n, is_numeric in zip(names, layout.is_numeric, strict=True) if is_numeric}
    numeric.discard(roles.beside.get(IDS))
    batches = csv.open_csv(
        file,
        csv.ReadOptions(column_names=names, skip_rows=layout.skipped_lines, block_size=_HEAD_BYTES),
        csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(" \t,;|") else "skip",
        ),
        csv.ConvertOptions(
            column_types={n: pa.float64() if n in numeric else pa.string() for n in names},
            include_columns=[*roles.columns, *padding],
            decimal_point=layout.decimal,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    filled = (_without_blank_rows(batch, padding, name) for batch in batches)
    yield from _without_totals(_parts(filled, roles, name, named=layout.header is not None), name)


def _without_totals(parts: Iterator[Part], file: str) -> Iterator[Part]:
    """Refuse a last row that adds up the others, as spreadsheets often have."""
    n_rows, sums, last = 0, np.zeros(1), np.zeros(1)
    for part in parts:
        with np.errstate(all="ignore"):
            n_rows, sums, last = (
                n_rows + len(part.rows),
                sums + part.rows.sum(axis=0),
                part.rows[-1],
            )
        yield part
    if (
        n_rows * len(last) > _FEWEST_CELLS_WITH_TOTALS
        and last.all()
        and np.allclose(sums, 2 * last, rtol=1e-4, atol=0)
    ):
        raise InputError(f"The last row of {file} is the total of the others. Remove it.")


def _without_blank_rows(batch: Any, padding: list[str], file: str) -> Any:
    for column in padding:
        if batch[column].null_count < len(batch):
            raise InputError(f"{file} has values in {column}, which starts out empty. Fill it.")
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(np.any([np.asarray(column.is_valid()) for column in batch.columns], axis=0))


def _parts(batches: Iterator[Any], roles: _Roles, file: str, *, named: bool) -> Iterator[Part]:
    start = 0
    for batch in filter(len, batches):
        features = batch.select(roles.features)
        for name in (*roles.features, *filter(None, [roles.beside.get(IDS)])):
            _require_filled(batch[name], name, start, file)
        has_lists = any(map(pa.types.is_nested, features.schema.types))
        beside = {name: _values(batch[column]) for name, column in roles.beside.items()}
        names = roles.features if named and not has_lists else None
        yield Part(_matrix(features, start, file), beside, names)
        start += len(batch)


def _require_filled(column: Any, name: str, start: int, file: str) -> None:
    if column.null_count:
        row = start + int(np.asarray(column.is_null()).argmax())
        raise InputError(
            f"Column {name!r} of {file} is empty in data row {row + 1:,}. Fill or drop that row."
        )


def _matrix(batch: Any, start: int, file: str) -> Array:
    if all(kind in (pa.float32(), pa.float64()) for kind in batch.schema.types):
        return batch.to_tensor(row_major=True).to_numpy()
    columns = [
        _listed(column, name, start, file) if pa.types.is_nested(column.type) else _values(column)
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    return np.column_stack(columns) if len(columns) > 1 else columns[0].reshape(len(batch), -1)


def _listed(column: Any, name: str, start: int, file: str) -> Array:
    lengths, values = np.asarray(_kernels.list_value_length(column)), column.flatten()
    if len(odd := np.flatnonzero((lengths != lengths[0]) | (lengths == 0))):
        raise InputError(
            f"Column {name!r} of {file} has a list of {lengths[odd[0]]} values in data row "
            f"{start + odd[0] + 1:,}. Give lists of one length, which is not 0."
        )
    if values.null_count:
        row = int(np.asarray(values.is_null()).argmax()) // lengths[0]
        _require_filled(pa.nulls(1), name, start + row, file)
    return _values(values).reshape(len(lengths), -1)


def _values(column: Any) -> Array:
    """Return numbers, with NaN for none, or else text, which is empty for none."""
    kind = column.type
    if pa.types.is_decimal(kind) or (pa.types.is_integer(kind) and column.null_count):
        column = column.cast(pa.float64(), safe=False)
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        text = _kernels.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        return text.to_numpy(zero_copy_only=False).astype(np.dtypes.StringDType())
    return column.to_numpy(zero_copy_only=False)


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, Any]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    formats = (np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0)
    return formats[is_first_version](file)


def _npy_parts(file: Any, name: str, reading: Reading) -> Iterator[Part]:
    if reading.ids or reading.columns:
        raise InputError(f"{name} has no named columns. Give ids as the path of an array.")
    shape, by_column, dtype = _npy_header(file)
    require_numbers(np.empty(0, dtype), name)
    if len(shape) != 2 or not shape[1]:
        raise InputError(f"{name} has shape {shape}, but a matrix of rows by columns is needed.")
    (n_rows, n_columns), origin = shape, file.tell()

    def values(first: int, count: int) -> Array:
        file.seek(origin + first * dtype.itemsize)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)

    for span in spans(even_bounds(n_rows, max(PART_BYTES // dtype.itemsize // n_columns, 256))):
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
        head, consumed = text.read(_HEAD_BYTES), file.tell()
        return max(round(len(head.splitlines()) * file.seek(0, os.SEEK_END) / consumed), 1)
