"""The part of a spanning tree that needs no search, and the far smaller part that does.

Most nodes have a denser neighbour, and the edge to it lies in the tree whatever else is found.
Those ascents divide the nodes into basins, so all later work is on the passes between basins.
"""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.forests import Passes
from scaleclust.graphs.kernels import Edges


class Basins(NamedTuple):
    denser: Array
    """The node to which each node ascends, or -1."""
    of_node: Array
    modes: Array
    """The densest node of each basin."""

    @classmethod
    def of(cls, denser: Array, radii: Array) -> "Basins":
        of_node, _ = forests.components(ascent_edges(denser, radii), len(denser))
        modes = np.flatnonzero(denser < 0).astype(np.int32)
        return cls(denser, of_node, modes[forests.rising_order(of_node[modes])])

    def passes(self, edges: Edges) -> Passes:
        return Passes.of(edges, self.of_node)

    def edges(self, passes: Passes, radii: Array) -> Edges:
        """Return the sorted forest of all nodes. Of equal edges, ascents come first."""
        edges = forests.concatenate([ascent_edges(self.denser, radii), passes.between_nodes])
        return forests.take(edges, forests.rising_order(edges.weights))


def ascent_edges(denser: Array, radii: Array) -> Edges:
    sources = np.flatnonzero(denser >= 0).astype(np.int32)
    return Edges(sources, denser[sources], radii[sources])
