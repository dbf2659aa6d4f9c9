"""From the leaves' clusters to the nodes': single nodes move, on the whole graph."""

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest.graph_kernels import leaves_after_moves
from scaleclust.engines.forest.leaves import masses_of
from scaleclust.graphs.adjacency import Adjacency
from scaleclust.graphs.kernels import Csr, row_sums
from scaleclust.graphs.potts_kernels import Totals, move_nodes
from scaleclust.runtime import Runtime


def refined_leaves(
    runtime: Runtime,
    adjacency: Adjacency,
    leaf_of_node: Array,
    counts: Array,
    *,
    labels: Array,
    resolution: float,
    least_rows: int,
) -> Array:
    """Return each node's leaf. A node moves to a leaf of its new cluster, so levels stay nested."""
    before = labels[leaf_of_node]
    clusters = Totals(
        np.bincount(before, masses_of(adjacency.degrees)), np.bincount(before, counts)
    )
    moved = stack(
        runtime.map(
            _move_block,
            *(adjacency.blocks, adjacency.local(leaf_of_node), adjacency.local(before)),
            *(adjacency.own(counts), clusters, resolution),
        )
    )
    # Blocks move their nodes at once, so together they may have shrunk a cluster too far.
    while True:
        is_short = np.bincount(labels[moved], counts, len(clusters.rows)) < least_rows
        is_returning = is_short[before] & (moved != leaf_of_node)
        if not is_returning.any():
            return moved
        moved[is_returning] = leaf_of_node[is_returning]


def _move_block(
    block: Csr, leaves: Array, before: Array, counts: Array, clusters: Totals, resolution: float
) -> Array:
    nodes, after = Totals(masses_of(row_sums(block)), counts.astype(float)), before.copy()
    clusters = Totals(clusters.masses.copy(), clusters.rows.copy())
    move_nodes(
        block, nodes, after, clusters, np.arange(len(counts), dtype=np.int32), resolution, 0.0
    )
    advance(rows=len(counts), edges=len(block.columns))
    return leaves_after_moves(block, leaves, before, after)
