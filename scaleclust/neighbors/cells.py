"""Cell search: each query is compared with the rows of the k-means cells near it."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, bounds_of, even_bounds, group_by, spans
from scaleclust.core.events import advance
from scaleclust.kernels import kmeans
from scaleclust.neighbors.kernels import Cells, Lists, search_cell
from scaleclust.neighbors.shadows import Shadows
from scaleclust.preprocessing.fence import without_far_rows

ROWS_PER_CELL = 256
_SAMPLE_PER_CELL = 28
_QUERY_BATCH = 16384
_ROUNDING = 4e-6


class Reach(NamedTuple):
    """A query probes each cell whose centre's squared distance is at most `limit`."""

    to_centre: Array
    """The squared distance to the nearest centre."""
    radius: Array
    """The squared radius of the query's list after probing that cell alone."""

    def limit(self, spread: float) -> Array:
        """A query with a wide list, or near a cell's edge, has more cells to fear."""
        if spread == np.inf:
            return np.full_like(self.radius, np.inf)
        return self.to_centre + np.float32(max(spread, 1e-9)) * self.radius


def sort_into_cells(points: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return the order that sorts points by cell, the cells' centres, and their bounds."""
    n_cells = max(len(points) // ROWS_PER_CELL, 1)
    sample = points[rng.choice(len(points), min(_SAMPLE_PER_CELL * n_cells, len(points)), False)]
    origin = without_far_rows(sample).mean(axis=0)
    centres = kmeans.balanced_centres(sample - origin, n_cells, 4, rng) + origin
    members = group_by(kmeans.nearest_centres(points, centres), n_cells)
    filled = [cell for cell, rows in enumerate(members) if len(rows)]
    return np.concatenate(members), centres[filled], bounds_of(len(members[c]) for c in filled)


def search_cells(
    cells: Cells,
    queries: Array,
    own: Array,
    lists: Lists,
    extent: float | Array,
    axes: Array | None = None,
) -> Reach:
    """Improve lists of squared distances from each query's nearest cell, then from others.

    `extent` is a spread for `Reach.limit`, or else each query's limit. `own` is each query's
    position among the cells' rows, or -1. With `axes`, the further cells are searched by `Shadows`.
    """
    search_further = search_cell if axes is None else Shadows.cast(cells, axes).search
    reach = Reach(np.empty(len(queries), np.float32), np.empty(len(queries), np.float32))
    for span in spans(even_bounds(len(queries), _QUERY_BATCH)):
        batch, found = queries[span], Lists(lists.nodes[span], lists.distances[span])
        scores, norms = kmeans.centre_scores(batch, cells.centres), kmeans.squared_norms(batch)
        nearest, least = kmeans.lowest_scores(scores)
        first_probes = nearest * np.int64(len(batch)) + np.arange(len(batch))
        search_cell(batch, own[span], found, cells, np.sort(first_probes))
        reach.to_centre[span], reach.radius[span] = least + norms, found.distances[:, -1]
        if isinstance(extent, np.ndarray):
            limit = extent[span]
        else:
            limit = Reach(reach.to_centre[span], reach.radius[span]).limit(extent)
        wanted = scores <= limit - np.float32(1 - _ROUNDING) * norms
        wanted.flat[first_probes] = False
        probes = np.flatnonzero(wanted)
        search_further(batch, own[span], found, cells, probes)
        advance(edges=found.nodes.size)
    return reach
