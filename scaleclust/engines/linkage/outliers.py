"""Exact neighbours for the sparsest nodes of an approximate graph.

Recall is an average. The misses gather at outliers, whose radii are also the tree's greatest.
"""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.engines.linkage import forest_kernels, forests
from scaleclust.engines.linkage.nodes import Nodes, Points
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.exact import flat_lists
from scaleclust.neighbors.kernels import Lists, empty_lists, merge_into
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.runtime import Runtime

_TIMES_THE_MEDIAN = 2
_MOST_NODES = 8192


def outliers(nodes: Nodes) -> Array:
    lengths = as_lengths(nodes.weigh.space.metric, nodes.radii)
    return np.flatnonzero(lengths > _TIMES_THE_MEDIAN * np.median(lengths)).astype(np.int32)


def remeasured(
    runtime: Runtime, nodes: Nodes, counts: Array, min_samples: int, width: int
) -> tuple[Array, Edges]:
    """Return the radii, with the outliers' true ones, and the edges to the outliers' neighbours."""
    space, alpha = nodes.weigh
    far = outliers(nodes)
    far = np.sort(far[forests.rising_order(nodes.radii[far])[-_MOST_NODES:]])
    if not len(far):
        return nodes.radii, forests.NO_EDGES
    lists = empty_lists(len(far), width)
    with runtime.stage("outliers", len(nodes)):
        arguments = (nodes.fetch(runtime, far), space.search_metric, width)
        for found in runtime.stream(_nearest_in_block, nodes.blocks, *arguments):
            merge_into(lists, np.arange(len(far)), found)
    lists = Lists(lists.nodes, space.in_metric_units(lists.distances))
    radii = nodes.radii.copy()
    radii[far] = forest_kernels.core_radii(lists, counts[far], counts, min_samples)
    return radii, forests.listed_edges(far, lists, radii, alpha)


def _nearest_in_block(points: Points, queries: Points, metric: str, width: int) -> Lists:
    own = np.full(len(queries.nodes), -1, np.int32)
    (here,) = np.nonzero(np.isin(points.nodes, queries.nodes))
    own[np.searchsorted(queries.nodes, points.nodes[here])] = here
    found = flat_lists(metric, points.rows, queries.rows, own, width)
    advance(rows=len(points.nodes))
    return Lists(np.where(found.nodes < 0, found.nodes, points.nodes[found.nodes]), found.distances)
