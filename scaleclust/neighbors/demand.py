"""What building a neighbour graph will take."""

from typing import Any

import numpy as np

from scaleclust.core.arrays import generator
from scaleclust.core.shape import Shape
from scaleclust.neighbors import effort, reference, regions
from scaleclust.neighbors.cells import ROWS_PER_CELL
from scaleclust.neighbors.exact import flat_lists
from scaleclust.neighbors.metrics import Space, is_euclidean
from scaleclust.neighbors.parameters import DEFAULT_NEIGHBORS, NeighborParameters
from scaleclust.runtime.forecast import Phase
from scaleclust.runtime.space import TASK_BYTES

_SAMPLED_NEIGHBORS, _SAMPLED_SHARDS = 10, 48


def list_bytes(shape: Shape, parameters: NeighborParameters) -> float:
    return 8 * shape.n_rows * ((parameters.n_neighbors or DEFAULT_NEIGHBORS) + 1)


def reference_bytes(shape: Shape) -> float:
    """The driver holds the reference rows as they were read and as they are prepared."""
    return 2 * min(
        reference.MOST_BYTES, 4 * shape.values_per_row * min(shape.n_rows, reference.MOST_ROWS)
    )


def graph_phases(shape: Shape, parameters: NeighborParameters) -> list[Phase]:
    if shape.has_graph:
        return []
    n, values, lists = shape.n_rows, shape.values_per_row, list_bytes(shape, parameters)
    largest, n_shards = _sharding(shape, parameters)
    rows, visits = n * (4 * values + 4), min(shape.visits, n_shards - 1, effort.MOST_VISITS)
    searched = n / n_shards + min(n / n_shards * visits, largest)
    compared = min(n, effort.MOST_COMPARISONS_PER_ROW, ROWS_PER_CELL * 2 ** (shape.dimension / 2.3))
    search = (n if parameters.recall == 1 else compared) * (values + 16) * 3e-11 + 2e-6 * (
        1 + visits
    )
    if shape.is_sparse:
        search = n / n_shards * (1 + visits) * (values + 40) * 8e-12
    if not is_euclidean(parameters.metric or "euclidean"):
        search = (values + 100) * 6e-7 * (1 + visits)
    placing = values * (25e-9 + 6e-11 * regions.count_regions(n_shards))
    return [
        Phase(driver=33 * n, serial_seconds=5e-8 * n, passes=3),
        Phase((rows, rows), 2 * rows / n_shards, 20 * n, n * placing),
        Phase(
            held=(rows, lists, visits * (rows + 8 * n), lists, visits * lists),
            task=TASK_BYTES / 2 * searched / largest,
            driver=16 * n,
            seconds=n * search,
            saved=lists,
        ),
    ]


def with_structure(shape: Shape, sample: Any, parameters: NeighborParameters) -> Shape:
    """Estimate the intrinsic dimension and the visits from a sample of the rows."""
    if sample.shape[0] <= 4 * _SAMPLED_NEIGHBORS or not (largest := float(abs(sample).max())):
        return shape._replace(dimension=min(shape.n_columns, 16), visits=1)
    rows = Space.fit("euclidean", sample, largest).prepare(sample)
    n_shards = min(_sharding(shape, parameters)[1], _SAMPLED_SHARDS)
    layout = regions.Regions.fit(rows, n_shards, generator(0, "plan"))
    points, homes = layout.sketch(rows), layout.homes(rows)
    own = np.arange(len(points), dtype=np.int32)
    nodes, distances = flat_lists("euclidean", points, points, own, _SAMPLED_NEIGHBORS)
    # Levina and Bickel's estimate.
    radii = distances[distances[:, 0] > 0]
    dimension = (radii.size - len(radii)) / max(np.log(radii[:, -1:] / radii).sum(), 1e-9)
    dimension = float(np.clip(dimension, 1, shape.n_columns))
    seen = np.sort(np.column_stack([homes, homes[nodes]]), axis=1)
    # Among all the rows, neighbours are nearer than in the sample, and so cross fewer borders.
    nearer = (len(points) / shape.n_rows) ** (1 / dimension)
    return shape._replace(
        dimension=dimension, visits=2 * nearer * np.count_nonzero(np.diff(seen)) / len(seen)
    )


def _sharding(shape: Shape, parameters: NeighborParameters) -> tuple[int, int]:
    largest = regions.largest_shard(
        shape.values_per_row, parameters.n_neighbors or DEFAULT_NEIGHBORS
    )
    is_cheap = is_euclidean(parameters.metric or "euclidean")
    return largest, regions.count_shards(shape.n_rows, largest, visits_are_cheap=is_cheap)
