"""The merge tree: small groups of nodes as leaves, merged by average linkage.

Blocks merge their own groups and are then contracted and joined, until one block is left.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, bounds_of, spans, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest.contraction import contract, joined_if_small
from scaleclust.engines.forest.graph_kernels import group_nodes
from scaleclust.engines.forest.merge_kernels import Merges, merge_groups
from scaleclust.engines.forest.tree_kernels import pieces_of
from scaleclust.engines.forest.weights import WeightedGraph
from scaleclust.graphs.adjacency import Adjacency
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.trees import subtree_sums
from scaleclust.runtime import Runtime

LEAF_NODES = 10
_FEWEST_LEAVES = 16
_SWEEPS = 3
# A block stops at a quarter of its groups, before it needs to know what lies beyond it.
_MERGED_SHARE = 0.75
_STALLED_SHARE = 0.9
_PLACED_ISLANDS = 2048


class Tree(NamedTuple):
    """Items 0 to n - 1 are the leaves, and merge i is item n + i. The last is the root."""

    leaf_of_node: Array
    children: Array
    """(merges, 2)"""
    cuts: Array
    """For each merge, the weight between its children."""
    boundaries: Array
    """For each item, the weight from it to the rest."""
    leaf_volumes: Array

    @property
    def n_leaves(self) -> int:
        return len(self.leaf_volumes)

    def sums(self, of_nodes: Array | None = None) -> Array:
        """Return each item's sum of a value on the nodes, or else its number of nodes."""
        return subtree_sums(self.children, np.bincount(self.leaf_of_node, of_nodes).astype(float))


class _Level(NamedTuple):
    adjacency: Adjacency
    items: Array
    masses: Array


def grow_tree(
    runtime: Runtime, graph: WeightedGraph, smallest: int, locate: Callable[[Array], Array]
) -> Tree:
    """Return a tree whose leaves have at most `smallest` nodes.

    `locate` gives coordinates for nodes, by which the graph's separate parts are joined.
    """
    with runtime.stage("leaves", graph.adjacency.n_nodes):
        fine = joined_if_small(runtime, graph.adjacency)
        most_nodes = max(min(smallest, LEAF_NODES, fine.n_nodes // _FEWEST_LEAVES), 1)
        groups = runtime.map(_group_block, fine.blocks, fine.own(graph.bandwidths), most_nodes)
        leaf_of_node, bounds = _numbered_across_blocks(groups)
        volumes = np.bincount(leaf_of_node, fine.degrees)
        masses = np.bincount(leaf_of_node, _masses(fine.degrees, graph.dimension))
        level = _Level(contract(runtime, fine, leaf_of_node, bounds), np.arange(bounds[-1]), masses)
    leaf_boundaries, merges = level.adjacency.degrees, []
    with runtime.stage("merge tree"):
        while len(level.adjacency.blocks) > 1:
            level = _merge_level(runtime, level, merges, len(volumes))
        top = level.adjacency
        (last,) = runtime.map(_merge_block, top.blocks, top.own(level.masses), 1.0)
        islands = _record(merges, last, level.items, len(volumes))[1]
        merges.append(
            _join_islands(stack([m.children for m in merges]), islands, leaf_of_node, locate)
        )
    children, cuts, boundaries = map(np.concatenate, zip(*merges, strict=True))
    boundaries = np.concatenate([leaf_boundaries, boundaries], dtype=np.float32)
    return Tree(
        leaf_of_node, children.astype(np.int32), cuts.astype(np.float32), boundaries, volumes
    )


def _masses(degrees: Array, dimension: float) -> Array:
    """Return what each node counts for in the linkage, cut / (mass * mass).

    In few dimensions a degree is a density, and dividing by it lets sparse clusters form as early
    as dense ones. In many it also marks the hubs, and dividing by all of it would hold a cluster's
    core back while its rim joins the neighbours.
    """
    return degrees ** float(np.clip(2 / dimension, 0.5, 1))


def _merge_level(runtime: Runtime, level: _Level, merges: list[Merges], n_leaves: int) -> _Level:
    adjacency = level.adjacency
    made = runtime.map(_merge_block, adjacency.blocks, adjacency.own(level.masses), _MERGED_SHARE)
    recorded = [
        _record(merges, block_merges, level.items[span], n_leaves)
        for block_merges, span in zip(made, spans(adjacency.bounds), strict=True)
    ]
    group, bounds = _numbered_across_blocks([groups for groups, _ in recorded])
    # Groups that wait for the other side of a block's edge can go on only once blocks join.
    least_joined = 2 if bounds[-1] > _STALLED_SHARE * len(group) else 1
    coarser = contract(runtime, adjacency, group, bounds, least_joined)
    return _Level(
        coarser, stack([items for _, items in recorded]), np.bincount(group, level.masses)
    )


def _record(merges: list[Merges], new: Merges, items: Array, n_leaves: int) -> tuple[Array, Array]:
    """Append a block's merges, as items of the tree. Return its new groups, and their items."""
    first = n_leaves + sum(len(earlier.cuts) for earlier in merges)
    item_of = np.append(items, first + np.arange(len(new.cuts)))
    merges.append(new._replace(children=item_of[new.children]))
    group, tops = pieces_of(new.children, np.zeros(len(new.cuts), bool), len(items))
    return group, item_of[tops]


def _numbered_across_blocks(groups: list[Array]) -> tuple[Array, Array]:
    bounds = bounds_of(int(block.max()) + 1 for block in groups)
    numbered = [block + np.int32(first) for block, first in zip(groups, bounds, strict=False)]
    return stack(numbered), bounds


def _group_block(block: Csr, bandwidths: Array, most_nodes: int) -> Array:
    # Densest first: an order that the data give, whatever the order of the rows.
    group = group_nodes(block, np.argsort(bandwidths, kind="stable"), most_nodes, _SWEEPS)
    advance(rows=len(group), edges=_SWEEPS * len(block.columns))
    return (np.cumsum(np.bincount(group) > 0, dtype=np.int32) - 1)[group]


def _merge_block(block: Csr, masses: Array, share: float) -> Merges:
    own = Csr(block.indptr, block.columns.copy(), block.weights.copy())
    advance(edges=len(block.columns))
    return merge_groups(own, masses.copy(), min(int(share * len(masses)), len(masses) - 1))


def _join_islands(
    children: Array, islands: Array, leaf_of_node: Array, locate: Callable[[Array], Array]
) -> Merges:
    """Join the trees of a forest by Ward's rule on one node of each."""
    from scipy.cluster.hierarchy import ward

    n_leaves = len(children) + len(islands)
    joins, first = [np.empty((0, 2), int)], n_leaves + len(children)
    if len(islands) > 1:
        island, islands = pieces_of(
            children.astype(np.int32), np.zeros(len(children), bool), n_leaves
        )
        nodes = np.empty(len(islands), int)
        nodes[island[leaf_of_node]] = np.arange(len(leaf_of_node))
        islands, nodes = islands[np.argsort(nodes)], np.sort(nodes)
        # Ward's rule is quadratic. Nodes are numbered by place, so first pair off neighbours.
        while (pairs := min(len(islands) // 2, len(islands) - _PLACED_ISLANDS)) > 0:
            joins.append(islands[: 2 * pairs].reshape(-1, 2))
            islands = np.append(first + np.arange(pairs), islands[2 * pairs :])
            nodes, first = np.append(nodes[: 2 * pairs : 2], nodes[2 * pairs :]), first + pairs
        item_of = np.append(islands, first + np.arange(len(islands)))
        joins.append(item_of[ward(locate(nodes))[:, :2].astype(int)])
    joined = np.concatenate(joins)
    return Merges(joined, np.zeros(len(joined)), np.zeros(len(joined)))
