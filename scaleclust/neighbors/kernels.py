"""Kernels on neighbour lists: rows sorted nearest first, and padded with -1."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel, vector_kernel
from scaleclust.kernels.simd import LANES, lanes_below, lowest_bit

_QUERY_TILE = 192
_ROW_TILE = 512
# A distance from products is trusted only if it is this large beside the squared norms.
_TRUSTED_SHARE = 1e-2
_PRODUCT_ERROR = 4e-6


class Lists(NamedTuple):
    nodes: Array
    """int32, (rows, width)"""
    distances: Array
    """float32, (rows, width)"""


class Cells(NamedTuple):
    """Rows sorted by their nearest centre."""

    rows: Array
    centres: Array
    bounds: Array


def empty_lists(n_rows: int, width: int, within: Array | float = np.inf) -> Lists:
    """Return lists that admit only candidates nearer than `within`."""
    distances = np.empty((n_rows, width), np.float32)
    distances[:] = np.reshape(within, (-1, 1))
    return Lists(np.full((n_rows, width), -1, np.int32), distances)


@inline_kernel
def _insert(nodes: Array, distances: Array, row: int, node: int, distance: float) -> None:
    """Insert a candidate that beats the row's last."""
    slot = nodes.shape[1] - 1
    while slot > 0 and distances[row, slot - 1] > distance:
        nodes[row, slot], distances[row, slot] = nodes[row, slot - 1], distances[row, slot - 1]
        slot -= 1
    nodes[row, slot], distances[row, slot] = node, distance


@vector_kernel
def _squared_distance(left: Array, i: int, right: Array, j: int) -> float:
    total = np.float32(0)
    for column in range(left.shape[1]):
        gap = left[i, column] - right[j, column]
        total += gap * gap
    return total  # ty: ignore[invalid-explicit-return]


@vector_kernel
def _centre_row(rows: Array, row: int, centre: Array, tile: Array, slot: int) -> float:
    """Copy a row less the centre into a tile, and return its squared norm."""
    norm = np.float32(0)
    for column in range(len(centre)):
        value = rows[row, column] - centre[column]
        tile[slot, column] = value
        norm += value * value
    return norm  # ty: ignore[invalid-explicit-return]


@kernel
def search_cell(queries: Array, own: Array, lists: Lists, cells: Cells, probes: Array) -> None:
    """Offer the rows of cells to the queries that probe them, by squared Euclidean distance.

    A probe is `cell * len(queries) + query`, and probes are sorted. `own` is each query's own
    position among the rows, or -1. With x and y centred on the cell, the product of (x, -1/2)
    and (y, |y|^2), times -2, is |x - y|^2 - |x|^2: so one matrix product scores a tile of pairs.
    """
    rows, (nodes, distances) = cells.rows, lists
    n_columns, last = rows.shape[1], nodes.shape[1] - 1
    left = np.empty((_QUERY_TILE, n_columns + 1), np.float32)
    right = np.empty((_ROW_TILE, n_columns + 1), np.float32)
    scores = np.empty(_QUERY_TILE * _ROW_TILE + LANES, np.float32)
    norms = np.empty(_QUERY_TILE, np.float32)
    first = stop = 0
    while stop < len(probes):
        first, cell = stop, probes[stop] // len(queries)
        base, centre = cell * len(queries), cells.centres[cell]
        while stop < len(probes) and probes[stop] < base + len(queries):
            stop += 1
        for start in range(cells.bounds[cell], cells.bounds[cell + 1], _ROW_TILE):
            size, widest = min(_ROW_TILE, cells.bounds[cell + 1] - start), np.float32(0)
            for slot in range(size):
                norm = _centre_row(rows, start + slot, centre, right, slot)
                for column in range(n_columns):
                    right[slot, column] *= np.float32(-2)
                right[slot, n_columns], widest = norm, max(widest, norm)
            for tile in range(first, stop, _QUERY_TILE):
                count = min(_QUERY_TILE, stop - tile)
                for slot in range(count):
                    norms[slot] = _centre_row(
                        queries, probes[tile + slot] - base, centre, left, slot
                    )
                    left[slot, n_columns] = 1
                np.dot(left[:count], right[:size].T, scores[: count * size].reshape(count, size))
                for slot in range(count):
                    query, norm = probes[tile + slot] - base, norms[slot]
                    shift = np.float32(_PRODUCT_ERROR) * (norm + widest) - norm
                    trusted = np.float32(_TRUSTED_SHARE) * (norm + widest)
                    worst = distances[query, last]
                    for lane in range(0, size, LANES):
                        hits = lanes_below(scores, slot * size + lane, worst + shift)
                        hits &= (1 << min(size - lane, LANES)) - 1
                        while hits:
                            member = lane + lowest_bit(hits)
                            hits &= hits - 1
                            distance = scores[slot * size + member] + norm
                            if distance < trusted:
                                distance = _squared_distance(queries, query, rows, start + member)
                            if distance < worst and start + member != own[query]:
                                _insert(nodes, distances, query, start + member, distance)
                                worst = distances[query, last]


@kernel
def remeasure(queries: Array, rows: Array, found: Lists) -> None:
    """Replace the distances by Euclidean ones computed directly, and sort again."""
    nodes, distances = found
    for query in range(len(nodes)):
        for slot in range(nodes.shape[1]):
            node, distance = nodes[query, slot], np.float32(np.inf)
            if node >= 0:
                distance = np.sqrt(_squared_distance(queries, query, rows, node))
            while slot > 0 and distances[query, slot - 1] > distance:
                nodes[query, slot] = nodes[query, slot - 1]
                distances[query, slot] = distances[query, slot - 1]
                slot -= 1
            nodes[query, slot], distances[query, slot] = node, distance


@kernel
def merge_into(lists: Lists, targets: Array, offers: Lists) -> None:
    """Offer each sorted list of `offers` to row `targets[i]`, dropping repeats."""
    nodes, distances = lists
    for offer in range(len(targets)):
        row = targets[offer]
        for slot in range(offers.nodes.shape[1]):
            node, distance = offers.nodes[offer, slot], offers.distances[offer, slot]
            if node < 0 or not distance < distances[row, -1]:
                break
            known = False
            for other in range(nodes.shape[1]):
                known |= nodes[row, other] == node
            if not known:
                _insert(nodes, distances, row, node, distance)


@kernel
def offer_matrix(lists: Lists, own: Array, matrix: Array, first_node: int) -> None:
    """Offer every column of a matrix of distances, as nodes numbered from `first_node`."""
    nodes, distances = lists
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            if matrix[row, column] < distances[row, -1] and first_node + column != own[row]:
                _insert(nodes, distances, row, first_node + column, matrix[row, column])


@kernel
def lists_of_rows(lists: Lists, first_node: int, members: tuple[Array, Array], out: Lists) -> Array:
    """Spell out a block's lists for each copy of each node, and return those rows' numbers.

    `members` is CSR: the rows of each node. A row's own copies come first, at distance zero.
    """
    starts, rows = members
    block_rows = rows[starts[first_node] : starts[first_node + len(lists.nodes)]]
    width, line = out.nodes.shape[1], 0
    for local in range(len(lists.nodes)):
        for _ in range(starts[first_node + local], starts[first_node + local + 1]):
            filled = 0
            for slot in range(-1, lists.nodes.shape[1]):
                node = first_node + local if slot < 0 else lists.nodes[local, slot]
                for member in range(starts[node], starts[node + 1]):
                    if filled == width:
                        break
                    if rows[member] != block_rows[line]:
                        out.nodes[line, filled] = rows[member]
                        out.distances[line, filled] = (
                            0 if slot < 0 else lists.distances[local, slot]
                        )
                        filled += 1
            line += 1
    return block_rows
