"""Finding the merges that a neighbour graph misses.

A node lists only its nearest, so the graph may join two clusters never, or too high, by way of
outliers. A merge can be too high by no more than the age of its younger side. So the forest is cut
into groups at its oldest merges, a skeleton of the nodes proposes bridges between the groups, and
the ends of each bridge take turns to move to the best node of their group.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from scaleclust.core.arrays import Array, generator, group_by, stack
from scaleclust.core.events import advance
from scaleclust.engines.linkage import forest_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.all_pairs import TILE, tile_trees
from scaleclust.engines.linkage.nodes import Nodes, Points, Weigher
from scaleclust.engines.linkage.outliers import outliers
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.build import EXACT_NODES, build_graph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.runtime import Blocks, Runtime, load_rows

_DOUBTED_MERGES = 128
_YOUNG = 0.05
"""Merges under this share of the greatest age are trusted: cutting them would hem bridges in."""
_SETTLED = 0.01
"""The repair ends with a round that lowers no merge by this share of the top height."""
_MOST_ROUNDS = 4
_SKELETON = 1000
_SPANNING_TREES = 6
_MOVES = 3
_COMPARISONS_PER_NODE = 32
_FREE_COMPARISONS = 4e6
_MATRIX_VALUES = 2**18


class Groups(NamedTuple):
    of_node: Array
    count: int


def repaired(runtime: Runtime, nodes: Nodes, forest: Edges, seed: int) -> Edges:
    """Return a sorted spanning tree, none of whose merges is higher than in a sorted forest."""
    rng = generator(seed, "skeleton")
    with runtime.stage("repair"):
        tree = forest
        if len(forest.weights) < len(nodes) - 1:
            groups = Groups(*forests.components(forest, len(nodes)))
            tree = forests.merge(len(nodes), forest, _bridges(runtime, nodes, groups, rng))
        for _ in range(_MOST_ROUNDS):
            heights, groups = tree.weights, _between_oldest_merges(tree, nodes.radii)
            tree = forests.merge(len(nodes), tree, _bridges(runtime, nodes, groups, rng))
            if (heights - tree.weights).max(initial=0) <= _SETTLED * heights.max(initial=0):
                break
    return tree


def connected(runtime: Runtime, nodes: Nodes, forest: Edges, seed: int) -> Edges:
    """Return a sorted spanning tree that keeps every edge of a forest."""
    with runtime.stage("repair"):
        groups = Groups(*forests.components(forest, len(nodes)))
        bridges = _bridges(runtime, nodes, groups, generator(seed, "skeleton"))
        needed = forests.spanning_edges(forests.renumbered(bridges, groups.of_node), groups.count)
        return forests.merge(len(nodes), forest, forests.take(bridges, needed))


def _between_oldest_merges(tree: Edges, radii: Array) -> Groups:
    ages = kernels.persistence(tree, radii)
    (old,) = np.nonzero(ages > _YOUNG * ages.max(initial=0))
    trusted = np.ones(len(ages), bool)
    trusted[old[forests.rising_order(ages[old])[-_DOUBTED_MERGES:]]] = False
    return Groups(*forests.components(forests.take(tree, trusted), len(radii)))


def _bridges(runtime: Runtime, nodes: Nodes, groups: Groups, rng: Generator) -> Edges:
    """Return short edges that connect all the groups."""
    if groups.count == 1:
        return forests.NO_EDGES
    proposed = _proposals(runtime, nodes, groups, rng)
    # Each bridge sets out in both directions.
    chosen = forests.take(proposed, _worth_moving(proposed, groups))
    found, ends, across = [proposed], np.concatenate(chosen[:2]), np.concatenate(chosen[1::-1])
    for _ in range(_MOVES):
        found.append(_best_partners(runtime, nodes, groups, ends, groups.of_node[across]))
        across, ends = found[-1][:2]
    return forests.concatenate(found)


def _proposals(runtime: Runtime, nodes: Nodes, groups: Groups, rng: Generator) -> Edges:
    """Return edges between groups, from a sample of the nodes and each group's densest."""
    found, pieces = [], groups
    while len(modes := kernels.least_in_groups(nodes.radii, *pieces)) > EXACT_NODES:
        found.append(_edges_to_nearest(runtime, nodes, modes, int(rng.integers(2**31))))
        joined = forests.renumbered(forests.concatenate(found), groups.of_node)
        piece_of_group, count = forests.components(joined, groups.count)
        pieces = Groups(piece_of_group[groups.of_node], count)
    # Clusters may truly merge by way of an outlier, which an even sample would seldom hold.
    even = rng.choice(len(nodes), min(_SKELETON, len(nodes)), replace=False).astype(np.int32)
    sample = np.append(even, rng.permutation(outliers(nodes))[: _SKELETON // 2])
    skeleton = nodes.fetch(runtime, rng.permutation(np.union1d(modes, sample)))
    # Each tile is a sample of its own, so its tree offers other bridges than the rest do.
    tiles = [skeleton.take(span) for span in forests.tiles(len(skeleton.nodes), TILE)]
    left, right = (Blocks(tiles[i] for i in side) for side in np.triu_indices(len(tiles)))
    edges = forests.concatenate([*found, *runtime.map(_tile_tree, left, right, nodes.weigh)])
    return forests.take(edges, groups.of_node[edges.sources] != groups.of_node[edges.targets])


def _tile_tree(left: Points, right: Points, weigh: Weigher) -> Edges:
    return forests.concatenate(tile_trees(left, right, weigh))


def _edges_to_nearest(runtime: Runtime, nodes: Nodes, modes: Array, seed: int) -> Edges:
    """Join each of too many nodes for all pairs to its nearest among them."""
    modes = modes[np.argsort(nodes.first_rows[modes])]
    rows = load_rows(runtime, nodes.rows.take(runtime, nodes.first_rows[modes]))
    search = {"metric": nodes.weigh.space.metric, "n_neighbors": 5, "recall": 0.8}
    graph = build_graph(
        runtime, rows, NeighborParameters.from_dict(search | {"random_state": seed})
    )
    modes = modes[graph.first_rows()]
    nearest, distances = map(stack, zip(*graph.lists, strict=True))
    return forests.listed_edges(
        modes, Lists(modes[nearest], distances), nodes.radii, nodes.weigh.alpha
    )


def _worth_moving(bridges: Edges, groups: Groups) -> Array:
    """Choose the bridges of the groups' own spanning tree, then the nearest misses of it."""
    links = forests.renumbered(bridges, groups.of_node)
    order, chosen = np.arange(len(links.weights)), []
    sizes = np.bincount(groups.of_node)
    costs = sizes[links.sources] + sizes[links.targets]
    budget = max(_COMPARISONS_PER_NODE * len(groups.of_node), _FREE_COMPARISONS)
    while len(order) and budget > 0 and len(chosen) < _SPANNING_TREES:
        tree = order[forests.spanning_edges(forests.take(links, order), groups.count)][::-1]
        chosen.append(tree[np.cumsum(costs[tree]) <= budget])
        budget, order = budget - costs[tree].sum(), np.setdiff1d(order, tree)
    return np.concatenate(chosen)


def _best_partners(
    runtime: Runtime, nodes: Nodes, groups: Groups, ends: Array, wanted: Array
) -> Edges:
    """Return the lightest edge from each of some nodes into the group wanted for it."""
    wanted, ends = np.unique(np.stack([wanted, ends]), axis=1)
    best = Edges(ends, np.empty_like(ends), np.full(len(ends), np.inf, np.float32))
    arguments = (nodes.per_block(groups.of_node), nodes.fetch(runtime, ends), wanted, nodes.weigh)
    for partners, weights in runtime.stream(_search_block, nodes.blocks, *arguments):
        better = weights < best.weights
        best.targets[better], best.weights[better] = partners[better], weights[better]
    return best


def _search_block(
    points: Points, group_of_point: Array, queries: Points, wanted: Array, weigh: Weigher
) -> tuple[Array, Array]:
    partners, least = np.zeros_like(wanted), np.full(len(wanted), np.inf, np.float32)
    for asking, members in _meetings(wanted, group_of_point):
        weights = weigh(queries.take(asking), points.take(members))
        partners[asking], least[asking] = points.nodes[members[weights.argmin(1)]], weights.min(1)
        advance(edges=weights.size)
    return partners, least


def _meetings(wanted: Array, group_of_point: Array) -> Iterator[tuple[slice, Array]]:
    """Yield runs of queries that want one group, each with that group's points."""
    members = group_by(group_of_point, int(wanted[-1]) + 1)
    runs = np.unique(wanted, return_index=True, return_counts=True)
    for group, first, count in zip(*runs, strict=True):
        if size := len(members[group]):
            for span in forests.tiles(int(count), max(_MATRIX_VALUES // size, 16)):
                yield slice(first + span.start, first + span.stop), members[group]
