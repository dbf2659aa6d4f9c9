"""Kernels on the rows themselves: hashes, and distances between sparse rows."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel

SQUARED_GAP, GAP, RELATIVE_GAP, UNEQUAL, SUM = range(5)


@inline_kernel
def _key(position: int) -> np.uint64:
    """Return the SplitMix64 output for a position."""
    key = np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@inline_kernel
def _folded(word: int) -> np.uint64:
    # Floats often differ only in their high bits, which a product would mostly push out.
    return np.uint64(word) ^ (np.uint64(word) >> np.uint64(16))


@kernel
def hash_dense(words: Array) -> Array:
    """Return a 128-bit multilinear hash of each row of 32-bit words."""
    keys = np.empty((2, words.shape[1]), np.uint64)
    for column in range(words.shape[1]):
        keys[0, column], keys[1, column] = _key(2 * column), _key(2 * column + 1)
    hashes = np.empty((len(words), 2), np.uint64)
    for row in range(len(words)):
        low = high = np.uint64(0)
        for column in range(words.shape[1]):
            low += keys[0, column] * _folded(words[row, column])
            high += keys[1, column] * _folded(words[row, column])
        hashes[row, 0], hashes[row, 1] = low, high
    return hashes


@kernel
def hash_sparse(indptr: Array, columns: Array, words: Array) -> Array:
    """Return the hash that `hash_dense` would give. `words` has one line per stored value."""
    hashes = np.zeros((len(indptr) - 1, 2), np.uint64)
    for row in range(len(hashes)):
        for entry in range(indptr[row], indptr[row + 1]):
            for part in range(words.shape[1]):
                position = columns[entry] * words.shape[1] + part
                hashes[row, 0] += _key(2 * position) * _folded(words[entry, part])
                hashes[row, 1] += _key(2 * position + 1) * _folded(words[entry, part])
    return hashes


@kernel
def first_copies(hashes: Array, table: Array) -> Array:
    """Return, for each row, the first row with its hash. `table` is 2^m entries of -1."""
    first, mask = np.empty(len(hashes), np.int32), len(table) - 1
    for row in range(len(hashes)):
        low, high = hashes[row, 0], hashes[row, 1]
        slot = np.int64((low ^ (high >> np.uint64(32))) >> np.uint64(1)) & mask
        while table[slot] >= 0 and (
            hashes[table[slot], 0] != low or hashes[table[slot], 1] != high
        ):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = row
        first[row] = table[slot]
    return first


@inline_kernel
def _term(kind: int, x: float, y: float) -> float:
    if kind == SQUARED_GAP:
        return (x - y) ** 2
    if kind == GAP:
        return abs(x - y)
    if kind == RELATIVE_GAP:
        return abs(x - y) / (abs(x) + abs(y))
    if kind == UNEQUAL:
        return 1.0 if x != y else 0.0
    return abs(x + y)


@kernel
def sparse_sums(
    kind: int, queries: tuple[Array, Array, Array], postings: tuple[Array, Array, Array], out: Array
) -> None:
    """Fill `out` with the sum over columns of a term of two values, for all pairs of rows.

    `queries` is CSR and `postings` is CSC. Each pair starts as if it shared no column, and only
    the shared columns are then put right.
    """
    (indptr, columns, values), (starts, rows, stored) = queries, postings
    alone = np.zeros(out.shape[1])
    for entry in range(len(rows)):
        alone[rows[entry]] += _term(kind, 0.0, np.float64(stored[entry]))
    for query in range(out.shape[0]):
        own = 0.0
        for entry in range(indptr[query], indptr[query + 1]):
            own += _term(kind, np.float64(values[entry]), 0.0)
        for row in range(out.shape[1]):
            out[query, row] = own + alone[row]
        for entry in range(indptr[query], indptr[query + 1]):
            x = np.float64(values[entry])
            for posting in range(starts[columns[entry]], starts[columns[entry] + 1]):
                y = np.float64(stored[posting])
                change = _term(kind, x, y) - _term(kind, x, 0.0) - _term(kind, 0.0, y)
                out[query, rows[posting]] += change
