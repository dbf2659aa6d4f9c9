"""The nested samples on which candidates race."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, generator, stack
from scaleclust.core.shape import Shape
from scaleclust.runtime import Blocks, Rows, Runtime

SURVEY_ROWS = 4096
_POOL_ROWS = (2**9, 2**18)
_POOL_VALUES = 2**23
_LEAST_ROWS_PER_CLUSTER = 8


class Sample(NamedTuple):
    rows: Array
    weights: Array

    @property
    def weight(self) -> float:
        return float(self.weights.sum())

    def head(self, n_rows: int) -> "Sample":
        return Sample(self.rows[:n_rows], self.weights[:n_rows])

    def distinct(self) -> "Sample":
        """Merge equal rows and sort them, so that neither order nor repeats affect a start."""
        rows = np.ascontiguousarray(self.rows + 0)  # -0 becomes 0
        keys = rows.view((np.void, rows.shape[1] * rows.itemsize)).ravel()
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        return Sample(rows[first], np.bincount(group, self.weights))


def pool_size(rows: Rows | Shape, n_clusters: int) -> int:
    """Return how many rows the driver may hold for the search."""
    size = int(np.clip(_POOL_VALUES // rows.n_columns, *_POOL_ROWS))
    return max(size, _LEAST_ROWS_PER_CLUSTER * n_clusters)


def draw_pool(
    runtime: Runtime, rows: Rows, weights: Array | None, size: int, seed: int
) -> tuple[Sample, tuple[float, float]]:
    """Return about `size` rows in random order, so that any head is a sample too.

    The same pass finds the least and the greatest value of all rows.
    """
    rng = generator(seed, "pool")
    if weights is None:
        size = min(size, rows.n_rows)
        # One row from each stretch: no array of all row numbers is needed.
        edges = np.arange(size + 1) * rows.n_rows // size
        numbers, shares = rng.integers(edges[:-1], edges[1:]), np.ones(size)
    elif np.count_nonzero(weights) <= size:
        (numbers,) = np.nonzero(weights)
        shares = weights[numbers]
    else:
        mass = np.cumsum(weights)
        marks = (np.arange(size) + rng.random(size)) * (mass[-1] / size)
        numbers, repeats = np.unique(np.searchsorted(mass[:-1], marks, "right"), return_counts=True)
        shares = repeats.astype(np.float64)
    wanted = Blocks(np.split(numbers, np.searchsorted(numbers, rows.bounds[1:-1])))
    found = runtime.map(_taken, rows.blocks, rows.starts, wanted)
    parts, least, greatest = zip(*found, strict=True)
    order = rng.permutation(len(numbers))
    values = stack(parts)[order]
    values = values if isinstance(values, np.ndarray) else values.toarray()
    return Sample(values, shares[order]), (min(least), max(greatest))


def _taken(block: Any, start: int, numbers: Array) -> tuple[Matrix, float, float]:
    return block[numbers - start], float(block.min()), float(block.max())
