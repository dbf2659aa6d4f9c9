"""Exact Euclidean neighbours of sparse rows, from an inverted index of one tile of rows."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel, vector_kernel
from scaleclust.neighbors.kernels import Lists, insert

COMMON_SHARE = 1 / 8
"""A column that this share of the rows has is quicker to add whole than entry by entry."""
_RUN = 64

Compressed = tuple[Array, Array, Array]


@vector_kernel
def _add_column(scores: Array, factor: float, column: Array) -> None:
    for row in range(len(scores)):
        scores[row] += factor * column[row]


@vector_kernel
def _count_below(scores: Array, limit: float) -> int:
    count = 0
    for row in range(len(scores)):
        count += scores[row] < limit
    return count


@kernel
def _index(postings: Compressed, n_rows: int) -> tuple[Array, Array, Array]:
    """Return the rows' squared norms, the common columns in full, and each column's place there."""
    starts, rows, values = postings
    (common,) = np.nonzero(starts[1:] - starts[:-1] > COMMON_SHARE * n_rows)
    norms, full = np.zeros(n_rows), np.zeros((len(common), n_rows), np.float32)
    for entry in range(len(rows)):
        norms[rows[entry]] += np.float64(values[entry]) ** 2
    place = np.full(len(starts) - 1, -1, np.int32)
    for at, column in enumerate(common):
        place[column] = at
        for entry in range(starts[column], starts[column + 1]):
            full[at, rows[entry]] = values[entry]
    return norms, full, place


@kernel
def search_postings(
    queries: Compressed, own: Array, lists: Lists, postings: Compressed, tile: tuple[int, int]
) -> None:
    """Improve lists of squared distances. `queries` is CSR, and `postings` is the tile as CSC.

    Sums are in double precision, in which products of float32 values lose no digits.
    """
    (indptr, columns, values), (starts, rows, stored) = queries, postings
    (first, stop), (nodes, distances) = tile, lists
    norms, full, place = _index(postings, stop - first)
    scores = np.empty(len(norms))
    for query in range(len(own)):
        scores[:] = 0
        _add_column(scores, 1.0, norms)
        norm = 0.0
        for entry in range(indptr[query], indptr[query + 1]):
            column, value = np.uint32(columns[entry]), np.float64(values[entry])
            norm += value * value
            if place[column] >= 0:
                _add_column(scores, -2 * value, full[place[column]])
                continue
            for posting in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                scores[np.uint32(rows[posting])] -= 2 * value * stored[posting]
        for start in range(0, len(scores), _RUN):
            if _count_below(scores[start : start + _RUN], distances[query, -1] - norm):
                for row in range(start, min(start + _RUN, len(scores))):
                    distance = max(scores[row] + norm, 0.0)
                    if distance < distances[query, -1] and first + row != own[query]:
                        insert(nodes, distances, query, first + row, distance)
