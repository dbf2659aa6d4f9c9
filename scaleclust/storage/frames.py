"""Data frames in memory, read by the same rules as the same table in a file."""

from typing import Any

import numpy as np
import pyarrow as pa

from scaleclust.core.errors import InputError, InputTypeError
from scaleclust.storage.arrays_in_memory import number_matrix
from scaleclust.storage.batches import (
    Batch,
    Part,
    feature_matrix,
    parts_of,
    require_numeric,
    values_beside,
    without_row_numbers,
)
from scaleclust.storage.roles import Reading, Roles
from scaleclust.storage.row_numbers import judged_rows
from scaleclust.storage.tables import arrow_roles, with_counts

_NAME = "X"


def frame_parts(frame: Any, reading: Reading) -> list[Part]:
    """Read a pandas, Dask, polars or Arrow frame."""
    if hasattr(frame, "compute"):
        frame = frame.compute()
    if not len(frame):
        raise InputError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    try:
        if hasattr(frame, "iloc"):
            return [_pandas_part(frame, reading)]
        table = pa.table(frame)
        roles, counted = arrow_roles(table.schema, reading, _NAME)
        batches = with_counts(iter(table.to_batches()), counted)
        return list(parts_of(Batch(batch, roles, _NAME) for batch in batches))
    except pa.ArrowException as cause:
        raise InputTypeError(f"A column of X mixes kinds of values: {cause!s:.200}") from cause


def _pandas_part(frame: Any, reading: Reading) -> Part:
    """Numeric columns bypass Arrow, which would copy each of them twice."""
    is_named = any(isinstance(name, str) for name in frame.columns)
    frame = frame.copy(deep=False)
    frame.columns = list(map(str, frame.columns))
    index = {}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_row_number = name is None and values.dtype.kind in "iu"
        if not (is_row_number or str(name) in frame.columns):
            column = f"__index_level_{level}__" if name is None else str(name)
            frame = frame.assign(**{column: values})
            index[column] = True
    kinds = dict(zip(frame.columns, frame.dtypes, strict=True))
    lists = {name for name, kind in kinds.items() if kind.kind == "O" and _holds_lists(frame[name])}
    names = list(frame.columns)
    roles = Roles.assign(names, index, reading, _NAME, is_named=is_named, has_lists=bool(lists))
    others = _in_arrow(frame, [name for name in roles.features if kinds[name].kind not in "biufc"])
    for field in others.schema:
        require_numeric(field.name, field.type, _NAME)
    flat = [name for name in roles.features if name not in lists]
    head = _numbers(frame.iloc[: judged_rows(len(flat))], flat)
    roles = without_row_numbers(roles, flat, head.astype(np.float64), _NAME)
    if has_lists := bool(lists.intersection(roles.features)):
        rows = feature_matrix(_in_arrow(frame, roles.features), 0, _NAME)
    else:
        rows = _numbers(frame, roles.features)
    beside = values_beside(_in_arrow(frame, list(set(roles.beside.values()))), roles, 0, _NAME)
    return Part(rows, beside, roles.selected(has_lists=has_lists))


def _holds_lists(column: Any) -> bool:
    return column.ndim == 1 and np.ndim(column.iloc[0]) > 0


def _numbers(frame: Any, names: list[str]) -> Any:
    chosen = frame if names == list(frame.columns) else frame[names]
    if all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in chosen.dtypes):
        return number_matrix(chosen.to_numpy(np.result_type(np.bool_, *set(chosen.dtypes))))
    return chosen.to_numpy(np.float64, na_value=np.nan)


def _in_arrow(frame: Any, names: list[str]) -> Any:
    columns = {}
    for name in names:
        column = pa.chunked_array(pa.array(frame[name])).combine_chunks()
        columns[name] = (
            column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        )
    return pa.record_batch(columns)
