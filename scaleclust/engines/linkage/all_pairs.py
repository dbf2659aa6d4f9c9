"""The exact tree under any metric, from the spanning trees of all pairs of blocks."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from scaleclust.core.events import advance
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.forest_kernels import bipartite_tree
from scaleclust.engines.linkage.nodes import Nodes, Points, Weigher
from scaleclust.graphs.kernels import Edges
from scaleclust.runtime import Runtime

TILE = 500
"""A tile's matrices stay in the cache. A power of two would make transposing them slow."""


def all_pairs_tree(runtime: Runtime, nodes: Nodes, known: Edges) -> Edges:
    """Return the minimum spanning tree of the complete graph, in quadratic time.

    Among equal weights, the `known` edges are preferred.
    """
    saved, save = runtime.progress("all pairs")
    blocks, (done, tree) = nodes.blocks, saved[0] if saved else (0, known)
    n_edges = 2 * int(nodes.rows.bounds[1])
    pairs = np.column_stack(np.triu_indices(len(blocks)))
    with runtime.stage("all pairs"):
        # In waves, so that the forests that wait to be merged grow only with the rows.
        for wave in forests.tiles(len(pairs), 8 * len(blocks))[done:]:
            left, right = map(blocks.select, pairs[wave].T)
            nbytes = len(left) * n_edges * forests.EDGE_BYTES
            parts = runtime.keep(_pair_forest, left, right, nodes.weigh, len(nodes), nbytes=nbytes)
            tree = forests.reduce_forests(runtime, parts, n_edges, len(nodes), tree)
            save((done := done + 1, tree))
    return tree


def tile_trees(left: Points, right: Points, weigh: Weigher) -> Iterator[Edges]:
    """Yield trees that together hold the minimum spanning tree between two sets of points."""
    same = left.nodes[0] == right.nodes[0]
    for a, b in product(*(forests.tiles(len(side.nodes), TILE) for side in (left, right))):
        if not same or a.start <= b.start:
            weights = weigh(left.take(a), right.take(b))
            rows, columns, chosen = bipartite_tree(weights, np.ascontiguousarray(weights.T))
            advance(edges=weights.size)
            yield Edges(left.nodes[a][rows], right.nodes[b][columns], chosen)


def _pair_forest(left: Points, right: Points, weigh: Weigher, n_nodes: int) -> Edges:
    waiting: list[Edges] = []
    for tree in tile_trees(left, right, weigh):
        waiting.append(tree)
        if len(waiting) * TILE > 4 * (len(left.nodes) + len(right.nodes)):
            waiting = [forests.merge(n_nodes, *waiting)]
    return forests.merge(n_nodes, *waiting)
