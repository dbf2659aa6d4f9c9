"""Shortlisting wide rows by their shadows: their coordinates along the data's main axes."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.kmeans import squared_norms
from scaleclust.neighbors import kernels
from scaleclust.neighbors.kernels import Cells, Lists
from scaleclust.preprocessing.fence import without_far_rows

_LEAST_COLUMNS = 256
_COLUMNS_PER_AXIS = 5
_LEAST_EXPLAINED = 0.9
_FITTED_ROWS = 2048
_SHORTLIST_FACTOR = 2
# What the axes leave out of two near rows is partly alike, so only this share is a gap.
_UNSHARED = 0.5


def main_axes(sample: Array, rng: np.random.Generator) -> Array | None:
    """Return a few orthonormal axes that hold nearly all of the variance, if there are such."""
    if sample.shape[1] < _LEAST_COLUMNS:
        return None
    sample = without_far_rows(sample[:_FITTED_ROWS])
    held_out, fitted = np.split(sample, [len(sample) // 8])
    axes = fitted.T @ rng.standard_normal(
        (len(fitted), sample.shape[1] // _COLUMNS_PER_AXIS), np.float32
    )
    axes = np.linalg.qr(fitted.T @ (fitted @ np.linalg.qr(axes)[0]))[0]
    explained = squared_norms(held_out @ axes).sum() / squared_norms(held_out).sum()
    return axes if explained >= _LEAST_EXPLAINED else None


class Shadows(NamedTuple):
    """A row's last coordinate stands for what the axes leave out of it. A query's is zero."""

    axes: Array
    cells: Cells

    @classmethod
    def cast(cls, cells: Cells, axes: Array) -> "Shadows":
        rows = _project(cells.rows, axes)
        left_out = np.maximum(squared_norms(cells.rows) - squared_norms(rows), 0)
        rows[:, -1] = np.sqrt(_UNSHARED * left_out)
        return cls(axes, Cells(rows, _project(cells.centres, axes), cells.bounds))

    def search(self, queries: Array, own: Array, lists: Lists, cells: Cells, probes: Array) -> None:
        """Do as `search_cell`, but measure only the rows whose shadows are nearest."""
        shadows = self.cells.rows[own] if own.min() >= 0 else _project(queries, self.axes)
        shadows[:, -1] = 0
        width = _SHORTLIST_FACTOR * lists.nodes.shape[1]
        shortlists = kernels.empty_lists(len(queries), width, lists.distances[:, -1])
        kernels.search_cell(shadows, own, shortlists, self.cells, probes)
        kernels.remeasure(queries, cells.rows, shortlists)
        np.square(shortlists.distances, out=shortlists.distances)
        kernels.merge_into(lists, np.arange(len(queries)), shortlists)


def _project(rows: Array, axes: Array) -> Array:
    return rows @ np.pad(axes, ((0, 0), (0, 1)))
