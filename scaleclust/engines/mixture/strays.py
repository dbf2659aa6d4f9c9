"""A few rows far from all others, which the fit leaves out and then gives components of their own.

A sample seldom holds such a row, and EM on all rows would then give up a real cluster to reach it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, stack
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.engines.mixture.fitted import FittedMixture
from scaleclust.kernels.kmeans import label_sums
from scaleclust.preprocessing.fence import FAR, Fence
from scaleclust.runtime import Rows, Runtime

MOST_STRAYS = 32
"""More far rows than this are clusters like any other, for the search to find."""
_MOST_SPREADS = 1e13
"""Beyond this, float64 has no digits left for the other rows beside a stray."""


class Strays(NamedTuple):
    numbers: Array
    rows: Array
    spread: float
    """The distance from the centre that holds nearly all other rows."""

    @classmethod
    def none(cls) -> "Strays":
        return cls(np.empty(0, np.int64), np.empty((0, 0)), 0.0)

    @classmethod
    def find(
        cls, runtime: Runtime, rows: Rows, sample: Array, extremes: tuple[float, float]
    ) -> "Strays":
        """Look at all rows only if the least and the greatest of their values leave room."""
        fence = Fence.fit(sparse.csr_array(sample) if rows.is_sparse else sample)
        if fence.holds(*extremes, rows.n_columns):
            return cls.none()
        numbers = stack(runtime.map(_far_rows, rows.blocks, rows.starts, fence))
        if not 0 < len(numbers) <= MOST_STRAYS:
            return cls.none()
        values: Any = rows.take(runtime, numbers)
        spread, distances = fence.radius / FAR, fence.distances(values)
        if not distances.max() <= _MOST_SPREADS * spread:
            raise InputError(
                f"A value of size {abs(values).max():.1g} in row {numbers[distances.argmax()]} "
                "lies so far from the rest that rounding would hide the clusters. If it marks "
                "missing data, drop such rows."
            )
        values = values.toarray() if rows.is_sparse else values
        return cls(numbers, values.astype(np.float64), spread)

    def only(self, is_wanted: Array) -> "Strays":
        return Strays(self.numbers[is_wanted], self.rows[is_wanted], self.spread)

    def among_others(self, labels: Array) -> "Strays":
        """Keep those that share their label with an ordinary row."""
        return self.only(np.isin(labels[self.numbers], self.drop(labels)))

    def drop(self, values: Any) -> Any:
        """Return the other rows' part of an array with one entry for each row, or None."""
        return (
            values if values is None or not len(self.numbers) else np.delete(values, self.numbers)
        )

    def other_rows(self, rows: Rows) -> Rows:
        if not len(self.numbers):
            return rows
        is_other = np.ones(rows.n_rows, bool)
        is_other[self.numbers] = False
        return rows.where(is_other)

    def groups(self) -> tuple[Array, Array]:
        """Return the mean and the size of each group of strays that lie together, largest first."""
        gaps = np.array([np.linalg.norm(self.rows - row, axis=1) for row in self.rows])
        _, group, sizes = np.unique(
            (gaps <= 2 * self.spread).argmax(axis=1), return_inverse=True, return_counts=True
        )
        means = label_sums(self.rows, group, len(sizes)) / sizes[:, None]
        order = np.argsort(-sizes, kind="stable")
        return means[order], sizes[order]

    def added_to(self, fitted: FittedMixture, count: int, others: float) -> FittedMixture:
        """Add a component at each of `count` groups, given the weight of the other rows.

        It borrows the first component's covariance, which suits every model.
        """
        means, sizes = (part[:count] for part in self.groups())
        (apart,) = np.nonzero((abs(means - fitted.means[0]) > self.spread).any(axis=0))
        fitted = _with_columns(fitted, apart, self.spread**2)
        weights = np.append(fitted.weights * others, sizes)
        borrowed = fitted.covariances[:1].repeat(count, axis=0)
        return replace(
            fitted,
            weights=weights / weights.sum(),
            means=np.concatenate([fitted.means, means]),
            covariances=np.concatenate([fitted.covariances, borrowed]),
            head_starts=np.append(fitted.head_starts, np.zeros(count)),
        )


def _far_rows(block: Matrix, start: int, fence: Fence) -> Array:
    advance(rows=block.shape[0])
    return start + np.flatnonzero(fence.is_far(block))[: MOST_STRAYS + 1]


def _with_columns(fitted: FittedMixture, wanted: Array, variance: float) -> FittedMixture:
    """Take back any of these columns that were left out, as only they may tell a stray apart."""
    columns = np.union1d(fitted.fitted_columns, wanted)
    kept, count = np.searchsorted(columns, fitted.fitted_columns), len(fitted.weights)
    if fitted.covariances.ndim == 2:
        covariances = np.full((count, len(columns)), variance)
        covariances[:, kept] = fitted.covariances
    else:
        covariances = np.tile(variance * np.eye(len(columns)), (count, 1, 1))
        covariances[:, kept[:, None], kept] = fitted.covariances
    is_dependent = ~np.isin(fitted.dependent_columns, wanted)
    blur, loadings = np.zeros(len(columns)), np.zeros((len(columns), is_dependent.sum()))
    blur[kept] = fitted.blur
    loadings[kept] = fitted.loadings[:, is_dependent]
    return replace(
        fitted,
        covariances=covariances,
        fitted_columns=columns,
        blur=blur,
        dependent_columns=fitted.dependent_columns[is_dependent],
        loadings=loadings,
    )
