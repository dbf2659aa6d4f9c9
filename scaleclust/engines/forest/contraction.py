"""Contracting groups of nodes. Given a tree on each group, the rest is a forest on this graph."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.graphs.adjacency import Adjacency, assemble
from scaleclust.graphs.kernels import Csr, Edges
from scaleclust.graphs.potts_kernels import contracted
from scaleclust.runtime import Gather, Keep, Runtime

BLOCK_ENTRIES = 4_000_000
"""Contracted blocks are joined while they have no more entries than this together."""


def contract(
    runtime: Runtime,
    adjacency: Adjacency,
    group: Array,
    group_bounds: Array | None = None,
    least_joined: int = 1,
) -> Adjacency:
    """Return the graph of the groups, with summed weights and no loops.

    If each block's groups are those between two `group_bounds`, the result stays in blocks, each
    joined from at least `least_joined` of them. Otherwise it is one block.
    """
    edges, counts = runtime.run(
        _contract_block,
        *(adjacency.blocks, adjacency.local(group)),
        into=(Keep(6 * adjacency.entries.sum()), Gather()),
    )
    if group_bounds is None:
        cuts, bounds = [0, len(counts)], np.array([0, group.max() + 1])
    else:
        cuts = _runs(counts, least_joined)
        bounds = group_bounds[cuts]
    return assemble(runtime, edges.joined(cuts), bounds, sum(counts), mirror=False, add=True)


def _runs(counts: list[int], least: int) -> list[int]:
    cuts, entries = [0], 0
    for block, count in enumerate(counts):
        if block - cuts[-1] >= least and entries + count > BLOCK_ENTRIES:
            cuts.append(block)
            entries = 0
        entries += count
    return [*cuts, len(counts)]


def _contract_block(block: Csr, group: Array) -> tuple[Edges, int]:
    names, local = np.unique(group, return_inverse=True)
    rows = contracted(block, local.astype(np.int32))
    names = names.astype(np.int32)
    edges = Edges(np.repeat(names, np.diff(rows.indptr)), names[rows.columns], rows.weights)
    advance(edges=len(block.columns))
    return edges, len(edges.weights)
