"""Core radii and the minimum spanning forest of a neighbour graph, block by block."""

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.linkage import forest_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.graphs.adjacency import with_halos
from scaleclust.graphs.kernels import Edges, localise
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.runtime import Blocks, Runtime


class LocalGraph:
    """A graph whose blocks number their own nodes first, and then the others that they list."""

    def __init__(self, runtime: Runtime, graph: NeighborGraph) -> None:
        self._runtime, self._graph = runtime, graph
        self._lists = graph.lists.apply(_local_lists, graph.first_nodes)
        with runtime.stage("radii"):
            self._halos = runtime.map(_halo, graph.lists, graph.first_nodes)

    def core_radii(self, min_samples: int) -> Array:
        counts = self._local(self._graph.counts)
        with self._runtime.stage("radii", self._graph.n_nodes):
            return stack(self._runtime.map(_block_radii, self._lists, counts, min_samples))

    def some_distances(self, count: int) -> Array:
        """Return the listed distances of about `count` evenly spaced nodes."""
        step = max(self._graph.n_nodes // count, 1)
        with self._runtime.stage("radii"):
            return stack(self._runtime.map(_every, self._graph.lists, step))

    def forest(self, radii: Array, alpha: float, extra: Edges) -> Edges:
        """Return the sorted forest under the weights max(r_k(i), r_k(j), distance / alpha).

        It may also use the `extra` edges.
        """
        runtime, graph = self._runtime, self._graph
        sizes = np.diff(graph.bounds) + [len(halo) for halo in self._halos]
        with runtime.stage("forests", graph.n_nodes):
            parts = runtime.keep(
                _block_forest,
                *(self._lists, graph.first_nodes, Blocks(self._halos), self._local(radii), alpha),
                nbytes=sizes.sum() * forests.EDGE_BYTES,
            )
        with runtime.stage("reduce"):
            return forests.reduce_forests(runtime, parts, int(sizes.max()), graph.n_nodes, extra)

    def _local(self, values: Array) -> Blocks:
        return with_halos(values, self._graph.bounds, self._halos)


def _block_radii(lists: Lists, counts: Array, min_samples: int) -> Array:
    advance(rows=len(lists.nodes))
    return kernels.core_radii(lists, counts[: len(lists.nodes)], counts, min_samples)


def ascent_edges(lists: Lists, radii: Array, alpha: float) -> Edges:
    denser = kernels.ascents(lists, radii, alpha)
    sources = np.flatnonzero(denser >= 0).astype(np.int32)
    return Edges(sources, denser[sources], radii[sources])


def _localised(lists: Lists, first_node: int) -> tuple[Lists, Array]:
    nodes = lists.nodes.copy()
    outside = np.count_nonzero((nodes < first_node) | (nodes >= first_node + len(nodes)))
    table = np.full(2 ** int(1.5 * outside + 1).bit_length(), -1, np.int32)
    return Lists(nodes, lists.distances), localise(nodes.ravel(), first_node, len(nodes), table)


def _local_lists(lists: Lists, first_node: int) -> Lists:
    return _localised(lists, first_node)[0]


def _every(lists: Lists, step: int) -> Array:
    return lists.distances[::step].copy()


def _halo(lists: Lists, first_node: int) -> Array:
    return _localised(lists, first_node)[1].copy()


def _block_forest(lists: Lists, first_node: int, halo: Array, radii: Array, alpha: float) -> Edges:
    ascents = ascent_edges(lists, radii, alpha)
    basins, n_basins = forests.components(ascents, len(radii))
    passes = kernels.edges_between(lists, radii, alpha, basins)
    chosen = forests.spanning_edges(forests.renumbered(passes, basins), n_basins)
    advance(rows=len(lists.nodes), edges=lists.nodes.size)
    numbers = np.append(np.arange(len(lists.nodes), dtype=np.int32) + first_node, halo)
    return forests.renumbered(forests.concatenate([ascents, forests.take(passes, chosen)]), numbers)
