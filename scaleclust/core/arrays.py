"""Array types, and the block layout, which depends on the data's shape alone."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array: TypeAlias = np.ndarray[Any, Any]
Matrix: TypeAlias = "Array | csr_array"

MAX_ROWS = 2**31 - 1
_BLOCK_VALUES = 2**22
_BLOCK_ROWS = (2**12, 2**17)
_MIN_BLOCKS = 8
_CSR_PARTS = ("data", "indices", "indptr")


def block_bounds(n_rows: int, values_per_row: float) -> Array:
    """Return the first row of each logical block, then `n_rows`.

    Seeds and sums follow these blocks, so results never depend on the workers or the chunking.
    """
    fewest, most = _BLOCK_ROWS
    size = min(max(n_rows / _MIN_BLOCKS, fewest), most, _BLOCK_VALUES / max(values_per_row, 1))
    return even_bounds(n_rows, 2 ** int(np.log2(max(size, 1))))


def even_bounds(n_rows: int, size: int) -> Array:
    return np.append(np.arange(0, n_rows, size), n_rows)


def bounds_of(sizes: Iterable[int]) -> Array:
    """Return where consecutive runs of these sizes start, then their total."""
    counts = sizes if isinstance(sizes, np.ndarray) else np.fromiter(sizes, np.int64)
    return np.append(0, np.cumsum(counts, dtype=np.int64))


def spans(bounds: Array | list[int]) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in pairwise(bounds)]


def block_of(bounds: Array, positions: Any) -> Array:
    """Return the block in which each position lies."""
    return np.searchsorted(bounds, positions, "right") - 1


def group_by(keys: Array, n_groups: int) -> list[Array]:
    """Return, for each value of `keys` in 0..n_groups-1, its positions in rising order."""
    # NumPy's stable sort is a radix sort on 16-bit keys.
    order = np.argsort(keys.astype(np.uint16) if n_groups <= 2**16 else keys, kind="stable")
    return np.split(order, np.cumsum(np.bincount(keys, minlength=n_groups))[:-1])


def stack(parts: Iterable[Any]) -> Any:
    """Join dense or sparse blocks of rows."""
    parts = list(parts)
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


def take_rows(values: Any, rows: Array | slice) -> Any:
    """Take the same rows of an array, a CSR matrix, or each field of nested tuples of them."""
    if isinstance(values, tuple):
        return tuple.__new__(type(values), (take_rows(field, rows) for field in values))
    if isinstance(values, np.ndarray) and isinstance(rows, np.ndarray):
        return np.take(values, rows, axis=0)
    return values[rows]


def stack_rows(parts: Iterable[Any]) -> Any:
    """Join what `take_rows` takes apart."""
    parts = list(parts)
    if isinstance(parts[0], tuple):
        return tuple.__new__(type(parts[0]), map(stack_rows, zip(*parts, strict=True)))
    return stack(parts)


def in_chunks(parts: Iterable[tuple[Any, ...]], height: int) -> Iterator[Any]:
    """Regroup tuples of rows, whose first field is an array, into chunks of `height` rows."""
    waiting, size = [], 0
    for part in parts:
        start, n_rows = 0, len(part[0])
        while start < n_rows:
            stop = min(start + height - size, n_rows)
            waiting.append(part if stop - start == n_rows else take_rows(part, slice(start, stop)))
            start, size = stop, size + stop - start
            if size == height:
                chunk, waiting, size = stack_rows(waiting), [], 0
                yield chunk
    if waiting:
        yield stack_rows(waiting)


def matrix_arrays(name: str, rows: Any) -> dict[str, Array]:
    """Return dense or CSR rows as named arrays."""
    if isinstance(rows, np.ndarray):
        return {f"{name}_rows": rows}
    return {f"{name}_{part}": getattr(rows, part) for part in _CSR_PARTS}


def stored_matrix(name: str, arrays: dict[str, Any], n_columns: int) -> Any:
    """Undo `matrix_arrays`, or return None if there are no such arrays."""
    if f"{name}_indptr" not in arrays:
        return arrays.get(f"{name}_rows")
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{name}_{part}"] for part in _CSR_PARTS)
    return csr_array(parts, shape=(len(parts[2]) - 1, n_columns))


def nbytes_of(value: Any) -> int:
    """Return the bytes in the arrays of a block: an array, a CSR matrix, or tuples of them."""
    if isinstance(value, tuple | list):
        return sum(map(nbytes_of, value))
    if hasattr(value, "nnz"):
        return nbytes_of((value.data, value.indices, value.indptr))
    return getattr(value, "nbytes", 0)


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """Return a random stream that depends only on the seed and on what it is for."""
    words = (int.from_bytes(p.encode()) if isinstance(p, str) else int(p) for p in purpose)
    return np.random.default_rng([seed, *words])
