"""Inputs with one value for each row: labels, weights and ids."""

import io
import os
from typing import Any, NamedTuple

import numpy as np
import zarr

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.storage import zarr_arrays
from scaleclust.storage.absent_chunks import require_every_chunk
from scaleclust.storage.arrays_in_memory import as_array
from scaleclust.storage.formats import format_named
from scaleclust.storage.location import Location, explained

TEXT = np.dtypes.StringDType()
_AS_FILL = "pass --missing-as-fill, or in Python read the array yourself and give its values"


class MissingAsFill(NamedTuple):
    """A stored column whose absent chunks, the user says, hold only the fill value."""

    column: Any


def read_column(column: Any, what: str) -> Array:
    """Read an array, a .npy or Zarr path, a result's labels, or an AnnData column."""
    may_omit = isinstance(column, MissingAsFill)
    if may_omit:
        column = column.column
    if isinstance(column, str | os.PathLike):
        column = _open(Location.parse(column), what)
    return _decoded(column, what, may_omit=may_omit)


def read_labels(labels: Any, n_rows: int, what: str = "labels") -> Array:
    """Read a column that must have one value for each row."""
    values = read_column(labels, what)
    if values.shape != (n_rows,):
        raise InputError(
            f"The {what} have shape {values.shape}; give one for each of {n_rows} rows."
        )
    return values


def _open(location: Location, what: str) -> Any:
    if (kind := format_named(location.path)) is None:
        return zarr_arrays.open_node(location)
    if kind != "npy":
        raise InputError(f"Give the {what} as a column of the input, a .npy file or a Zarr array.")
    with explained(f"read {location}", InputError), location.open() as file:
        try:
            return np.load(io.BytesIO(file.read()), allow_pickle=False)
        except (ValueError, EOFError) as cause:
            raise InputError(f"{location} holds no plain array of numbers or text.") from cause


def _decoded(node: Any, what: str, *, may_omit: bool) -> Array:
    if isinstance(node, zarr.Array):
        # A fill value of -1 or NaN says itself that a row has no value.
        is_blank = node.dtype.kind in "if" and not is_labelled(np.array([node.fill_value]))[0]
        if not (may_omit or is_blank):
            require_every_chunk(node, f"The array of {what}", _AS_FILL)
        return zarr_arrays.read_part(node, ..., what)
    if not isinstance(node, zarr.Group):
        return as_array(node, f"The {what}", "Give an array, a column's name or a path.")
    encoding = str(node.attrs.get("encoding-type"))
    if encoding == "categorical":
        categories = _decoded(node["categories"], what, may_omit=True)
        codes = _decoded(node["codes"], what, may_omit=may_omit or len(categories) == 1)
        return _with_gaps(categories[codes], codes < 0)
    if encoding.startswith("nullable-"):
        values = _decoded(node["values"], what, may_omit=may_omit)
        return _with_gaps(values, _decoded(node["mask"], what, may_omit=True))
    if "labels" not in node:
        raise InputError(f"The {what} are a group. {zarr_arrays.list_arrays(node)}")
    return _decoded(node["labels"], what, may_omit=may_omit)


def _with_gaps(values: Array, is_missing: Array) -> Array:
    """Mark missing values by empty text or by -1."""
    if not is_missing.any():
        return values
    if values.dtype.kind in "biuf":
        return np.where(is_missing, -1, values.astype(np.result_type(values.dtype, np.int8)))
    return np.where(is_missing, "", values.astype(TEXT))


def read_ids(ids: Any, n_rows: int) -> Array:
    """Return ids as int64 or as text."""
    values = read_labels(ids, n_rows, "ids")
    if values.dtype == object and all(isinstance(value, int | np.integer) for value in values):
        values = np.array(values.tolist())
    is_missing = ~is_labelled(values) if values.dtype.kind in "fO" else np.zeros(n_rows, bool)
    if values.dtype.kind == "f" and (abs(values) <= 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    if values.dtype.kind in "iu" and values.max() <= np.iinfo(np.int64).max:
        return values.astype(np.int64)
    try:
        text = values.astype(TEXT)
    except (ValueError, TypeError) as cause:
        raise InputError(f"The ids are neither whole numbers nor text: {cause}") from cause
    if len(rows := np.flatnonzero((is_missing & (text != "-1")) | (text == ""))):
        raise InputError(f"Row {rows[0]} has no id. Give every row one.")
    return text


def is_labelled(labels: Array) -> Array:
    """-1 marks a row with no label, and so do NaN, None and empty text."""
    match labels.dtype.kind:
        case "i" | "f":
            return (labels != -1) & (labels == labels)
        case "U" | "S" | "T":
            return (labels != np.array("-1", labels.dtype.kind)) & (np.strings.str_len(labels) > 0)
        case "O":
            return np.array([_is_label(item) for item in labels], bool)
    return np.ones(len(labels), bool)


def _is_label(item: Any) -> bool:
    try:
        return bool(item == item) and item not in (-1, "-1", "", None)
    except TypeError:  # pandas' NA has no truth value
        return False
