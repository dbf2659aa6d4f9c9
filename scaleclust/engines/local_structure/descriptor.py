"""What a neighbourhood's in-class members look like, from their pairwise distances alone."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.engines.local_structure.kernels import LANES
from scaleclust.engines.local_structure.shape_kernels import (
    Geometry,
    squared_distances,
    tile_features,
)

_SPARSE_TILE = 1024


class Descriptor(NamedTuple):
    """The shape of a neighbourhood's state, and of the features that describe it."""

    size: int
    """The members of a neighbourhood: its centre, and the centre's neighbours."""
    n_outliers: int
    n_columns: int
    scale_invariant: bool

    @property
    def left_out(self) -> Array:
        """(subsets, outliers): the members that each indicator leaves out."""
        return _choices(self.size, self.n_outliers)

    @property
    def inside(self) -> Array:
        """(subsets, in-class members)."""
        return self.geometry.inside

    @property
    def geometry(self) -> Geometry:
        return _geometry(self)

    def squared_distances(self, rows: Any, members: Array) -> Array:
        """Return them for each pair of members: (pairs, neighbourhoods)."""
        pairs = _choices(self.size, 2)
        if isinstance(rows, np.ndarray):
            return squared_distances(rows, members, pairs)
        squared = np.empty((len(pairs), len(members)), np.float32)
        for span in spans(even_bounds(len(members), _SPARSE_TILE)):
            points = [rows[column] for column in members[span].T]
            squared[:, span] = [(points[a] - points[b]).power(2).sum(axis=1) for a, b in pairs]
        return squared

    def tiles(self, squared: Array, unit: float) -> Iterator[Array]:
        """Yield the features of each tile: (features, subsets, LANES). The last is padded."""
        for tile in range(-(-squared.shape[1] // LANES)):
            yield tile_features(squared, tile, self.geometry, unit)


@cache
def _choices(size: int, count: int) -> Array:
    chosen = list(combinations(range(size), count))
    return np.array(chosen, np.int64).reshape(len(chosen), count)


@cache
def _geometry(descriptor: Descriptor) -> Geometry:
    size, n_inside = descriptor.size, descriptor.size - descriptor.n_outliers
    # Complements come in the reverse of lexical order.
    inside, pairs = _choices(size, n_inside)[::-1].copy(), _choices(size, 2)
    is_inside, pair_of = np.zeros((len(inside), size), bool), np.zeros((size, size), np.int64)
    np.put_along_axis(is_inside, inside, True, axis=1)
    pair_of[*pairs.T] = pair_of[*pairs.T[::-1]] = np.arange(len(pairs))

    def simplices(corners: int) -> Array:
        has_volume = corners <= min(descriptor.n_columns + 1, n_inside)
        return _choices(size if has_volume else 0, corners)

    def edges(corners: int) -> Array:
        ends = simplices(corners)[:, _choices(corners, 2)]
        return np.ascontiguousarray(pair_of[ends[..., 0], ends[..., 1]])

    has = (np.ascontiguousarray(is_inside[:, simplices(c)].all(axis=2), "f4") for c in (2, 3, 4))
    return Geometry(inside, pair_of, edges(3), edges(4), *has, descriptor.scale_invariant)
