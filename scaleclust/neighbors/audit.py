"""The true neighbours of a sample of nodes: they set the search's effort and measure its recall."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scaleclust.core import events
from scaleclust.core.arrays import Array, Matrix, block_of
from scaleclust.kernels import kmeans
from scaleclust.neighbors import kernels
from scaleclust.neighbors.cells import Reach, search_cells
from scaleclust.neighbors.exact import exact_lists, is_dense_euclidean
from scaleclust.neighbors.kernels import Cells, Lists
from scaleclust.neighbors.shards import Shards
from scaleclust.runtime import Runtime

_TIE = 1e-5


@dataclass(frozen=True)
class Audit:
    nodes: Array
    rows: Any
    truth: Lists
    home_radii: Array
    """The radius of each node's list within its own shard."""
    reach: Reach
    """Filled in for dense Euclidean rows alone."""

    @classmethod
    def run(
        cls, runtime: Runtime, shards: Shards, nodes: Array, rows: Matrix, metric: str, width: int
    ) -> "Audit":
        truth = kernels.empty_lists(len(nodes), width)
        radii, to_centre, cell_radii = np.zeros((3, len(nodes)), np.float32)
        everyone = np.arange(len(nodes))
        with runtime.stage("audit", int(shards.bounds[-1])):
            for found, home, reach in runtime.stream(
                _search_shard, shards.cells, shards.first_nodes, nodes, rows, metric, width
            ):
                kernels.merge_into(truth, everyone, found)
                radii[home] = found.distances[home, -1]
                to_centre[home], cell_radii[home] = reach
        return cls(nodes, rows, truth, radii, Reach(to_centre, cell_radii))

    def recall(self, distances: Array) -> float:
        """Return the share of the nodes' listed distances that a true neighbour could have."""
        return float(np.mean(distances <= self.truth.distances[:, -1:] * (1 + _TIE)))

    def visit_gaps(self, shards: Shards, most_visits: int, *, by_radius: bool) -> Array:
        """Return, the least gap at which each node visits each shard: (nodes, shards)."""
        gaps = shards.regions.gaps(self.rows, self.home_radii if by_radius else None).T.copy()
        gaps[np.arange(len(gaps)), block_of(shards.bounds, self.nodes)] = -1
        gaps[gaps.argsort(axis=1).argsort(axis=1) > most_visits] = np.inf
        return np.maximum(gaps, 0)

    def at_neighbors(self, shards: Shards, per_shard: Array) -> Array:
        return np.take_along_axis(per_shard, block_of(shards.bounds, self.truth.nodes), axis=1)

    def spreads(self, shards: Shards, visited: Array) -> tuple[Array, Array, Array]:
        """Return the least spread that finds each true neighbour, and what spreads cost.

        The cost is a rising list of spreads, and the rows that a node is compared with at each.
        """
        needed = np.full(self.truth.nodes.shape, np.inf)
        levels = np.append(0, np.geomspace(1e-3, 1e3, 256))
        compared = np.zeros(len(levels) + 1)
        for shard, (centres, sizes) in enumerate(
            zip(shards.cell_centres, shards.cell_sizes, strict=True)
        ):
            (visitors,) = np.nonzero(visited[:, shard])
            rows = self.rows[visitors].astype(np.float64)
            distances = kmeans.centre_scores(rows, centres.astype(np.float64))
            distances += kmeans.squared_norms(rows) - self.reach.to_centre[visitors]
            spreads = np.maximum(distances, 0).T / np.maximum(
                self.reach.radius[visitors, None], 1e-30
            )
            spreads[np.arange(len(rows)), distances.argmin(axis=0)] = 0
            weights = np.broadcast_to(sizes, spreads.shape).ravel()
            compared += np.bincount(
                np.searchsorted(levels, spreads.ravel()), weights, len(compared)
            )
            local = self.truth.nodes[visitors] - shards.bounds[shard]
            visitor, slot = np.nonzero((local >= 0) & (local < sizes.sum()))
            cell = np.searchsorted(np.cumsum(sizes), local[visitor, slot], "right")
            needed[visitors[visitor], slot] = spreads[visitor, cell]
        return needed, levels, np.cumsum(compared)[:-1] / len(self.nodes)


def _search_shard(
    cells: Cells, first_node: int, nodes: Array, rows: Any, metric: str, width: int
) -> tuple[Lists, Array, Reach]:
    n_rows = cells.rows.shape[0]
    at_home = (nodes >= first_node) & (nodes < first_node + n_rows)
    own = np.where(at_home, nodes - first_node, -1).astype(np.int32)
    found = exact_lists(metric, cells, rows, own, width)
    found.nodes[found.nodes >= 0] += first_node
    reach = Reach(*np.zeros((2, at_home.sum()), np.float32))
    if is_dense_euclidean(metric, rows):
        lists = kernels.empty_lists(int(at_home.sum()), width + 1)
        reach = search_cells(cells, rows[at_home], own[at_home], lists, 0.0)
    events.advance(rows=n_rows)
    return found, at_home, reach
