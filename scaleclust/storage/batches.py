"""From Arrow's batches to rows of numbers: which column plays which part, and what is refused."""

import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, InputTypeError
from scaleclust.storage.formats import Reading
from scaleclust.storage.sources import IDS

_kernels: Any = compute


class Part(NamedTuple):
    rows: Array
    beside: dict[str, Array]
    """Other columns by name, and the ids under `IDS`."""
    column_names: list[str] | None


class Roles(NamedTuple):
    features: list[str]
    beside: dict[str, str]
    """The column that each name of `Part.beside` comes from."""

    @classmethod
    def assign(
        cls, names: list[str], index: dict[str, bool], reading: Reading, file: str
    ) -> "Roles":
        """`index` has the columns of a data frame's saved index, and whether each names its rows.

        Mere row numbers do not: they would tie different rows together from night to night.
        """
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
        naming = next((name for name in implied if index.get(name, True)), None)
        if ids := _column(reading.ids, names, file) if reading.ids else naming:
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


def refuse_column(name: str, kind: Any, file: str) -> InputTypeError:
    return InputTypeError(
        f"Column {name!r} of {file} holds {kind}, not numbers. Name it with --ids, leave it out "
        "by listing the others in --columns, or write it with no units or thousands marks."
    )


def parts_of(batches: Iterator[Any], roles: Roles, file: str, *, named: bool) -> Iterator[Part]:
    start = 0
    for batch in filter(len, batches):
        features = batch.select(roles.features)
        if any(isinstance(kind, pa.FixedShapeTensorType) for kind in features.schema.types):
            features = pa.record_batch(
                [getattr(c, "storage", c) for c in features.columns], roles.features
            )
        for name in (*roles.features, *filter(None, [roles.beside.get(IDS)])):
            _require_filled(batch[name], name, start, file)
        has_lists = any(map(pa.types.is_nested, features.schema.types))
        beside = {
            name: (_ids if name == IDS else _values)(batch[column])
            for name, column in roles.beside.items()
        }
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


def _ids(column: Any) -> Array:
    """Keep every digit of a decimal, and spell out bytes."""
    if pa.types.is_decimal(column.type):
        return _values(column.cast(pa.string()))
    if isinstance(column[0].as_py(), bytes | uuid.UUID):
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
