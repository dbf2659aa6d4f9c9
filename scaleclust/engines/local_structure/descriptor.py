"""What a neighbourhood's in-class members look like, from their pairwise distances alone."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.engines.local_structure import kernels

_DISTANCE_FLOOR = np.float32(1e-6)
_SPARSE_TILE = 1024
# The power of length in each sum: over pairs, nearest members, triangles and tetrahedra.
_DEGREES = np.array([2, -2, -1, 1, 4, 1, 2, 4, 6], np.float32)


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
        return _complements(self.size, self.n_outliers)

    @property
    def simplex_sizes(self) -> list[int]:
        """The corners of the simplices that can have a volume: triangles, then tetrahedra."""
        return [c for c in (3, 4) if c <= min(self.n_columns + 1, self.size - self.n_outliers)]

    def squared_distances(self, rows: Any, members: Array) -> Array:
        """Return them for each pair of members: (pairs, neighbourhoods)."""
        pairs = _choices(self.size, 2)
        if isinstance(rows, np.ndarray):
            return kernels.squared_distances(rows, members, pairs)
        squared = np.empty((len(pairs), len(members)), np.float32)
        for span in spans(even_bounds(len(members), _SPARSE_TILE)):
            points = [rows[column] for column in members[span].T]
            squared[:, span] = [(points[a] - points[b]).power(2).sum(axis=1) for a, b in pairs]
        return squared

    def tiles(self, squared: Array, unit: float) -> Iterator[Array]:
        """Yield the features of each tile of neighbourhoods. The last is padded to full width."""
        for start in range(0, squared.shape[1], kernels.LANES):
            tile = squared[:, start : start + kernels.LANES]
            if missing := kernels.LANES - tile.shape[1]:
                tile = np.pad(tile, ((0, 0), (0, missing)), "edge")
            yield self.features(tile, unit)

    def features(self, squared: Array, unit: float) -> Array:
        """Describe every in-class subset: (features, subsets, neighbourhoods).

        Each feature is the log of a sum over the subset, so no order of the members matters. The
        first is the subset's extent, where a distance of 1 is `unit` long. The others are
        measured against that extent, so they alone are kept when scale is to be ignored.
        """
        extent = np.maximum(squared.sum(axis=0), np.finfo(np.float32).tiny)
        logs = self._sums(squared / extent + _DISTANCE_FLOOR)
        np.log(logs, out=logs)
        logs[1:] -= _DEGREES[1 : len(logs), None, None] / 2 * logs[0]
        logs[0] += np.log(extent) + np.float32(2 * np.log(unit))
        return logs[1:] if self.scale_invariant else logs

    def _sums(self, squared: Array) -> Array:
        distances, incidence = np.sqrt(squared), _incidence(self, 2)
        sums = np.empty((7 + len(self.simplex_sizes), len(incidence), squared.shape[1]), np.float32)
        powers = (squared, 1 / squared, 1 / distances, distances, squared * squared)
        for out, values in zip(sums, powers, strict=False):
            np.matmul(incidence, values, out=out)
        kernels.nearest_sums(distances, _pair_numbers(self.size), self.inside, sums[5:7])
        measures = (kernels.triangle_areas, kernels.tetrahedron_volumes)
        for out, corners, measure in zip(sums[7:], self.simplex_sizes, measures, strict=False):
            volumes = measure(squared, _simplex_edges(self.size, corners))
            np.matmul(_incidence(self, corners), volumes, out=out)
        return sums


@cache
def _choices(size: int, count: int) -> Array:
    return np.array(list(combinations(range(size), count)), np.int64)


@cache
def _complements(size: int, count: int) -> Array:
    # Complements come in the reverse of lexical order.
    return _choices(size, size - count)[::-1].copy()


@cache
def _pair_numbers(size: int) -> Array:
    numbers, (a, b) = np.zeros((size, size), np.int64), _choices(size, 2).T
    numbers[a, b] = numbers[b, a] = np.arange(len(a))
    return numbers


@cache
def _simplex_edges(size: int, corners: int) -> Array:
    simplices, (a, b) = _choices(size, corners), _choices(corners, 2).T
    return np.ascontiguousarray(_pair_numbers(size)[simplices[:, a], simplices[:, b]])


@cache
def _incidence(descriptor: Descriptor, corners: int) -> Array:
    """Return a 0/1 matrix that says which simplices lie wholly inside each subset."""
    is_inside = np.zeros((len(descriptor.inside), descriptor.size), bool)
    np.put_along_axis(is_inside, descriptor.inside, True, axis=1)
    return np.ascontiguousarray(
        is_inside[:, _choices(descriptor.size, corners)].all(axis=2), np.float32
    )
