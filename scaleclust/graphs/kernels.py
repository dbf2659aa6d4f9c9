"""Kernels that build and multiply one block of a sparse matrix."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel, vector_kernel
from scaleclust.kernels.simd import prefetch

_LOOKAHEAD = 48
"""How many entries ahead a product asks for its values, so that cache misses overlap."""
_CELLS = 4096


class Edges(NamedTuple):
    """Directed edges between nodes of the whole graph."""

    sources: Array
    """int32"""
    targets: Array
    """int32"""
    weights: Array
    """float32"""


class Csr(NamedTuple):
    """The rows of a block's nodes. Columns count its own nodes first, and then its halo.

    In a `GlobalAdjacency` they are nodes of the whole graph.
    """

    indptr: Array
    """int64"""
    columns: Array
    """int32, in no order, each once per row"""
    weights: Array
    """float32"""


@inline_kernel
def _scrambled(source: int, target: int, weight_bits: int) -> np.uint64:
    word = (np.uint64(source) << np.uint64(32) | np.uint64(target)) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(32)) ^ np.uint64(weight_bits)) * np.uint64(0xBF58476D1CE4E5B9)
    return word ^ (word >> np.uint64(29))


@kernel
def asymmetry(edges: Edges) -> np.uint64:
    """Return a hash whose sum over all blocks, mod 2^64, is 0 if each edge has its mirror."""
    sources, targets, weights = edges
    bits, total = weights.view(np.uint32), np.uint64(0)
    for edge in range(len(sources)):
        total += _scrambled(sources[edge], targets[edge], bits[edge])
        total -= _scrambled(targets[edge], sources[edge], bits[edge])
    return total


@kernel
def count_ends(edges: Edges, shift: int, counts: Array) -> None:
    """Count the ends of edges in each run of 2^shift nodes."""
    for ends in (edges.sources, edges.targets):
        for node in ends:
            counts[node >> shift] += 1


@inline_kernel
def _block_of(node: int, bounds: Array, first_block: Array, shift: int) -> int:
    block = first_block[node >> shift]
    while node >= bounds[block + 1]:
        block += 1
    return block


@kernel
def route(edges: Edges, bounds: Array) -> tuple[Edges, Array]:
    """Group both directions of each edge by the block they leave, and give the groups' bounds."""
    sources, targets, weights = edges
    shift = 0
    while bounds[-1] >> shift >= _CELLS:
        shift += 1
    first_block = np.zeros(_CELLS, np.int64)
    for block in range(1, len(bounds) - 1):
        first_block[((bounds[block] - 1) >> shift) + 1 :] = block
    cursor = np.zeros(len(bounds) + 1, np.int64)
    for ends in (sources, targets):
        for node in ends:
            cursor[_block_of(node, bounds, first_block, shift) + 2] += 1
    for block in range(len(bounds) - 1):
        cursor[block + 2] += cursor[block + 1]
    size = 2 * len(sources)
    out = Edges(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.float32))
    for edge in range(len(sources)):
        near, far = sources[edge], targets[edge]
        for _ in range(2):
            block = _block_of(near, bounds, first_block, shift) + 1
            slot = cursor[block]
            out.sources[slot], out.targets[slot], out.weights[slot] = near, far, weights[edge]
            cursor[block], near, far = slot + 1, far, near
    return out, cursor[:-1]


@kernel
def rows_of_edges(edges: Edges, first_node: int, n_nodes: int, mirror: bool) -> Csr:
    """Sort the edges that leave a block's nodes into rows, with global columns and repeats.

    With `mirror`, an edge that enters the block also leaves it. Loops are dropped.
    """
    sources, targets, weights = edges
    cursor = np.zeros(n_nodes + 2, np.int64)
    for edge in range(len(sources)):
        source, target = sources[edge] - first_node, targets[edge] - first_node
        if source != target:
            if 0 <= source < n_nodes:
                cursor[source + 2] += 1
            if mirror and 0 <= target < n_nodes:
                cursor[target + 2] += 1
    for row in range(n_nodes):
        cursor[row + 2] += cursor[row + 1]
    columns, values = np.empty(cursor[-1], np.int32), np.empty(cursor[-1], np.float32)
    for edge in range(len(sources)):
        source, target = sources[edge] - first_node, targets[edge] - first_node
        if source != target:
            if 0 <= source < n_nodes:
                slot = cursor[source + 1]
                columns[slot], values[slot], cursor[source + 1] = (
                    targets[edge],
                    weights[edge],
                    slot + 1,
                )
            if mirror and 0 <= target < n_nodes:
                slot = cursor[target + 1]
                columns[slot], values[slot], cursor[target + 1] = (
                    sources[edge],
                    weights[edge],
                    slot + 1,
                )
    return Csr(cursor[:-1], columns, values)


@kernel
def localise(columns: Array, first_node: int, n_nodes: int, table: Array) -> Array:
    """Renumber global columns in place, and return the halo: the outside nodes, as first met.

    `table` is a hash table of 2^m entries of -1, more than there are outside nodes.
    """
    halo, size, mask = np.empty(len(table), np.int32), 0, len(table) - 1
    for entry in range(len(columns)):
        node = columns[entry]
        if first_node <= node < first_node + n_nodes:
            columns[entry] = node - first_node
            continue
        slot = (np.int64(node) * 2654435761 >> 7) & mask
        while table[slot] >= 0 and halo[table[slot]] != node:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], halo[size] = size, node
            size += 1
        columns[entry] = n_nodes + table[slot]
    return halo[:size]


@kernel
def merge_repeats(block: Csr, add: bool) -> int:
    """In place, make each row's repeats one entry: their sum, or else the largest in size."""
    indptr, columns, weights = block
    slot_of, size, start = np.full(2048, -1, np.int64), 0, 0
    for row in range(len(indptr) - 1):
        # A hash table for this row alone stays in the cache. Earlier rows' slots count as free.
        first, stop, mask = indptr[row], indptr[row + 1], 2047
        while mask < 2 * (stop - start):
            mask = 2 * mask + 1
        if mask >= len(slot_of):
            slot_of = np.full(mask + 1, -1, np.int64)
        for entry in range(start, stop):
            column, weight = columns[entry], weights[entry]
            cell = (np.int64(column) * 2654435761 >> 16) & mask
            while slot_of[cell] >= first and columns[slot_of[cell]] != column:
                cell = (cell + 1) & mask
            slot = slot_of[cell]
            if slot < first:
                slot_of[cell], columns[size], weights[size] = size, column, weight
                size += 1
            elif add:
                weights[slot] += weight
            elif (abs(weight), weight) > (abs(weights[slot]), weights[slot]):
                weights[slot] = weight
        start, indptr[row + 1] = stop, size
    return size


@kernel
def row_sums(block: Csr) -> Array:
    sums = np.zeros(len(block.indptr) - 1)
    for row in range(len(sums)):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            sums[row] += block.weights[entry]
    return sums


def multiply(block: Csr, values: Array) -> Array:
    """Return the block times a matrix with one row for each of its columns.

    The values may be bytes, which are quickest in rows of 16. The product is then float32.
    """
    shape = (len(block.indptr) - 1, values.shape[1])
    product = np.zeros(shape, np.result_type(values, np.float32))
    _add_product(block, np.ascontiguousarray(values), product)
    return product


@vector_kernel
def _add_product(block: Csr, values: Array, product: Array) -> None:
    indptr, columns, weights = block
    width, last = values.shape[1], len(columns) - 1
    for row in range(len(product)):
        # Unsigned indices spare numba its test for negative ones.
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch(values, columns[np.uint64(min(np.int64(entry) + _LOOKAHEAD, last))] * width)
            column, weight = np.uint32(columns[entry]), weights[entry]
            for k in range(width):
                product[row, k] += weight * values[column, k]
