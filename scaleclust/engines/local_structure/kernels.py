"""Kernels on tiles of neighbourhoods, which lie along the last axis so that loops vectorise."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel, vector_kernel

LANES = 128
"""Neighbourhoods in a tile."""
TABLE_UNIT = 2**16 - 1
"""A likelihood of 1, in the table's fixed point. The null state outweighs the rounding."""

_ONE, _HALF, _ZERO = np.float32(1), np.float32(0.5), np.float32(0)
# Flat simplices get this share of their largest possible volume, which is above rounding noise.
_TRIANGLE_FLOOR, _TETRAHEDRON_FLOOR = np.float32(1e-4), np.float32(1e-5)


class Coupling(NamedTuple):
    """How a neighbourhood's state bears on its members."""

    left_out: Array
    """int64, (subsets, outliers): the members that each indicator leaves out."""
    mismatch: float
    """The weight of an in-class member that has another class than its neighbourhood."""
    null_weight: float
    """The weight of the state that leaves out every member."""


@vector_kernel
def squared_distances(rows: Array, members: Array, pairs: Array) -> Array:
    """Return the squared distance of each pair of members, with shape (pairs, neighbourhoods)."""
    squared = np.empty((len(pairs), len(members)), np.float32)
    points = np.empty((members.shape[1], rows.shape[1], LANES), np.float32)
    for start in range(0, len(members), LANES):
        count = min(LANES, len(members) - start)
        for member in range(members.shape[1]):
            for lane in range(count):
                row = members[start + lane, member]
                for column in range(rows.shape[1]):
                    points[member, column, lane] = rows[row, column]
        for pair in range(len(pairs)):
            total = squared[pair, start : start + count]
            total[:] = 0
            for column in range(rows.shape[1]):
                a, b = points[pairs[pair, 0], column], points[pairs[pair, 1], column]
                for lane in range(count):
                    total[lane] += (a[lane] - b[lane]) * (a[lane] - b[lane])
    return squared


@vector_kernel
def triangle_areas(squared: Array, edges: Array) -> Array:
    """Return the Gram determinant of each triangle, given its edges ab, ac and bc."""
    areas = np.empty((len(edges), squared.shape[1]), np.float32)
    for t in range(len(edges)):
        ab, ac, bc = squared[edges[t, 0]], squared[edges[t, 1]], squared[edges[t, 2]]
        for lane in range(len(ab)):
            box, product = ab[lane] * ac[lane], _HALF * (ab[lane] + ac[lane] - bc[lane])
            areas[t, lane] = max(box - product * product, _ZERO) + _TRIANGLE_FLOOR * box
    return areas


@vector_kernel
def tetrahedron_volumes(squared: Array, edges: Array) -> Array:
    """Return the Gram determinant of each tetrahedron, given its edges ab, ac, ad, bc, bd, cd."""
    volumes = np.empty((len(edges), squared.shape[1]), np.float32)
    for t in range(len(edges)):
        ab, ac, ad = squared[edges[t, 0]], squared[edges[t, 1]], squared[edges[t, 2]]
        bc, bd, cd = squared[edges[t, 3]], squared[edges[t, 4]], squared[edges[t, 5]]
        for lane in range(len(ab)):
            b, c, d = ab[lane], ac[lane], ad[lane]
            x, y = _HALF * (b + c - bc[lane]), _HALF * (b + d - bd[lane])
            z, box = _HALF * (c + d - cd[lane]), b * c * d
            gram = box + (x + x) * y * z - b * z * z - c * y * y - d * x * x
            volumes[t, lane] = max(gram, _ZERO) + _TETRAHEDRON_FLOOR * box
    return volumes


@vector_kernel
def nearest_sums(distances: Array, pair_of: Array, inside: Array, out: Array) -> None:
    """Sum each in-class member's distance to the nearest other, and its square, into `out`.

    `pair_of` is (members, members), `inside` is (subsets, in-class members), and `out` is
    (2, subsets, neighbourhoods).
    """
    nearest = np.empty(distances.shape[1], np.float32)
    for subset in range(len(inside)):
        total, squares = out[0, subset], out[1, subset]
        total[:], squares[:] = 0, 0
        for a in inside[subset]:
            nearest[:] = np.inf
            for b in inside[subset]:
                if a != b:
                    line = distances[pair_of[a, b]]
                    for lane in range(len(nearest)):
                        nearest[lane] = line[lane] if line[lane] < nearest[lane] else nearest[lane]
            for lane in range(len(nearest)):
                total[lane] += nearest[lane]
                squares[lane] += nearest[lane] * nearest[lane]


@vector_kernel
def quadratic_terms(features: Array) -> Array:
    """Return 1, each feature, and each product of two in `triu_indices` order, as rows."""
    size, count = features.shape
    terms = np.empty(((size + 1) * (size + 2) // 2, count), np.float32)
    terms[0], row = 1, 1 + size
    for a in range(size):
        for lane in range(count):
            terms[1 + a, lane] = features[a, lane]
        for b in range(a, size):
            for lane in range(count):
                terms[row, lane] = features[a, lane] * features[b, lane]
            row += 1
    return terms


@vector_kernel
def _agreements(members: Array, beliefs: Array, messages: Array, eps: float, out: Array) -> None:
    """Write w_k(l) = eps + (1 - eps) q_k(l), where q_k is member k's cavity belief."""
    norm = np.empty(LANES, np.float32)
    for k in range(members.shape[1]):
        for lane in range(len(members)):
            node = members[lane, k]
            for label in range(beliefs.shape[1]):
                out[k, label, lane] = beliefs[node, label]
        norm[:] = 0
        for label in range(beliefs.shape[1]):
            for lane in range(LANES):
                out[k, label, lane] /= messages[k, label, lane]
                norm[lane] += out[k, label, lane]
        for label in range(beliefs.shape[1]):
            for lane in range(LANES):
                out[k, label, lane] = eps + (_ONE - eps) * out[k, label, lane] / norm[lane]


@vector_kernel
def _state_sums(table: Array, inverse: Array, left_out: Array, total: Array, out: Array) -> None:
    """For one class, sum L(s) / (product of w over those left out): in all, and by who is out."""
    weight = np.empty(LANES, np.float32)
    total[:], out[:] = 0, 0
    for subset in range(len(left_out)):
        for lane in range(LANES):
            weight[lane] = table[subset, lane]
        for slot in range(left_out.shape[1]):
            k = left_out[subset, slot]
            for lane in range(LANES):
                weight[lane] *= inverse[k, lane]
        for slot in range(left_out.shape[1]):
            k = left_out[subset, slot]
            for lane in range(LANES):
                out[k, lane] += weight[lane]
        for lane in range(LANES):
            total[lane] += weight[lane]


@vector_kernel
def updated_messages(
    members: Array, table: Array, beliefs: Array, messages: Array, coupling: Coupling
) -> Array:
    """Return the sum-product messages from every neighbourhood to its members.

    `members` is (neighbourhoods, members) and `beliefs` is (nodes, classes). `messages` is
    (tiles, members, classes, LANES). `table` is (tiles, classes, subsets, LANES), or has a single
    tile that serves for all.
    """
    n_tiles, size, n_classes, _ = messages.shape
    eps, updated = np.float32(coupling.mismatch), np.empty_like(messages)
    agreement = np.ones((size, n_classes, LANES), np.float32)
    inverse, outside = np.empty((size, LANES), np.float32), np.empty((size, LANES), np.float32)
    rest = np.empty((size, LANES), np.float32)
    product, total = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for tile in range(n_tiles):
        here, claims = members[tile * LANES : (tile + 1) * LANES], updated[tile]
        _agreements(here, beliefs, messages[tile], eps, agreement)
        rest[:] = coupling.null_weight
        for label in range(n_classes):
            product[:] = 1 / TABLE_UNIT
            for k in range(size):
                for lane in range(LANES):
                    product[lane] *= agreement[k, label, lane]
                    inverse[k, lane] = _ONE / agreement[k, label, lane]
            _state_sums(table[tile % len(table), label], inverse, coupling.left_out, total, outside)
            for k in range(size):
                for lane in range(LANES):
                    claim = (total[lane] - outside[k, lane]) * product[lane] * inverse[k, lane]
                    claims[k, label, lane] = claim
                    rest[k, lane] += outside[k, lane] * product[lane] + eps * claim
        for k in range(size):
            for label in range(n_classes):
                for lane in range(LANES):
                    share = claims[k, label, lane] / rest[k, lane]
                    claims[k, label, lane] = _ONE + (_ONE - eps) * share
    return updated


@kernel
def add_by_node(members: Array, values: Array, sums: Array) -> None:
    """Add values that are laid out as messages to `sums`, which is (nodes, classes)."""
    for tile in range(len(values)):
        here = members[tile * LANES : (tile + 1) * LANES]
        for k in range(members.shape[1]):
            for lane in range(len(here)):
                node = here[lane, k]
                for label in range(sums.shape[1]):
                    sums[node, label] += values[tile, k, label, lane]


@kernel
def relative_to_top(scores: Array) -> Array:
    """Subtract each row's largest score, which NumPy is slow to do for short rows."""
    shifted = np.empty_like(scores)
    for row in range(len(scores)):
        top = scores[row, 0]
        for column in range(1, scores.shape[1]):
            top = max(top, scores[row, column])
        for column in range(scores.shape[1]):
            shifted[row, column] = scores[row, column] - top
    return shifted
