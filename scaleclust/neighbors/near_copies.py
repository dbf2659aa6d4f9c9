"""Rows far nearer to each other than chance allows. They crowd other rows out of the lists."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scaleclust.core.arrays import Array, stack
from scaleclust.kernels.partitions import renumbered
from scaleclust.neighbors.dimension import dimension_of, middle_ratios
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.runtime import Rows, Runtime

_BY_CHANCE = 1e-4
_NEAR = 0.1
_VERY_NEAR = 3e-3
"""Of the usual radius. Rows this near are copies even where they could pass for a cluster."""
_LEAST_CLUSTER = 5
# Below these shares, a second search is not worth its time.
_SHARE_OF_LISTS = 0.02
_SHARE_IN_PEAKS = 0.002


class Nearness(NamedTuple):
    """Near copies come before a gap in a row's list, and are as far within the usual radius.

    By chance, in d dimensions, r_j is under x r_(j+1) with probability x^(j d).
    """

    ratios: Array
    """The x of each place in a list. The last has no gap to show, so it must be very near."""
    usual_radius: float

    @classmethod
    def of(cls, distances: Array, metric: str, *, avoid_peaks: bool = False) -> "Nearness | None":
        """Judge by some nodes' lists. None means that near copies are too few to matter.

        With `avoid_peaks`, a few groups matter too if they are large enough to be clusters.
        """
        lengths, width = as_lengths(metric, distances), distances.shape[1]
        if width < 2 or not np.isfinite(lengths).all():
            return None
        powers = np.arange(1, width + 1) * dimension_of(middle_ratios(lengths), width)
        ratios = np.minimum(_BY_CHANCE ** (1 / powers), _NEAR)
        ratios[-1] = min(ratios[-1], _VERY_NEAR)
        nearness = cls(ratios, float(np.median(lengths[:, -1])))
        marks = nearness.marks(lengths)
        has_peaks = np.mean(marks.sum(axis=1) + 1 >= _LEAST_CLUSTER) > _SHARE_IN_PEAKS
        return nearness if marks.mean() > _SHARE_OF_LISTS or (avoid_peaks and has_peaks) else None

    def marks(self, lengths: Array) -> Array:
        lengths = lengths[:, : len(self.ratios)]
        following = np.pad(lengths[:, 1:], ((0, 0), (0, 1)), constant_values=np.inf)
        is_gap = lengths < self.ratios * np.minimum(following, self.usual_radius)
        return np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]


class Groups(NamedTuple):
    """Rows with their copies and near copies."""

    first_rows: Array
    group_of_row: Array

    @classmethod
    def of(cls, runtime: Runtime, graph: NeighborGraph, nearness: Nearness) -> "Groups | None":
        """Return None if no near copies are left once the tight clusters are set aside."""
        group = _components(runtime, graph, nearness)
        if np.median(np.bincount(group)) >= _LEAST_CLUSTER:
            strict = nearness._replace(ratios=np.minimum(nearness.ratios, _VERY_NEAR))
            group = _components(runtime, graph, strict)
        # A large group is a cluster however tight it is, and may have clusters within it.
        is_large = np.bincount(group)[group] > max(graph.n_nodes**0.5, 2 * graph.width)
        group = renumbered(np.where(is_large, graph.n_nodes + np.arange(graph.n_nodes), group))
        if not graph.width < (n_groups := group.max() + 1) < graph.n_nodes:
            return None
        first = np.full(n_groups, len(graph.node_of_row), np.int32)
        np.minimum.at(first, group, graph.first_rows())
        ranks = np.argsort(np.argsort(first)).astype(np.int32)
        return cls(np.sort(first), ranks[group][graph.node_of_row])

    def distinct(self, runtime: Runtime, rows: Rows) -> Rows:
        """Return the first row of each group. Later checkpoints are of those alone."""
        runtime.depend_on("without near copies")
        is_first = np.zeros(rows.n_rows, bool)
        is_first[self.first_rows] = True
        return replace(rows.where(is_first), fingerprint=rows.fingerprint)

    def expanded(self, graph: NeighborGraph) -> NeighborGraph:
        """Return the graph of the `distinct` rows as one of all, in which each group is a node."""
        counted = {"rows": len(self.group_of_row), "near_copies_count_once": True}
        node_of_row = graph.node_of_row[self.group_of_row]
        return replace(graph, node_of_row=node_of_row, diagnostics=graph.diagnostics | counted)


def _components(runtime: Runtime, graph: NeighborGraph, nearness: Nearness) -> Array:
    parts = runtime.map(_near_pairs, graph.lists, graph.first_nodes, graph.metric, nearness)
    pairs, shape = stack(parts).T, (graph.n_nodes, graph.n_nodes)
    edges = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=shape)
    return connected_components(edges, directed=False)[1]


def _near_pairs(lists: Lists, first_node: int, metric: str, nearness: Nearness) -> Array:
    nodes, slots = np.nonzero(nearness.marks(as_lengths(metric, lists.distances)))
    return np.column_stack([first_node + nodes, lists.nodes[nodes, slots]]).astype(np.int32)
