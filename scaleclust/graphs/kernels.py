"""Kernels that build and multiply one block of a sparse matrix."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel, vector_kernel


class Edges(NamedTuple):
    """Directed edges between nodes of the whole graph."""

    sources: Array
    """int32"""
    targets: Array
    """int32"""
    weights: Array
    """float32"""


class Csr(NamedTuple):
    """The rows of a block's nodes. Columns count its own nodes first, and then its halo."""

    indptr: Array
    """int64"""
    columns: Array
    """int32, in no order, each once per row"""
    weights: Array
    """float32"""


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
def merge_repeats(block: Csr, n_columns: int, add: bool) -> int:
    """In place, make each row's repeats one entry: their sum, or else the largest in size."""
    indptr, columns, weights = block
    slot_of, size, start = np.full(n_columns, -1, np.int64), 0, 0
    for row in range(len(indptr) - 1):
        for entry in range(start, indptr[row + 1]):
            column, weight = columns[entry], weights[entry]
            slot = slot_of[column]
            if slot < indptr[row]:
                slot_of[column], columns[size], weights[size] = size, column, weight
                size += 1
            elif add:
                weights[slot] += weight
            elif (abs(weight), weight) > (abs(weights[slot]), weights[slot]):
                weights[slot] = weight
        start, indptr[row + 1] = indptr[row + 1], size
    return size


@kernel
def row_sums(block: Csr) -> Array:
    sums = np.zeros(len(block.indptr) - 1)
    for row in range(len(sums)):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            sums[row] += block.weights[entry]
    return sums


@vector_kernel
def multiply(block: Csr, values: Array) -> Array:
    """Return the block times a matrix with one row for each of its columns."""
    product = np.zeros((len(block.indptr) - 1, values.shape[1]), values.dtype)
    for row in range(len(product)):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            column, weight = block.columns[entry], block.weights[entry]
            for k in range(values.shape[1]):
                product[row, k] += weight * values[column, k]
    return product
