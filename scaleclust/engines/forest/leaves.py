"""Coarsening the graph until one task can hold it. The groups of nodes that are left are leaves.

These are the finest levels of the sweep, made within blocks.
"""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, bounds_of, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest.contraction import contract
from scaleclust.engines.forest.graph_kernels import is_held_inside
from scaleclust.engines.forest.weights import WeightedGraph
from scaleclust.graphs.adjacency import Adjacency
from scaleclust.graphs.kernels import Csr, row_sums
from scaleclust.graphs.potts import PottsGraph
from scaleclust.graphs.potts_kernels import Totals, move_nodes
from scaleclust.kernels.partitions import renumbered
from scaleclust.runtime import Blocks, Runtime

FINEST = 2.0**-3
"""The resolution at which nodes begin to pair off."""
SWEPT_ENTRIES = 100_000
"""The sweep passes over the leaves' graph many times, so it has about this many entries."""
_SWEPT_SHARE = 0.08
"""Or this share of the whole graph's, if that is more."""
_FAINTEST = 2.0**-9
"""Only the need to fit one block takes the leaves below this resolution."""
_JOINED_ENTRIES = 500_000
"""Enough for any graph that the search makes exactly, at the default number of neighbours."""
_RESOLUTION_STEP = 4
_STALLED_SHARE = 0.5
_BYTES_PER_ENTRY = 48


class Leaves(NamedTuple):
    graph: PottsGraph
    nodes: Array
    """float64: how many nodes each leaf has."""
    volumes: Array
    resolution: float
    """The resolution at which they were formed."""

    @classmethod
    def of_nodes(cls, edges: Csr) -> "Leaves":
        degrees, ones = row_sums(edges).astype(float), np.ones(len(edges.indptr) - 1)
        return cls(PottsGraph(edges, masses_of(degrees), ones), ones, degrees, FINEST)

    def contracted(self, labels: Array) -> "Leaves":
        nodes, volumes = np.bincount(labels, self.nodes), np.bincount(labels, self.volumes)
        return Leaves(self.graph.contracted(labels), nodes, volumes, self.resolution)


def masses_of(degrees: Array) -> Array:
    """With these masses the energy scales with the weights, so one resolution suits any density."""
    return np.sqrt(degrees, dtype=float)


class _Stage(NamedTuple):
    adjacency: Adjacency
    leaf_of_node: Array
    masses: Array
    resolution: float


def coarsen(
    runtime: Runtime, weighted: WeightedGraph, counts: Array, least_leaves: int = 1
) -> tuple[Array, Blocks]:
    """Return each node's leaf, and one block that holds the `Leaves`.

    Nodes are grouped within blocks, which are contracted and joined, again and again.
    """
    fine, priorities = weighted.adjacency, weighted.bandwidths
    most_entries = max(SWEPT_ENTRIES, _SWEPT_SHARE * fine.entries.sum())
    with runtime.stage("leaves", fine.n_nodes):
        stage = _Stage(
            fine, np.arange(fine.n_nodes, dtype=np.int32), masses_of(fine.degrees), FINEST
        )
        if fine.entries.sum() <= _JOINED_ENTRIES:
            # Where blocks end depends on the order of the rows, and which node is densest does not.
            ranks = np.argsort(np.argsort(priorities, kind="stable")).astype(np.int32)
            stage, priorities = _joined(runtime, stage, ranks), np.sort(priorities)
        while len(stage.adjacency.blocks) > 1 or (
            stage.adjacency.entries.sum() > most_entries and stage.resolution > _FAINTEST
        ):
            coarser = _grouped(runtime, stage, priorities)
            if coarser.adjacency.n_nodes < least_leaves:
                break
            stage, priorities = coarser, np.arange(coarser.adjacency.n_nodes)
        if len(stage.adjacency.blocks) > 1:
            needed = _BYTES_PER_ENTRY * stage.adjacency.entries.sum()
            runtime.require(needed, "Making so many clusters", "Ask for fewer.")
            stage = _joined(runtime, stage, np.arange(len(stage.masses), dtype=np.int32))
        rows, nodes, volumes = (
            np.bincount(stage.leaf_of_node, values).astype(float)
            for values in (counts, None, fine.degrees)
        )
        graph = stage.adjacency.blocks.apply(PottsGraph, stage.masses, rows)
        return stage.leaf_of_node, graph.apply(Leaves, nodes, volumes, stage.resolution)


def _joined(runtime: Runtime, stage: _Stage, numbers: Array) -> _Stage:
    """Return the graph as one block, with its nodes numbered anew."""
    adjacency, masses = (
        contract(runtime, stage.adjacency, numbers),
        np.bincount(numbers, stage.masses),
    )
    return _Stage(adjacency, numbers[stage.leaf_of_node], masses, stage.resolution)


def _grouped(runtime: Runtime, stage: _Stage, priorities: Array) -> _Stage:
    adjacency, resolution = stage.adjacency, stage.resolution / _RESOLUTION_STEP
    groups = runtime.map(
        _group_block,
        *(adjacency.blocks, adjacency.own(stage.masses), adjacency.own(priorities), resolution),
    )
    bounds = bounds_of(int(block.max()) + 1 for block in groups)
    group = stack(block + np.int32(first) for block, first in zip(groups, bounds, strict=False))
    del groups
    # Nodes that are tied to another block can go on only once blocks join.
    least_joined = 2 if bounds[-1] > _STALLED_SHARE * len(group) else 1
    coarser = contract(runtime, adjacency, group, bounds, least_joined)
    return _Stage(coarser, group[stage.leaf_of_node], np.bincount(group, stage.masses), resolution)


def _group_block(block: Csr, masses: Array, priorities: Array, resolution: float) -> Array:
    """Nodes move densest first. One whose weight lies mostly outside the block stays alone."""
    n_nodes, order = len(masses), np.argsort(priorities).astype(np.int32)
    is_free = is_held_inside(block)
    # The others and the halo are one cluster, too heavy to join.
    labels = np.full(block.columns.max(initial=n_nodes) + 1, n_nodes, np.int32)
    labels[:n_nodes][is_free] = np.flatnonzero(is_free)
    clusters = Totals(np.append(masses, np.inf), np.ones(n_nodes + 1))
    nodes = Totals(masses, np.ones(n_nodes))
    move_nodes(block, nodes, labels, clusters, order[is_free[order]], resolution, 0.0)
    advance(rows=n_nodes, edges=len(block.columns))
    group = np.empty(n_nodes, np.int32)
    group[order] = renumbered(np.where(is_free, labels[:n_nodes], np.arange(n_nodes))[order])
    return group
