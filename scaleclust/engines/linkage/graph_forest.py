"""Core radii and the minimum spanning forest of a neighbour graph, block by block."""

from functools import cached_property

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.linkage import forest_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.basins import Basins
from scaleclust.engines.linkage.flat_kernels import commonest_labels
from scaleclust.engines.linkage.forests import Passes
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.runtime import Blocks, Runtime

_VOTES = 5


class LocalGraph:
    """A graph whose blocks number their own nodes first, and then the others that they list."""

    def __init__(self, runtime: Runtime, graph: NeighborGraph) -> None:
        self._runtime, self._graph = runtime, graph

    @cached_property
    def _localised(self) -> tuple[Blocks, Blocks]:
        return self._graph.localised(self._runtime)

    def core_radii(self, counts: Array, min_samples: int) -> Array:
        with self._runtime.stage("radii", self._graph.n_nodes):
            blocks = (self._localised[0], self._local(counts))
            return stack(self._runtime.map(_block_radii, *blocks, min_samples))

    def forest(self, radii: Array, alpha: float, extra: Edges) -> tuple[Basins, Passes]:
        """Return the forest under the weights max(r_k(i), r_k(j), distance / alpha).

        It may also use the `extra` edges. Its passes are sorted.
        """
        runtime, graph = self._runtime, self._graph
        with runtime.stage("forests", graph.n_nodes):
            blocks = (*self._localised, self._local(radii))
            basins = Basins.of(stack(runtime.map(_block_ascents, *blocks, alpha)), radii)
            count = len(basins.modes)
            # A block's lists seldom reach more basins than it has nodes.
            most_passes = min(count, int(np.diff(graph.bounds).max()))
            parts = runtime.keep(
                _block_passes,
                *(*blocks, self._local(basins.of_node), alpha),
                nbytes=len(graph.lists) * most_passes * forests.PASS_BYTES,
            )
        with runtime.stage("reduce"):
            known = basins.passes(extra)
            return basins, forests.reduce_forests(runtime, parts, most_passes, count, known)

    def vote(self, labels: Array, is_free: Array) -> Array:
        """Let each free node take the commonest label among its neighbours, a few times over."""
        free = Blocks.split(is_free, self._graph.bounds)
        for _ in range(_VOTES if is_free.any() else 0):
            blocks = (self._localised[0], self._local(labels), free)
            labels = stack(self._runtime.map(_block_vote, *blocks))
        return labels

    def _local(self, values: Array) -> Blocks:
        return Blocks.on_driver(np.take, values, self._localised[1])


def _block_radii(lists: Lists, counts: Array, min_samples: int) -> Array:
    advance(rows=len(lists.nodes))
    return kernels.core_radii(lists, counts[: len(lists.nodes)], counts, min_samples)


def _block_vote(lists: Lists, labels: Array, is_free: Array) -> Array:
    advance(edges=int(is_free.sum()) * lists.nodes.shape[1])
    return commonest_labels(lists.nodes, labels, is_free)


def _block_ascents(lists: Lists, nodes: Array, radii: Array, alpha: float) -> Array:
    advance(edges=lists.nodes.size)
    denser = kernels.ascents(lists, radii, alpha)
    return np.where(denser < 0, denser, nodes[denser])


def _block_passes(lists: Lists, nodes: Array, radii: Array, basins: Array, alpha: float) -> Passes:
    used, compact = np.unique(basins, return_inverse=True)
    compact = compact.astype(np.int32)
    edges = kernels.edges_between(lists, radii, alpha, compact)
    chosen = forests.spanning_edges(forests.renumbered(edges, compact), len(used))
    advance(rows=len(lists.nodes), edges=lists.nodes.size)
    edges = forests.take(edges, chosen)
    return Passes(*forests.renumbered(edges, basins), nodes[edges.sources], nodes[edges.targets])
