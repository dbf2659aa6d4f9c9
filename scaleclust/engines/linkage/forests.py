"""Minimum spanning forests as lists of edges, and their reduction across blocks.

The forest of a union of edges is the forest of the union of their forests.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans, stack_rows
from scaleclust.core.events import advance
from scaleclust.engines.linkage.forest_kernels import join, number_sets
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.kernels import Lists
from scaleclust.runtime import Blocks, Runtime
from scaleclust.runtime.sinks import same

EDGE_BYTES, PASS_BYTES = 12, 20
NO_EDGES = Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
_FAN_IN = 4
_MOST_EDGES_PER_TASK = 2**21


class Passes(NamedTuple):
    """Edges between sets of nodes, each with the two nodes at its ends."""

    sources: Array
    targets: Array
    weights: Array
    source_nodes: Array
    target_nodes: Array

    @classmethod
    def of(cls, edges: Edges, set_of_node: Array) -> "Passes":
        return cls(*renumbered(edges, set_of_node), edges.sources, edges.targets)

    @property
    def between_sets(self) -> Edges:
        return Edges(self.sources, self.targets, self.weights)

    @property
    def between_nodes(self) -> Edges:
        return Edges(self.source_nodes, self.target_nodes, self.weights)


Links = TypeVar("Links", bound=Edges | Passes)


def take(edges: Links, chosen: Array | slice) -> Links:
    return tuple.__new__(type(edges), (part[chosen] for part in edges))


def concatenate(parts: Iterable[Links]) -> Links:
    return stack_rows(list(parts) or [NO_EDGES])


def renumbered(edges: Edges, numbers: Array) -> Edges:
    return Edges(numbers[edges.sources], numbers[edges.targets], edges.weights)


def listed_edges(nodes: Array, lists: Lists, radii: Array, alpha: float) -> Edges:
    """Return the edges from a few nodes to all that they list."""
    sources, targets = np.repeat(nodes, lists.nodes.shape[1]), lists.nodes.ravel()
    weights = np.maximum(radii[sources], radii[targets])
    return Edges(sources, targets, np.maximum(weights, lists.distances.ravel() / np.float32(alpha)))


def rising_order(weights: Array) -> Array:
    """Return the stable order of float32 or int32 values that are not negative."""
    # Sorting integers that hold a weight's bits above its position is several times as fast.
    keys = np.empty((len(weights), 2), np.int32)
    keys[:, 0], keys[:, 1] = np.arange(len(weights), dtype=np.int32), weights.view(np.int32)
    keys.view("<i8").ravel().sort()
    return keys[:, 0].copy()


def singletons(n_nodes: int) -> Array:
    """Return the parents of disjoint sets of one node each."""
    return np.arange(n_nodes, dtype=np.int32)


def components(edges: Edges | Passes, n_nodes: int) -> tuple[Array, int]:
    """Return each node's connected component, and their number."""
    join(parents := singletons(n_nodes), edges.sources, edges.targets)
    return number_sets(parents)


def spanning_edges(edges: Edges | Passes, n_nodes: int) -> Array:
    """Return the positions of the minimum spanning forest's edges, lightest first (Kruskal).

    Of equal edges the earlier is preferred.
    """
    order = rising_order(edges.weights)
    return order[join(singletons(n_nodes), edges.sources[order], edges.targets[order])]


def merge(n_nodes: int, *parts: Links) -> Links:
    """Return the sorted minimum spanning forest of several lists of edges."""
    edges = concatenate(parts)
    advance(edges=len(edges.weights))
    if n_nodes <= 4 * len(edges.weights):
        return take(edges, spanning_edges(edges, n_nodes))
    # A task's memory must follow its edges, and not the number of all nodes.
    used, ends = np.unique(np.stack(edges[:2]), return_inverse=True)
    return take(edges, spanning_edges(Edges(*ends.astype(np.int32), edges.weights), len(used)))


def reduce_forests(
    runtime: Runtime, forests: Blocks, n_edges: int, n_nodes: int, known: Links
) -> Links:
    """Merge blocks of at most `n_edges` edges four at a time, and the last few on the driver.

    The driver adds the edges that it has `known`.
    """
    while len(forests) > _FAN_IN and _FAN_IN * n_edges <= _MOST_EDGES_PER_TASK:
        count = -(-len(forests) // _FAN_IN)
        # The last group is filled up with repeats, which change nothing.
        members = np.minimum(np.arange(count * _FAN_IN), len(forests) - 1).reshape(count, -1)
        n_edges = min(_FAN_IN * n_edges, n_nodes)
        groups = map(forests.select, members.T)
        nbytes = count * n_edges * sum(part.itemsize for part in known)
        forests = runtime.keep(merge, n_nodes, *groups, nbytes=nbytes)
    waiting = [known]
    for forest in runtime.stream(same, forests, each_bytes=n_edges * PASS_BYTES):
        waiting.append(forest)
        if sum(len(edges.weights) for edges in waiting) > 1.5 * n_nodes:
            waiting = [merge(n_nodes, *waiting)]
    return merge(n_nodes, *waiting)


def tiles(n_items: int, size: int) -> list[slice]:
    return spans(even_bounds(n_items, size))
