"""From Arrow's batches to rows of numbers."""

import uuid
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, InputTypeError
from scaleclust.storage.roles import IDS, ColumnNames, Roles, Selected, is_numbering
from scaleclust.storage.row_numbers import judged_rows, row_number_columns

_HEAD_BYTES = 2**26
"""A limit of memory on the batches that wait while the columns are judged."""
_kernels: Any = compute


class Batch(NamedTuple):
    """Consecutive rows of one file, with at least the columns that have a role."""

    columns: Any
    roles: Roles
    file: str


class Part(NamedTuple):
    rows: Any
    """An array, or a sparse matrix from a frame of sparse columns."""
    beside: dict[str, Array]
    """Other columns by name, and the ids under `IDS`."""
    selected: Selected = Selected()

    @property
    def column_names(self) -> list[str] | None:
        labels = self.selected.labels
        return None if labels is None or is_numbering(labels) else labels


def refuse_column(name: str, kind: Any, file: str) -> InputTypeError:
    return InputTypeError(
        f"Column {name!r} of {file} holds {kind}, not numbers. Name it with --ids, leave text "
        "columns out by listing the others in --columns (ids= and columns= in open_rows), or "
        "write it with no units or thousands marks."
    )


def is_list(kind: Any) -> bool:
    return pa.types.is_nested(kind) or isinstance(kind, pa.FixedShapeTensorType)


def is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def value_type(kind: Any) -> Any:
    return getattr(kind, "value_type", kind) if is_list(kind) else kind


def require_numeric(name: str, kind: Any, file: str) -> None:
    if not is_number(value_type(kind)):
        raise refuse_column(name, kind, file)


def parts_of(batches: Iterator[Batch]) -> Iterator[Part]:
    """Yield the rows of a table's batches, with every file's columns in the first one's order."""
    batches = _aligned(batch for batch in batches if len(batch.columns))
    head = _head(batches)
    if not head:
        return
    roles = head[0].roles
    has_lists = any(map(is_list, head[0].columns.select(roles.features).schema.types))
    roles = without_row_numbers(roles, *_flat_columns(head), head[0].file)
    file, start = None, 0
    for batch in chain(head, batches):
        if batch.file != file:
            file, start = batch.file, 0
        rows = feature_matrix(batch.columns.select(roles.features), start, file)
        beside = values_beside(batch.columns, roles, start, file)
        yield Part(rows, beside, roles.selected(has_lists=has_lists))
        start += len(rows)


def without_row_numbers(roles: Roles, names: list[str], head: Array, table: str) -> Roles:
    """`head` has the first rows of the features called `names`, which are those with no lists."""
    if roles.is_chosen:
        return roles
    has_others = len(names) < len(roles.features)
    left_out = row_number_columns(names, head[: judged_rows(len(names))], table, has_others)
    if not (features := [name for name in roles.features if name not in left_out]):
        raise InputError(f"The columns of {table} only number its rows: {roles.features[:10]}.")
    return roles._replace(features=features)


def feature_matrix(features: Any, start: int, file: str) -> Array:
    names = features.schema.names
    if any(isinstance(kind, pa.FixedShapeTensorType) for kind in features.schema.types):
        features = pa.record_batch([getattr(c, "storage", c) for c in features.columns], names)
    for name, column in zip(names, features.columns, strict=True):
        _require_filled(column, name, start, file)
    return _matrix(features, start, file)


def values_beside(columns: Any, roles: Roles, start: int, file: str) -> dict[str, Array]:
    if (id_column := roles.beside.get(IDS)) is not None:
        _require_filled(columns[id_column], id_column, start, file)
    return {
        name: (_ids if name == IDS else _values)(columns[column])
        for name, column in roles.beside.items()
    }


def _aligned(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Give every batch the roles, names and order of the first."""
    first = None
    for batch in batches:
        first = first or batch
        own, wanted = batch.roles, first.roles
        if own is not wanted:
            if (
                len(own.features) != len(wanted.features)
                or own.beside.keys() != wanted.beside.keys()
            ):
                raise InputError(
                    f"{batch.file} has the columns {own.columns[:20]}, and {first.file} has "
                    f"{wanted.columns[:20]}. Make them agree, or list some with --columns."
                )
            positions = ColumnNames(own.features, batch.file).positions(wanted.features)
            sources = {
                name: own.features[at] for name, at in zip(wanted.features, positions, strict=True)
            }
            sources |= {column: own.beside[name] for name, column in wanted.beside.items()}
            columns = batch.columns.select(list(sources.values())).rename_columns(list(sources))
            batch = Batch(columns, wanted, batch.file)
        yield batch


def _head(batches: Iterator[Batch]) -> list[Batch]:
    """Take the batches that show which columns number the rows."""
    head, n_rows, nbytes = [], 0, 0
    for batch in batches:
        head.append(batch)
        n_rows += len(batch.columns)
        nbytes += batch.columns.nbytes
        roles = batch.roles
        if roles.is_chosen or n_rows >= judged_rows(len(roles.features)) or nbytes > _HEAD_BYTES:
            break
    return head


def _flat_columns(head: list[Batch]) -> tuple[list[str], Array]:
    """Return the features that hold one number a row, and their values."""
    roles, schema = head[0].roles, head[0].columns.schema
    names = [name for name in roles.features if not is_list(schema.field(name).type)]
    if roles.is_chosen or not names:
        return [], np.empty((0, 0))
    flat = (batch.columns.select(names).slice(0, judged_rows(len(names))) for batch in head)
    values = [np.column_stack(list(map(_values, each.columns))) for each in flat]
    return names, np.concatenate(values, dtype=np.float64)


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


def _ids(column: Any) -> Array:
    """Keep every digit of a decimal, and spell out bytes, intervals and tuples."""
    if pa.types.is_decimal(column.type):
        return _values(column.cast(pa.string()))
    if isinstance(column[0].as_py(), bytes | uuid.UUID | dict | list):
        spelled = [
            each.hex() if isinstance(each, bytes) else str(each) for each in column.to_pylist()
        ]
        return np.array(spelled, np.dtypes.StringDType())
    return _values(column)


def _values(column: Any) -> Array:
    """Return numbers, with NaN for none, or else text, which is empty for none."""
    kind = column.type
    if pa.types.is_decimal(kind) or (pa.types.is_integer(kind) and column.null_count):
        column = column.cast(pa.float64(), safe=False)
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        text = _kernels.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        return text.to_numpy(zero_copy_only=False).astype(np.dtypes.StringDType())
    return column.to_numpy(zero_copy_only=False)
