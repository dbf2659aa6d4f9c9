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
def insert(nodes: Array, distances: Array, row: int, node: int, distance: float) -> None:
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


class _Tile(NamedTuple):
    """Queries against consecutive rows of one cell."""

    queries: Array
    norms: Array
    """Each query's squared distance to the cell's centre."""
    first_row: int
    n_rows: int
    widest: np.float32
    """The largest squared distance of a row to the centre."""
    scores: Array
    """|x - y|^2 - |x|^2 for each query and row, flat."""


@vector_kernel
def _pack(
    rows: Array, chosen: Array, centre: Array, factor: float, tile: Array, norms: Array
) -> None:
    """Copy the chosen rows, less the centre and times a factor, and note their squared norms."""
    for slot in range(len(chosen)):
        row, norm = chosen[slot], np.float32(0)
        for column in range(len(centre)):
            value = rows[row, column] - centre[column]
            tile[slot, column] = value * np.float32(factor)
            norm += value * value
        norms[slot] = norm


@kernel
def _offer_tile(tile: _Tile, queries: Array, own: Array, rows: Array, lists: Lists) -> None:
    (nodes, distances), scores, size = lists, tile.scores, tile.n_rows
    for slot in range(len(tile.queries)):
        query, norm = tile.queries[slot], tile.norms[slot]
        shift = np.float32(_PRODUCT_ERROR) * (norm + tile.widest) - norm
        trusted = np.float32(_TRUSTED_SHARE) * (norm + tile.widest)
        worst = distances[query, -1]
        for lane in range(0, size, LANES):
            hits = lanes_below(scores, slot * size + lane, worst + shift)
            hits &= (1 << min(size - lane, LANES)) - 1
            while hits:
                member, hits = lane + lowest_bit(hits), hits & (hits - 1)
                row, distance = tile.first_row + member, scores[slot * size + member] + norm
                if distance < trusted:
                    distance = _squared_distance(queries, query, rows, row)
                if distance < worst and row != own[query]:
                    insert(nodes, distances, query, row, distance)
                    worst = distances[query, -1]


@kernel
def search_cell(queries: Array, own: Array, lists: Lists, cells: Cells, probes: Array) -> None:
    """Offer the rows of cells to the queries that probe them, by squared Euclidean distance.

    A probe is `cell * len(queries) + query`, and probes are sorted. `own` is each query's own
    position among the rows, or -1. With x and y centred on the cell, the product of (x, 1) and
    (-2y, |y|^2) is |x - y|^2 - |x|^2: so one matrix product scores a tile of pairs.
    """
    n_columns = cells.rows.shape[1]
    left = np.ones((_QUERY_TILE, n_columns + 1), np.float32)
    right = np.empty((_ROW_TILE, n_columns + 1), np.float32)
    scores = np.empty(_QUERY_TILE * _ROW_TILE + LANES, np.float32)
    norms, stop = np.empty(_ROW_TILE, np.float32), 0
    while stop < len(probes):
        first, cell = stop, probes[stop] // len(queries)
        while stop < len(probes) and probes[stop] < (cell + 1) * len(queries):
            stop += 1
        for start in range(cells.bounds[cell], cells.bounds[cell + 1], _ROW_TILE):
            size, widest = min(_ROW_TILE, cells.bounds[cell + 1] - start), np.float32(0)
            _pack(
                cells.rows, np.arange(start, start + size), cells.centres[cell], -2.0, right, norms
            )
            for slot in range(size):
                right[slot, n_columns], widest = norms[slot], max(widest, norms[slot])
            for probe in range(first, stop, _QUERY_TILE):
                asking = probes[probe : min(probe + _QUERY_TILE, stop)] - cell * len(queries)
                _pack(queries, asking, cells.centres[cell], 1.0, left, norms)
                product = scores[: len(asking) * size].reshape(len(asking), size)
                np.dot(left[: len(asking)], right[:size].T, product)
                tile = _Tile(asking, norms, start, size, widest, scores)
                _offer_tile(tile, queries, own, cells.rows, lists)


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
                insert(nodes, distances, row, node, distance)


@kernel
def offer_matrix(lists: Lists, own: Array, matrix: Array, first_node: int) -> None:
    """Offer every column of a matrix of distances, as nodes numbered from `first_node`."""
    nodes, distances = lists
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            if matrix[row, column] < distances[row, -1] and first_node + column != own[row]:
                insert(nodes, distances, row, first_node + column, matrix[row, column])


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
