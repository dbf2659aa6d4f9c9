"""What the decision needs of the rows themselves, beyond their graph. A result stores it."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, generator, spans
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.forest.clouds import principal_spreads
from scaleclust.engines.forest.tree import Tree
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.metrics import pairwise_distances
from scaleclust.neighbors.regions import Sketch
from scaleclust.runtime import Rows, Runtime

_SPREAD_SAMPLE = 512
_LINK_SAMPLE = 2048
_MOST_TARGETS = 4096
_AT_ONCE = 1024


class Layout(NamedTuple):
    leaf_of_node: Array
    in_largest_part: Array
    """For each leaf."""
    components: Array
    """Each leaf's connected component."""


class Geometry(NamedTuple):
    spreads: Array
    """The standard deviations of the largest part, along its principal axes."""
    links: Array
    """(components - 1, 2): nodes that join the components, in the order in which to do so."""

    @classmethod
    def measure(
        cls, runtime: Runtime, rows: Rows, graph: NeighborGraph, layout: Layout
    ) -> "Geometry":
        leaf_of_node, first_rows = layout.leaf_of_node, graph.first_rows()
        in_part = _by_leaf(leaf_of_node, layout.in_largest_part, _SPREAD_SAMPLE)
        if not layout.components.any():
            sample = rows.take(runtime, first_rows[in_part])
            return cls(principal_spreads(sample, graph.metric), np.empty((0, 2), np.int32))
        nodes, component, sizes = _representatives(layout)
        sample = rows.take(runtime, first_rows[np.append(in_part, nodes)])
        spreads = principal_spreads(sample[: len(in_part)], graph.metric)
        located = graph.space.prepare(sample[len(in_part) :])
        points = Sketch.fit(located, generator(0, "components"))(located)
        return cls(spreads, nodes[_links(points, component, sizes)].astype(np.int32))

    @classmethod
    def restore(cls, fitted: Clustering) -> "Geometry":
        arrays = fitted.arrays
        if "component_links" in arrays:
            return cls(arrays["principal_spreads"], arrays["component_links"])
        # Up to format 2, the tree joins the components, and nothing tells the rows' shape.
        spreads = np.ones(round(fitted.diagnostics["intrinsic_dimension"]))
        return cls(spreads, Tree.restore(arrays).links(arrays["tree_leaf_of_node"]))

    def arrays(self) -> dict[str, Array]:
        return {"principal_spreads": self.spreads, "component_links": self.links}


def _by_leaf(leaf_of_node: Array, is_eligible: Array, count: int) -> Array:
    """Return an even sample of the nodes of some leaves, in an order that the data give."""
    (nodes,) = np.nonzero(is_eligible[leaf_of_node])
    nodes = nodes[:: len(nodes) // 2**16 + 1]
    return nodes[np.argsort(leaf_of_node[nodes])][:: (len(nodes) - 1) // count + 1]


def _representatives(layout: Layout) -> tuple[Array, Array, Array]:
    """Return a node of each component and a sample of all, sorted by their components' sizes.

    Also return each one's component, numbered from the largest, and those sizes.
    """
    leaf_of_node, _, components = layout
    sizes = np.bincount(components, np.bincount(leaf_of_node))
    one_each = np.empty(len(sizes), np.int32)
    one_each[components[leaf_of_node]] = np.arange(len(leaf_of_node), dtype=np.int32)
    nodes = np.union1d(one_each, _by_leaf(leaf_of_node, components >= 0, _LINK_SAMPLE))
    by_size = np.argsort(-sizes, kind="stable")
    component = np.argsort(by_size)[components[leaf_of_node[nodes]]]
    order = np.argsort(component, kind="stable")
    return nodes[order], component[order], sizes[by_size]


def _links(points: Array, component: Array, sizes: Array) -> Array:
    """Link each component to the nearest point of a larger one, in the order of Ward's rule."""
    starts = np.searchsorted(component, np.arange(len(sizes)))
    nearest, gaps = np.zeros(len(points), int), np.full(len(points), np.inf)
    for span in spans(starts[1] + even_bounds(len(points) - starts[1], _AT_ONCE)):
        targets = slice(min(starts[component[span][-1]], _MOST_TARGETS))
        distances = pairwise_distances("euclidean", points[span], points[targets])
        distances[component[span, None] <= component[targets]] = np.inf
        nearest[span], gaps[span] = distances.argmin(axis=1), distances.min(axis=1)
    sources = np.lexsort((gaps, component))[starts[1:]]
    sources = sources[np.argsort(gaps[sources] ** 2 * sizes[1:], kind="stable")]
    return np.column_stack([sources, nearest[sources]])
