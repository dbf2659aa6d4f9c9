"""Array types, and the block layout, which depends on the data's shape alone."""

from collections.abc import Iterable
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
