"""Turning a user's object into a NumPy array, or refusing it before NumPy walks through it."""

from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputTypeError

_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def as_array(given: Any, name: str, remedy: str) -> Array:
    """NumPy would index anything else that has a length item by item, which can take minutes."""
    first = given
    while isinstance(first, list | tuple) and first:
        first = first[0]
    is_value = first is not given and (
        isinstance(first, str | bytes) or not hasattr(first, "__len__")
    )
    is_array = any(hasattr(type(first), protocol) for protocol in _PROTOCOLS)
    if not (is_value or is_array or isinstance(first, list | tuple | range | memoryview)):
        kind = type(first).__name__
        if kind == "AnnData":
            remedy = "Give its X or an entry of its obsm, or write it with write_zarr."
        raise InputTypeError(f"{name} cannot be read from an object of type {kind}. {remedy}")
    return np.asarray(given)


def number_matrix(X: Any) -> Array:
    remedy = "Give an array, a data frame, a sparse matrix, or one path."
    try:
        array = as_array(
            X.astype(float).filled(np.nan) if np.ma.isMaskedArray(X) else X, "X", remedy
        )
        if array.dtype == object:
            array = array.astype(np.float64)
    except InputTypeError:
        raise
    except (TypeError, ValueError) as cause:
        raise InputTypeError(f"X is not a matrix of numbers: {cause}. {remedy}") from cause
    if array.dtype.kind == "c":
        raise InputTypeError("Complex data not supported. Give real and imaginary columns.")
    return array


def is_labelled_array(X: Any) -> bool:
    """Know xarray's DataArray without importing it."""
    return all(hasattr(type(X), name) for name in ("dims", "coords", "dtype", "encoding"))


def mapped_file(array: Any) -> Any:
    """Return the path of the file that an array maps, through any number of views."""
    if sparse.issparse(array):
        array = getattr(array, "data", None)
    while array is not None:
        if isinstance(array, np.memmap) and array.filename:
            return array.filename
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return None
