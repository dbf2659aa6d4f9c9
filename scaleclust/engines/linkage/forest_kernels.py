"""Kernels that find spanning forests. Nodes are int32, and radii and weights float32."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Edges
from scaleclust.kernels.jit import inline_kernel, kernel, vector_kernel
from scaleclust.kernels.trees import find
from scaleclust.neighbors.kernels import Lists

_LOW_WORD = 2**32 - 1
_TAKEN = 2**63 - 1
_TRUSTED_SHARE = 1e-8
"""Under this share of two squared norms, float64 products miss digits of a float32 distance."""


@kernel
def join(parents: Array, sources: Array, targets: Array) -> Array:
    """Join the ends of each edge in turn, and return which edges closed no cycle."""
    kept = np.empty(len(sources), np.bool_)
    for edge in range(len(sources)):
        left, right = find(parents, sources[edge]), find(parents, targets[edge])
        parents[max(left, right)], kept[edge] = min(left, right), left != right
    return kept


@kernel
def number_sets(parents: Array) -> tuple[Array, int]:
    """Number the sets that `join` made from 0, and count them."""
    numbers, count = np.empty(len(parents), np.int32), 0
    for node in range(len(parents)):
        # A parent always precedes its child.
        numbers[node] = count if parents[node] == node else numbers[parents[node]]
        count += parents[node] == node
    return numbers, count


@kernel
def core_radii(lists: Lists, own_counts: Array, counts: Array, min_samples: int) -> Array:
    """Return r_k: the radius of the least ball about each node that holds `min_samples` rows.

    A node stands for `counts` rows. A list that is too short gives infinity.
    """
    (nodes, distances), radii = lists, np.zeros(len(own_counts), np.float32)
    for node in range(len(radii)):
        held, slot = own_counts[node], 0
        while held < min_samples and slot < nodes.shape[1] and nodes[node, slot] >= 0:
            held, radii[node] = held + counts[nodes[node, slot]], distances[node, slot]
            slot += 1
        if held < min_samples:
            radii[node] = np.inf
    return radii


@kernel
def ascents(lists: Lists, radii: Array, alpha: float) -> Array:
    """Return each node's nearest denser neighbour within alpha * r_k, or -1.

    No edge at a node weighs less than its r_k, which is what this one weighs. So these edges all
    lie in one minimum spanning tree, and there is no need to sort them.
    """
    denser = np.full(len(lists.nodes), -1, np.int32)
    for node in range(len(denser)):
        for slot in range(lists.nodes.shape[1]):
            other = lists.nodes[node, slot]
            if other < 0 or lists.distances[node, slot] / alpha > radii[node]:
                break
            if radii[other] < radii[node]:
                denser[node] = other
                break
    return denser


@kernel
def edges_between(lists: Lists, radii: Array, alpha: float, sets: Array) -> Edges:
    """Return the listed edges whose ends lie in different sets, with their weights."""
    nodes, distances = lists
    sources, targets = np.empty(nodes.size, np.int32), np.empty(nodes.size, np.int32)
    weights, size = np.empty(nodes.size, np.float32), 0
    for node in range(len(nodes)):
        for slot in range(nodes.shape[1]):
            other = nodes[node, slot]
            sources[size], targets[size] = node, other
            weights[size] = max(radii[node], radii[other], distances[node, slot] / alpha)
            size += sets[node] != sets[other]
    return Edges(sources[:size], targets[:size], weights[:size])


@vector_kernel
def distances_from_products(left: Array, right: Array, products: Array) -> Array:
    """Return Euclidean distances. Pairs that rounding would spoil are measured directly."""
    left_norms, right_norms = (left * left).sum(axis=1), (right * right).sum(axis=1)
    distances = np.empty(products.shape, np.float32)
    for i in range(len(left)):
        n_doubtful = 0
        for j in range(len(right)):
            norms = left_norms[i] + right_norms[j]
            square = norms - 2 * products[i, j]
            is_doubtful = square < _TRUSTED_SHARE * norms
            n_doubtful += is_doubtful
            distances[i, j] = np.float32(-1) if is_doubtful else np.sqrt(np.float32(square))
        for j in range(len(right) if n_doubtful else 0):
            if distances[i, j] < 0:
                square = 0.0
                for column in range(left.shape[1]):
                    square += (left[i, column] - right[j, column]) ** 2
                distances[i, j] = np.sqrt(square)
    return distances


@kernel
def weigh_pairs(distances: Array, left: Array, right: Array, alpha: float) -> Array:
    """Return max(r_k(i), r_k(j), distance / alpha) for a matrix of distances."""
    weights, shrink = np.empty(distances.shape, np.float32), np.float32(1 / alpha)
    for i in range(len(left)):
        for j in range(len(right)):
            weights[i, j] = max(left[i], right[j], distances[i, j] * shrink)
    return weights


@vector_kernel
def nearest_in_groups(
    points: tuple[Array, Array], queries: tuple[Array, Array], groups: Array, starts: Array
) -> tuple[Array, Array]:
    """Return each query's best point in its group, and their squared distance or infinity.

    Both sides are rows and floors, and the best has the least max(floors, squared distance). The
    queries for group g lie between `starts[g]` and `starts[g + 1]`.
    """
    (rows, floors), (asking, own_floors) = points, queries
    partners, least = np.zeros(len(asking), np.int32), np.full(len(asking), np.inf, np.float32)
    squares = least.copy()
    for point in range(len(rows)):
        for query in range(starts[groups[point]], starts[groups[point] + 1]):
            floor = max(floors[point], own_floors[query])
            if floor < least[query]:
                square = np.float32(0)
                for column in range(rows.shape[1]):
                    gap = rows[point, column] - asking[query, column]
                    square += gap * gap
                if square < least[query]:
                    partners[query], squares[query], least[query] = (
                        point,
                        square,
                        max(floor, square),
                    )
    return partners, squares


@inline_kernel
def _relax(keys: Array, weight_bits: Array, source: int) -> None:
    for node in range(len(keys)):
        offer = np.int64(weight_bits[node]) << 32 | source
        keys[node] = _TAKEN if keys[node] == _TAKEN else min(keys[node], offer)


@kernel
def bipartite_tree(weights: Array, transposed: Array) -> Edges:
    """Return the minimum spanning tree between a matrix's rows and its columns, by Prim's method.

    A key holds a weight's bits above a node, so that every step is a loop over integers.
    """
    n_rows, n_edges = len(weights), len(weights) + len(transposed) - 1
    keys, bits = np.full(n_edges + 1, _TAKEN - 1), np.empty(n_edges, np.int32)
    rows, columns, node = np.empty(n_edges, np.int32), np.empty(n_edges, np.int32), 0
    for edge in range(n_edges):
        keys[node] = _TAKEN
        if node < n_rows:
            _relax(keys[n_rows:], weights[node].view(np.int32), node)
        else:
            _relax(keys[:n_rows], transposed[node - n_rows].view(np.int32), node)
        least = _TAKEN
        for other in range(len(keys)):
            least = min(least, keys[other] & ~_LOW_WORD | other)
        node = least & _LOW_WORD
        source, bits[edge] = keys[node] & _LOW_WORD, least >> 32
        rows[edge], columns[edge] = min(source, node), max(source, node) - n_rows
    return Edges(rows, columns, bits.view(np.float32))


@kernel
def persistence(forest: Edges, radii: Array) -> Array:
    """Return, for each edge of a sorted forest, how long its younger side has been in the tree."""
    parents = np.arange(len(radii), dtype=np.int32)
    ages = np.empty_like(forest.weights)
    for edge in range(len(ages)):
        elder, younger = find(parents, forest.sources[edge]), find(parents, forest.targets[edge])
        if radii[younger] < radii[elder]:
            elder, younger = younger, elder
        parents[younger], ages[edge] = elder, forest.weights[edge] - radii[younger]
    return ages


@kernel
def least_in_groups(values: Array, groups: Array, n_groups: int) -> Array:
    """Return the position of the first least value of each group."""
    least = np.full(n_groups, -1, np.int32)
    for index in range(len(values)):
        if least[groups[index]] < 0 or values[index] < values[least[groups[index]]]:
            least[groups[index]] = index
    return least
