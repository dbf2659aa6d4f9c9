"""Partitions of low Potts energy, by the moves of the Louvain method (Blondel et al. 2008).

At resolution r, the energy is the weight cut plus r times the sum, over the pairs of nodes that
share a cluster, of the product of their masses.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.graphs import potts_kernels as kernels
from scaleclust.graphs.kernels import Csr
from scaleclust.graphs.potts_kernels import Totals
from scaleclust.kernels.partitions import renumbered


class PottsGraph(NamedTuple):
    """A graph that one process holds. Its nodes are visited in their order."""

    edges: Csr
    masses: Array
    rows: Array
    """float64: how many input rows each node stands for."""

    @property
    def singletons(self) -> Array:
        return np.arange(len(self.masses), dtype=np.int32)

    def totals(self, labels: Array) -> Totals:
        return Totals(np.bincount(labels, self.masses), np.bincount(labels, self.rows))

    def contracted(self, labels: Array) -> "PottsGraph":
        """Return the graph of the clusters."""
        return PottsGraph(kernels.contracted(self.edges, labels), *self.totals(labels))

    def within(self, labels: Array) -> "PottsGraph":
        """Return the graph with no edge between clusters."""
        return self._replace(edges=kernels.within(self.edges, labels))

    def moved(self, labels: Array, resolution: float, least_rows: int = 0) -> Array:
        """Move single nodes between the clusters, none of which shrinks below `least_rows`."""
        labels = labels.copy()
        nodes, clusters = Totals(self.masses, self.rows), self.totals(labels)
        kernels.move_nodes(
            self.edges, nodes, labels, clusters, self.singletons, resolution, float(least_rows)
        )
        advance(edges=len(self.edges.columns))
        return renumbered(labels)

    def merged(self, resolution: float) -> Array:
        """Group the nodes, then the groups, and so on while that lowers the energy."""
        labels, graph = self.singletons, self
        while (groups := graph.moved(graph.singletons, resolution)).max() + 1 < len(groups):
            labels, graph = groups[labels], graph.contracted(groups)
        return labels


def sweep(graph: PottsGraph, resolutions: Iterable[float]) -> Iterator[tuple[Array, PottsGraph]]:
    """Yield labels and their clusters' graph at falling resolutions, each made from the last.

    Where no clusters merge, the same two objects come again.
    """
    labels, clusters = graph.singletons, graph
    for resolution in resolutions:
        groups = clusters.merged(resolution)
        if groups.max() + 1 < len(groups):
            labels = graph.moved(groups[labels], resolution)
            clusters = graph.contracted(labels)
        yield labels, clusters
