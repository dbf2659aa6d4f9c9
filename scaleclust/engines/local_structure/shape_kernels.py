"""Kernels that take a tile of neighbourhoods from distances to features to likelihoods."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.local_structure.kernels import LANES, TABLE_UNIT
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.transcendental import HALF, ONE, ZERO, exp, log

# Degenerate shapes get these shares of their largest possible size, which is above rounding noise.
_PAIR_FLOOR, _TRIANGLE_FLOOR, _TETRAHEDRON_FLOOR = np.array([1e-6, 1e-4, 1e-5], np.float32)
_LEAST_EXTENT = np.float32(1e-36)
# The power of squared length in each sum: over pairs, nearest members, triangles and tetrahedra.
_DEGREES = np.array([1, -1, -0.5, 0.5, 2, 0.5, 1, 2, 3], np.float32)


class Geometry(NamedTuple):
    """Which pairs and simplices of a neighbourhood lie in each of its in-class subsets."""

    inside: Array
    """(subsets, in-class members)"""
    pair_of: Array
    """(members, members): the number of each pair."""
    triangles: Array
    """(triangles, 3): the pairs ab, ac and bc. Empty if they can have no area."""
    tetrahedra: Array
    """(tetrahedra, 6): the pairs ab, ac, ad, bc, bd and cd. Empty if they can have no volume."""
    has_pair: Array
    """float32 of 0 and 1, (subsets, pairs), so that a sum over each subset is one product."""
    has_triangle: Array
    has_tetrahedron: Array
    scale_invariant: bool


class Densities(NamedTuple):
    """A Gaussian mixture for each class, and one more for subsets of mixed classes."""

    centre: Array
    """float32, (features,)"""
    whitening: Array
    """float32, (features, features)"""
    coefficients: Array
    """float32, (components, classes + 1, terms): log densities, as sums of quadratic terms."""


@kernel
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


@kernel
def _triangle_areas(squared: Array, edges: Array) -> Array:
    """Return the Gram determinant of each triangle."""
    areas = np.empty((len(edges), LANES), np.float32)
    for t in range(len(edges)):
        ab, ac, bc = edges[t, 0], edges[t, 1], edges[t, 2]
        for lane in range(LANES):
            b, c = squared[ab, lane], squared[ac, lane]
            x = HALF * (b + c - squared[bc, lane])
            areas[t, lane] = max(b * c - x * x, ZERO) + _TRIANGLE_FLOOR * b * c
    return areas


@kernel
def _tetrahedron_volumes(squared: Array, edges: Array) -> Array:
    """Return the Gram determinant of each tetrahedron."""
    volumes = np.empty((len(edges), LANES), np.float32)
    for t in range(len(edges)):
        ab, ac, ad = edges[t, 0], edges[t, 1], edges[t, 2]
        bc, bd, cd = edges[t, 3], edges[t, 4], edges[t, 5]
        for lane in range(LANES):
            b, c, d = squared[ab, lane], squared[ac, lane], squared[ad, lane]
            x, y = HALF * (b + c - squared[bc, lane]), HALF * (b + d - squared[bd, lane])
            z, box = HALF * (c + d - squared[cd, lane]), b * c * d
            gram = box + (x + x) * y * z - b * z * z - c * y * y - d * x * x
            volumes[t, lane] = max(gram, ZERO) + _TETRAHEDRON_FLOOR * box
    return volumes


@kernel
def _nearest_sums(distances: Array, geometry: Geometry, totals: Array, squares: Array) -> None:
    """Sum each in-class member's distance to the nearest other, and the square of that."""
    inside, pair_of = geometry.inside, geometry.pair_of
    size, nearest = inside.shape[1], np.empty(LANES, np.float32)
    pairs = np.empty(size + 3, np.int64)
    for subset in range(len(inside)):
        for lane in range(LANES):
            totals[subset, lane] = squares[subset, lane] = ZERO
        for a in range(size):
            # Repeats do not change a minimum, so the others can be taken four at a time.
            for slot in range(len(pairs)):
                b = a + 1 + min(slot, size - 2)
                pairs[slot] = pair_of[inside[subset, a], inside[subset, b - size * (b >= size)]]
            for lane in range(LANES):
                nearest[lane] = np.inf
            for slot in range(0, size - 1, 4):
                p, q, r, s = pairs[slot], pairs[slot + 1], pairs[slot + 2], pairs[slot + 3]
                for lane in range(LANES):
                    first = min(distances[p, lane], distances[q, lane])
                    second = min(distances[r, lane], distances[s, lane])
                    nearest[lane] = min(nearest[lane], min(first, second))
            for lane in range(LANES):
                totals[subset, lane] += nearest[lane]
                squares[subset, lane] += nearest[lane] * nearest[lane]


@kernel
def _subset_sums(squared: Array, geometry: Geometry) -> Array:
    """Return the sums that `_DEGREES` lists: (sums, subsets, LANES)."""
    n_sums = 7 + (len(geometry.triangles) > 0) + (len(geometry.tetrahedra) > 0)
    sums = np.empty((n_sums, len(geometry.inside), LANES), np.float32)
    powers = np.empty((4, len(squared), LANES), np.float32)
    for pair in range(len(squared)):
        for lane in range(LANES):
            value = squared[pair, lane]
            root = np.sqrt(value)
            inverse = ONE / root
            powers[0, pair, lane], powers[1, pair, lane] = inverse * inverse, inverse
            powers[2, pair, lane], powers[3, pair, lane] = root, value * value
    np.dot(geometry.has_pair, squared, sums[0])
    for power in range(4):
        np.dot(geometry.has_pair, powers[power], sums[1 + power])
    _nearest_sums(powers[2], geometry, sums[5], sums[6])
    if n_sums > 7:
        np.dot(geometry.has_triangle, _triangle_areas(squared, geometry.triangles), sums[7])
    if n_sums > 8:
        volumes = _tetrahedron_volumes(squared, geometry.tetrahedra)
        np.dot(geometry.has_tetrahedron, volumes, sums[8])
    return sums


@kernel
def tile_features(squared: Array, tile: int, geometry: Geometry, unit: float) -> Array:
    """Describe every in-class subset of a tile's neighbourhoods: (features, subsets, LANES).

    Each feature is the log of a sum over the subset, so no order of the members matters. The first
    is the subset's extent, where a distance of 1 is `unit` long. The others are measured against
    that extent, so they alone are kept when scale is to be ignored.
    """
    relative, extent = np.ones((len(squared), LANES), np.float32), np.full(LANES, _LEAST_EXTENT)
    for pair in range(len(squared)):
        line = squared[pair, tile * LANES : (tile + 1) * LANES]
        for lane in range(len(line)):
            relative[pair, lane] = line[lane]
        for lane in range(LANES):
            extent[lane] += relative[pair, lane]
    for pair in range(len(squared)):
        for lane in range(LANES):
            relative[pair, lane] = relative[pair, lane] / extent[lane] + _PAIR_FLOOR
    logs, shift = _subset_sums(relative, geometry), np.float32(2 * np.log(unit))
    for lane in range(LANES):
        extent[lane] = log(extent[lane]) + shift
    size = np.empty(LANES, np.float32)
    for subset in range(logs.shape[1]):
        for lane in range(LANES):
            size[lane] = log(logs[0, subset, lane])
            logs[0, subset, lane] = size[lane] + extent[lane]
        for feature in range(1, len(logs)):
            degree = _DEGREES[feature]
            for lane in range(LANES):
                logs[feature, subset, lane] = log(logs[feature, subset, lane]) - degree * size[lane]
    return logs[1:] if geometry.scale_invariant else logs


@kernel
def fill_products(terms: Array, size: int) -> None:
    """Rows 1 to `size` hold features. Follow them by each product of two, as in `triu_indices`."""
    row = 1 + size
    for a in range(1, 1 + size):
        for b in range(a, 1 + size):
            for lane in range(terms.shape[1]):
                terms[row, lane] = terms[a, lane] * terms[b, lane]
            row += 1


@kernel
def tile_purities(features: Array, densities: Densities) -> Array:
    """Return P(all of class l | features) by Bayes' rule: (classes, subsets, LANES)."""
    size, n_subsets, _ = features.shape
    n_components, n_tags, n_terms = densities.coefficients.shape
    coefficients = densities.coefficients.reshape(n_components * n_tags, n_terms)
    purities = np.zeros((n_tags, n_subsets, LANES), np.float32)
    centred, terms = np.empty((size, LANES), np.float32), np.ones((n_terms, LANES), np.float32)
    logs = np.empty((len(coefficients), LANES), np.float32)
    top, total = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for subset in range(n_subsets):
        for feature in range(size):
            centre = densities.centre[feature]
            for lane in range(LANES):
                centred[feature, lane] = features[feature, subset, lane] - centre
        np.dot(densities.whitening, centred, terms[1 : 1 + size])
        fill_products(terms, size)
        np.dot(coefficients, terms, logs)
        for lane in range(LANES):
            top[lane], total[lane] = logs[0, lane], ZERO
        for gaussian in range(1, len(logs)):
            for lane in range(LANES):
                top[lane] = max(top[lane], logs[gaussian, lane])
        for gaussian in range(len(logs)):
            tag = gaussian % n_tags
            for lane in range(LANES):
                density = exp(logs[gaussian, lane] - top[lane])
                purities[tag, subset, lane] += density
                total[lane] += density
        for label in range(n_tags - 1):
            for lane in range(LANES):
                purities[label, subset, lane] /= total[lane]
    return purities[:-1]


@kernel
def weigh(purities: Array, gains: Array, weight: float, out: Array) -> None:
    """Write (gain x purity) ** weight, in fixed point."""
    power, unit = np.float32(weight), np.float32(TABLE_UNIT)
    for label in range(len(purities)):
        gain = gains[label]
        for subset in range(purities.shape[1]):
            for lane in range(LANES):
                entry = exp(power * log(gain * purities[label, subset, lane]))
                out[label, subset, lane] = np.int32(min(entry, ONE) * unit + HALF)


@kernel
def likelihood_table(
    squared: Array,
    geometry: Geometry,
    unit: float,
    densities: Densities,
    gains: Array,
    weight: float,
) -> Array:
    """Return the weight of every state: uint16, (tiles, classes, subsets, LANES)."""
    shape = (-(-squared.shape[1] // LANES), len(gains), len(geometry.inside), LANES)
    table = np.empty(shape, np.uint16)
    for tile in range(len(table)):
        features = tile_features(squared, tile, geometry, unit)
        weigh(tile_purities(features, densities), gains, weight, table[tile])
    return table
