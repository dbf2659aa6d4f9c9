"""Rows far nearer to each other than chance allows. Like copies, they make a peak of any row."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.linkage import forests
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.dimension import dimension_of, middle_ratios
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.runtime import Runtime

_BY_CHANCE = 1e-3
"""The share of rows that would have a neighbour so near by chance."""
_LARGEST_RATIO = 0.1
_NEGLIGIBLE_SHARE = 0.02


class Nearness(NamedTuple):
    """A near copy is within `ratio` of both a row's last neighbour and the usual last neighbour."""

    ratio: float
    usual_radius: float

    @classmethod
    def of(cls, lengths: Array) -> "Nearness | None":
        """Judge by some nodes' distances to their neighbours. None means too few to matter."""
        width = lengths.shape[1]
        if width < 2 or not np.isfinite(lengths).all():
            return None
        dimension = dimension_of(middle_ratios(lengths), width)
        ratio = min((_BY_CHANCE / width) ** (1 / dimension), _LARGEST_RATIO)
        nearness = cls(ratio, float(np.median(lengths[:, -1])))
        return nearness if nearness.marks(lengths)[:, 0].mean() > _NEGLIGIBLE_SHARE else None

    def marks(self, lengths: Array) -> Array:
        return lengths < self.ratio * np.minimum(lengths[:, -1:], self.usual_radius)


def first_of_groups(runtime: Runtime, graph: NeighborGraph, nearness: Nearness) -> Array:
    """Return, for each row, the first row among its copies and near copies."""
    parts = runtime.map(_near_edges, graph.lists, graph.first_nodes, graph.metric, nearness)
    group, n_groups = forests.components(forests.concatenate(parts), graph.n_nodes)
    first = np.full(n_groups, len(graph.node_of_row), np.int32)
    np.minimum.at(first, group, graph.first_rows())
    return first[group][graph.node_of_row]


def _near_edges(lists: Lists, first_node: int, metric: str, nearness: Nearness) -> Edges:
    nodes, slots = np.nonzero(nearness.marks(as_lengths(metric, lists.distances)))
    sources = (first_node + nodes).astype(np.int32)
    return Edges(sources, lists.nodes[nodes, slots], lists.distances[nodes, slots])
