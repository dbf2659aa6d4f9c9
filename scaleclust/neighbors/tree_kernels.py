"""A k-d tree for rows of few columns: nearest neighbours, and the searches of Boruvka's method.

The tree is a heap. Node 1 is the root, node i has children 2i and 2i + 1, and every leaf but the
last holds `LANES` rows. So the rows of any subtree are a run whose length is a power of two, and
trees that were sorted apart join into one by concatenation.
"""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel
from scaleclust.kernels.simd import LANES, lanes_below, lowest_bit
from scaleclust.neighbors.kernels import Lists

_LOW_WORD = 2**32 - 1
_STACK = 64
_MIXED = -1


class Tree(NamedTuple):
    leaves: Array
    """float32, (leaves, columns, LANES), padded with infinity."""
    boxes: Array
    """float32, (nodes, 2, columns): the least and greatest values under each node."""


class Exits(NamedTuple):
    """What is known of each row's cheapest edge out of its component, as a squared weight."""

    floors: Array
    """float32: no such edge weighs less."""
    partners: Array
    """int32: the other end of an edge that weighs just that, or -1."""


@inline_kernel
def _select(keys: Array, start: int, stop: int, middle: int) -> None:
    """Move the least of a run of distinct keys before `middle`, with no branch to mispredict."""
    while stop - start > 1 and start < middle < stop:
        size = stop - start
        a, b, c = keys[start + size // 5], keys[start + size // 2], keys[stop - 1 - size // 7]
        pivot, split = max(min(a, b), min(max(a, b), c)), start
        for index in range(start, stop):
            key = keys[index]
            keys[index], keys[split] = keys[split], key
            split += key < pivot
        if split == start:
            # The pivot is the least key, which only a run of two allows.
            keys[start], keys[start + 1] = pivot, max(keys[start], keys[start + 1])
            return
        start, stop = (split, stop) if split <= middle else (start, split)


@inline_kernel
def _widest_column(rows: Array, keys: Array, start: int, stop: int) -> int:
    widest, extent = 0, -1.0
    for column in range(rows.shape[1]):
        low, high = np.inf, -np.inf
        for index in range(start, stop, max((stop - start) // 64, 2)):
            value = rows[keys[index] & _LOW_WORD, column]
            low, high = min(low, value), max(high, value)
        if high - low > extent:
            widest, extent = column, high - low
    return widest


@kernel
def tree_order(rows: Array, run: int) -> Array:
    """Return the order that sorts float32 rows into subtrees of `run` rows, a power of two."""
    bits, keys, size = rows.view(np.int32), np.arange(len(rows)), run
    while size < len(rows):
        size *= 2
    while size > run:
        for start in range(0, len(rows) - size // 2, size):
            stop = min(start + size, len(rows))
            column = _widest_column(rows, keys, start, stop)
            for index in range(start, stop):
                row = keys[index] & _LOW_WORD
                value = np.int64(bits[row, column])
                # Flipping a negative float's digits makes it sort as an integer.
                keys[index] = (value ^ (value >> 31 & 0x7FFFFFFF)) << 32 | row
            _select(keys, start, stop, start + size // 2)
        size //= 2
    return (keys & _LOW_WORD).astype(np.int32)


@kernel
def build_tree(rows: Array) -> Tree:
    """Index rows that are in `tree_order`."""
    n_leaves, n_columns, first_leaf = -(-len(rows) // LANES), rows.shape[1], 1
    while first_leaf < n_leaves:
        first_leaf *= 2
    leaves = np.full((n_leaves, n_columns, LANES), np.inf, np.float32)
    boxes = np.empty((2 * first_leaf, 2, n_columns), np.float32)
    for node in range(len(boxes) - 1, 0, -1):
        for column in range(n_columns):
            low, high, leaf = np.float32(np.inf), np.float32(-np.inf), node - first_leaf
            if leaf < 0:
                low = min(boxes[2 * node, 0, column], boxes[2 * node + 1, 0, column])
                high = max(boxes[2 * node, 1, column], boxes[2 * node + 1, 1, column])
            else:
                for lane in range(min(LANES, len(rows) - leaf * LANES)):
                    value = leaves[leaf, column, lane] = rows[leaf * LANES + lane, column]
                    low, high = min(low, value), max(high, value)
            boxes[node, 0, column], boxes[node, 1, column] = low, high
    return Tree(leaves, boxes)


# A query is a box too, of shape (2, columns). All distances from here on are squared.


@inline_kernel
def _gap(boxes: Array, node: int, query: Array) -> float:
    total = np.float32(0)
    for column in range(query.shape[1]):
        below, above = boxes[node, 0, column], boxes[node, 1, column]
        gap = max(below - query[1, column], query[0, column] - above, np.float32(0))
        total += gap * gap
    return total  # ty: ignore[invalid-explicit-return]


@inline_kernel
def _depth(boxes: Array, node: int, query: Array) -> float:
    """Return how deep a query lies in a node's box. No row of another node is nearer."""
    depth = np.float32(np.inf)
    for column in range(query.shape[1]):
        below, above = boxes[node, 0, column], boxes[node, 1, column]
        depth = min(depth, query[0, column] - below, above - query[1, column])
    return depth * depth  # ty: ignore[invalid-explicit-return]


@inline_kernel
def _measure_leaf(leaves: Array, leaf: int, query: Array, out: Array) -> None:
    for column in range(leaves.shape[1]):
        low, high = query[0, column], query[1, column]
        for lane in range(leaves.shape[2]):
            value = leaves[leaf, column, lane]
            gap = max(low - value, value - high, np.float32(0))
            out[lane] = gap * gap + (out[lane] if column else np.float32(0))


@inline_kernel
def _push_children(boxes: Array, node: int, query: Array, stack: Array, size: int) -> int:
    nearer = 2 * node + (_gap(boxes, 2 * node + 1, query) < _gap(boxes, 2 * node, query))
    stack[size], stack[size + 1] = nearer ^ 1, nearer
    return size + 2


@kernel
def nearest(tree: Tree, queries: Array, own: Array, lists: Lists) -> None:
    """Fill `empty_lists` with each query's nearest rows, other than row `own`.

    The search climbs from a query's own leaf, if it has one, until its list is known to be whole.
    """
    (leaves, boxes), (nodes, distances) = tree, lists
    first_leaf, last = len(boxes) // 2, nodes.shape[1] - 1
    query, stack = np.empty_like(boxes[1]), np.empty(_STACK, np.int64)
    squares, found = np.empty(LANES, np.float32), np.empty(last + 1, np.int64)
    # A key holds a distance's bits above its row, so that an insertion needs no branch.
    square_bits, found_squares = squares.view(np.int32), found.view(np.float32)[1::2]
    for index in range(len(queries)):
        for column in range(queries.shape[1]):
            query[0, column] = query[1, column] = queries[index, column]
        for slot in range(last + 1):
            found[slot], found_squares[slot] = _LOW_WORD, distances[index, slot] ** 2
        top = stack[0] = first_leaf + own[index] // LANES if own[index] >= 0 else 1
        size = 1
        while size or (top > 1 and _depth(boxes, top, query) < found_squares[last]):
            if not size:
                stack[0], top, size = top ^ 1, top // 2, 1
            size -= 1
            node = stack[size]
            if _gap(boxes, node, query) >= found_squares[last]:
                continue
            if node < first_leaf:
                size = _push_children(boxes, node, query, stack, size)
                continue
            _measure_leaf(leaves, node - first_leaf, query, squares)
            hits = lanes_below(squares, 0, found_squares[last])
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                row = (node - first_leaf) * LANES + lane
                if row != own[index]:
                    key = np.int64(square_bits[lane]) << 32 | row
                    for slot in range(last, 0, -1):
                        found[slot] = min(found[slot], max(found[slot - 1], key))
                    found[0] = min(found[0], key)
        for slot in range(last + 1):
            nodes[index, slot] = np.int32(found[slot] & _LOW_WORD)
            distances[index, slot] = np.sqrt(found_squares[slot])


@kernel
def _summarise(components: Array, cores: Array, n_nodes: int) -> tuple[Array, Array]:
    """Return the one component under each node, or `_MIXED`, and the least core under it."""
    owners, least = np.full(n_nodes, _MIXED, np.int32), np.full(n_nodes, np.inf, np.float32)
    for start in range(0, len(components), LANES):
        node, mixed, low = n_nodes // 2 + start // LANES, False, cores[start]
        for row in range(start, min(start + LANES, len(components))):
            mixed, low = mixed | (components[row] != components[start]), min(low, cores[row])
        owners[node], least[node] = _MIXED if mixed else components[start], low
    for node in range(n_nodes // 2 - 1, 0, -1):
        owners[node] = owners[2 * node] if owners[2 * node] == owners[2 * node + 1] else _MIXED
        least[node] = min(least[2 * node], least[2 * node + 1])
    return owners, least


@kernel
def cheapest_exits(tree: Tree, cores: Array, components: Array, exits: Exits, best: Array) -> Array:
    """Return the row at which each component's cheapest edge leaves it, and update `exits`.

    An edge weighs the greatest of its squared length and its ends' `cores`. Each component's bound
    in `best` is lowered to the weight found. With no edge under the bound, the row is -1.
    """
    (leaves, boxes), (floors, partners) = tree, exits
    first_leaf, (owners, least) = len(boxes) // 2, _summarise(components, cores, len(boxes))
    query, stack = np.empty_like(boxes[1]), np.empty(_STACK, np.int64)
    squares, leaving = np.empty(LANES, np.float32), _known_exits(components, exits, best)
    for leaf in range(len(leaves)):
        start, home = leaf * LANES, first_leaf + leaf
        # A leaf within one component first searches as a whole, which mostly spares its rows.
        for row in range(start - (owners[home] != _MIXED), min(start + LANES, len(components))):
            mine, whole = components[max(row, start)], row < start
            floor, bound, partner = least[home] if whole else floors[row], best[mine], -1
            if floor >= bound:
                if whole:
                    break
                continue
            for column in range(query.shape[1]):
                query[0, column] = query[1, column] = leaves[leaf, column, max(row - start, 0)]
                if whole:
                    query[0, column] = boxes[home, 0, column]
                    query[1, column] = boxes[home, 1, column]
            top, stack[0], size = home, home, 1
            while bound > floor and (size or (top > 1 and _depth(boxes, top, query) < bound)):
                if not size:
                    stack[0], top, size = top ^ 1, top // 2, 1
                size -= 1
                node = stack[size]
                if owners[node] == mine or max(least[node], _gap(boxes, node, query)) >= bound:
                    continue
                if node < first_leaf:
                    size = _push_children(boxes, node, query, stack, size)
                    continue
                _measure_leaf(leaves, node - first_leaf, query, squares)
                hits = lanes_below(squares, 0, bound)
                while hits:
                    lane = lowest_bit(hits)
                    hits &= hits - 1
                    other = (node - first_leaf) * LANES + lane
                    weight = max(squares[lane], cores[other], floor)
                    if (weight < bound) & (components[other] != mine):
                        bound, partner = weight, other
                        floor = bound if whole else floor
            if whole and partner < 0:
                break
            if not whole:
                floors[row], partners[row] = bound, partner
                if partner >= 0:
                    best[mine], leaving[mine] = bound, row
    return leaving


@kernel
def _known_exits(components: Array, exits: Exits, best: Array) -> Array:
    """Start from the edges of earlier rounds that still leave their component."""
    (floors, partners), leaving = exits, np.full(len(best), -1, np.int32)
    for row in range(len(components)):
        mine, partner = components[row], partners[row]
        if partner >= 0 and floors[row] < best[mine] and components[partner] != mine:
            best[mine], leaving[mine] = floors[row], row
    return leaving


@kernel
def depths(tree: Tree, n_rows: int) -> Array:
    """Return how deep each row lies in the root's box."""
    (leaves, boxes), out = tree, np.empty(n_rows, np.float32)
    query = np.empty_like(boxes[1])
    for row in range(n_rows):
        for column in range(query.shape[1]):
            query[0, column] = query[1, column] = leaves[row // LANES, column, row % LANES]
        out[row] = _depth(boxes, 1, query)
    return out
