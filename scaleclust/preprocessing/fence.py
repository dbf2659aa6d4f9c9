"""Telling gross outliers, which would decide any mean, variance or k-means that included them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array

FAR = 100
"""A row is far at this many times the distance that holds all but a few rows."""
_FEW_SHARE, _FEW_ROWS = 0.01, 10
"""A few rows are this share, or this many if that is more, but never over `_MOST_SHARE`."""
_MOST_SHARE = 0.1
"""Up to this share are far too at FAR squared, where float32 resolves nothing among the rest."""
_FITTED_VALUES, _LEAST_FITTED_ROWS = 2**17, 256
"""Limits on the rows that a fence is fitted to, for speed."""


class Fence(NamedTuple):
    """A sphere about the median, or about the origin for sparse rows, that only far rows leave."""

    centre: Array
    units: Array
    """The length of 1 in each column."""
    radius: float

    @classmethod
    def fit(cls, sample: Any, *, by_column: bool = False) -> "Fence":
        """With `by_column`, each column of dense rows is measured in its own spread."""
        centre, units = np.zeros(1), np.ones(1)
        if not sparse.issparse(sample):
            step = min(sample.size // _FITTED_VALUES, len(sample) // _LEAST_FITTED_ROWS)
            sample = sample[:: max(step, 1)]
            centre = np.median(sample, axis=0).astype(np.float64)
            if by_column:
                units = _spreads(abs(sample - centre))
        distances = cls(centre, units, np.inf).distances(sample)
        # Copies of the centre say nothing of the scale.
        distances = np.sort(distances[distances > 0])
        if not len(distances):
            return cls(centre, units, np.inf)
        most = int(_MOST_SHARE * len(distances))
        few = min(max(int(_FEW_SHARE * len(distances)), _FEW_ROWS), most)
        radius = min(FAR * distances[-1 - few], FAR**2 * distances[-1 - most])
        return cls(centre, units, float(radius))

    # A distance that overflows is infinite, and so rightly far.
    @np.errstate(over="ignore")
    def distances(self, rows: Any) -> Array:
        if sparse.issparse(rows):
            return np.sqrt(rows.astype(np.float64).power(2).sum(axis=1))
        offsets = rows - self.centre
        offsets /= self.units
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))

    @np.errstate(over="ignore")
    def holds(self, least: float, greatest: float, n_columns: int) -> bool:
        """Return whether no row with values in this range can be far."""
        corner = np.maximum(greatest - self.centre, self.centre - least) / self.units
        return bool(np.linalg.norm(np.broadcast_to(corner, n_columns)) <= self.radius)

    def is_far(self, rows: Any) -> Array:
        # The extremes clear most blocks, at a fraction of the cost of the distances.
        if not rows.size or self.holds(rows.min(), rows.max(), rows.shape[1]):
            return np.zeros(rows.shape[0], bool)
        return self.distances(rows) > self.radius

    def inside(self, rows: Any) -> Any:
        is_far = self.is_far(rows)
        return rows[~is_far] if is_far.any() else rows


def _spreads(deviations: Array) -> Array:
    """Return each column's median deviation that is not zero, if enough rows have one."""
    counts = np.count_nonzero(deviations, axis=0)
    ordered = np.sort(deviations, axis=0)
    medians = ordered[len(ordered) - 1 - counts // 2, np.arange(len(counts))]
    return np.where(counts > _FEW_ROWS, medians, np.inf)


def without_far_rows(rows: Any) -> Any:
    return Fence.fit(rows).inside(rows)


def spare_clusters(score: Callable[[int], float], n_clusters: int, n_far: int) -> int:
    """Return how many of the clusters far rows may take: those that the others do better without.

    `score` judges a fit of the other rows in a given number of clusters.
    """
    spare = 0
    while spare < min(n_far, n_clusters - 1):
        if score(n_clusters - spare - 1) < score(n_clusters - spare):
            break
        spare += 1
    return spare


def far_labels(n_far: int, first: int, spare: int) -> Array:
    """Give far rows a spare cluster each, counted from `first`. Any left over share the last."""
    return first + np.minimum(np.arange(n_far, dtype=np.int32), spare - 1)
