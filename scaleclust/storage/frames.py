"""Data frames in memory, read by the same rules as the same table in a file."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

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
from scaleclust.storage.roles import Reading, Roles, spelled
from scaleclust.storage.row_numbers import judged_rows
from scaleclust.storage.tables import UNNAMED_INDEX, arrow_roles, with_counts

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
        roles, counted = arrow_roles(table.schema, len(table), reading, _NAME)
        batches = with_counts(iter(table.to_batches()), counted)
        return list(parts_of(Batch(batch, roles, _NAME) for batch in batches))
    except pa.ArrowException as cause:
        raise InputTypeError(f"A column of X mixes kinds of values: {cause!s:.200}") from cause


def _pandas_part(frame: Any, reading: Reading) -> Part:
    """Numeric columns bypass Arrow, which would copy each of them twice."""
    is_sparse = all(hasattr(kind, "fill_value") for kind in frame.dtypes)
    frame = frame.copy(deep=False)
    frame.columns = spelled(frame.columns)
    index = {}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_unnamed = name is None or UNNAMED_INDEX.fullmatch(str(name))
        is_row_number = is_unnamed and values.dtype.kind in "iu"
        if not (is_row_number or str(name) in frame.columns):
            column = f"__index_level_{level}__" if name is None else str(name)
            frame = frame.assign(**{column: values})
            index[column] = True
    kinds = dict(zip(frame.columns, frame.dtypes, strict=True))
    lists = {name for name, kind in kinds.items() if kind.kind == "O" and _holds_lists(frame[name])}
    names = list(frame.columns)
    roles = Roles.assign(names, index, reading, _NAME, has_lists=bool(lists))
    others = _in_arrow(frame, [name for name in roles.features if kinds[name].kind not in "biufc"])
    for field in others.schema:
        require_numeric(field.name, field.type, _NAME)
    flat = [name for name in roles.features if name not in lists]
    is_sparse = is_sparse and all(hasattr(kinds[name], "fill_value") for name in roles.features)
    matrix = _sparse_numbers(frame, flat) if is_sparse and not lists else None
    n_judged = judged_rows(len(flat))
    head = _numbers(frame.iloc[:n_judged], flat) if matrix is None else matrix[:n_judged].toarray()
    roles = without_row_numbers(roles, flat, head.astype(np.float64), _NAME)
    if has_lists := bool(lists.intersection(roles.features)):
        rows = feature_matrix(_in_arrow(frame, roles.features), 0, _NAME)
    elif matrix is None:
        rows = _numbers(frame, roles.features)
    else:
        rows = matrix if flat == roles.features else matrix[:, np.isin(flat, roles.features)]
    columns = {name: _plain_values(frame[name]) for name in roles.beside.values()}
    beside = values_beside(pa.record_batch(columns), roles, 0, _NAME)
    return Part(rows, beside, roles.selected(has_lists=has_lists))


def _holds_lists(column: Any) -> bool:
    return column.ndim == 1 and np.ndim(column.iloc[0]) > 0


def _numbers(frame: Any, names: list[str]) -> Any:
    chosen = frame if names == list(frame.columns) else frame[names]
    if all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in chosen.dtypes):
        return number_matrix(chosen.to_numpy(np.result_type(np.bool_, *set(chosen.dtypes))))
    return chosen.to_numpy(np.float64, na_value=np.nan)


def _sparse_numbers(frame: Any, names: list[str]) -> sparse.csr_array:
    """A column's gaps stand for its fill value, which need not be zero."""
    values, rows = [], []
    for name in names:
        column = frame[name].array
        if column.sp_index.ngaps and column.isna().any():
            raise InputError(
                f"Sparse column {name!r} of X holds NaN. If its gaps mean zero, give X.fillna(0); "
                "otherwise drop or fill those rows."
            )
        if column.sp_index.ngaps and column.fill_value == 0:
            values.append(column.sp_values)
            rows.append(column.sp_index.indices)
        else:
            values.append(np.asarray(column))
            rows.append(np.arange(len(column), dtype=np.int32))
    parts = (number_matrix(np.concatenate(values)), np.concatenate(rows))
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((*parts, starts), shape=(len(frame), len(names))).tocsr()


def _in_arrow(frame: Any, names: list[str]) -> Any:
    return pa.record_batch({name: _arrow_column(frame[name]) for name in names})


def _arrow_column(column: Any) -> Any:
    if hasattr(column.dtype, "fill_value"):
        column = column.sparse.to_dense()
    values = pa.chunked_array(pa.array(column)).combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _plain_values(column: Any) -> Any:
    """Spell out ids or classes that are intervals, tuples, or of several kinds."""
    with suppress(pa.ArrowException, OverflowError):
        values = _arrow_column(column)
        if not pa.types.is_nested(getattr(values.type, "storage_type", values.type)):
            return values
    return pa.array(list(map(str, column)), mask=column.isna().to_numpy())
