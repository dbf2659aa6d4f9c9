"""Finding the merges that a neighbour graph misses.

A node lists only its nearest, so the graph may join two clusters never, or too high, by way of
outliers. A merge can be too high by no more than the age of its younger side. So the forest is cut
into groups at its oldest merges, a skeleton of the nodes proposes bridges between the groups, and
the ends of each bridge take turns to move to the best node of their group.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from scaleclust.core.arrays import Array, generator, stack
from scaleclust.engines.linkage import forest_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.all_pairs import TILE, tile_trees
from scaleclust.engines.linkage.basins import Basins
from scaleclust.engines.linkage.forests import Passes
from scaleclust.engines.linkage.nodes import Nodes, Points, Weigher
from scaleclust.engines.linkage.outliers import outliers
from scaleclust.engines.linkage.partners import best_partners
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.build import EXACT_NODES, build_graph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.runtime import Blocks, Runtime, load_rows

_DOUBTED_MERGES = 128
_YOUNG = 0.05
"""Merges under this share of the greatest age are trusted: cutting them would hem bridges in."""
_SETTLED = 0.01
"""The repair ends with a round that lowers no doubted merge by this share of its height."""
_MOST_ROUNDS = 4
_SKELETON = 1000
_SPANNING_TREES = 6
_MOVES = 3
_COMPARISONS_PER_NODE = 32
_FREE_COMPARISONS = 4e6
_MOST_BRIDGES = 4096
"""Every task is sent their ends, so beyond this many only a first spanning tree's are moved."""


class Groups(NamedTuple):
    of_basin: Array
    count: int


class Repair:
    """Adds to a sorted forest of passes, until it is a sorted tree that spans the basins."""

    def __init__(self, runtime: Runtime, nodes: Nodes, basins: Basins, seed: int) -> None:
        self._runtime, self._nodes, self._basins, self._seed = runtime, nodes, basins, seed
        self._n_basins, self._mode_radii = len(basins.modes), nodes.radii[basins.modes]

    def lowered(self, forest: Passes) -> Passes:
        """Return a tree none of whose merges is higher than in the forest."""
        saved, save = self._runtime.progress("repair")
        tree, step = saved[0] if saved else (forest, 0)
        with self._runtime.stage("repair"):
            while step <= _MOST_ROUNDS:
                groups = self._between_oldest_merges(tree) if step else self._pieces(tree)
                bridges = self._bridges(groups, step)
                is_last = step and _has_settled(tree, bridges, groups)
                tree = forests.merge(self._n_basins, tree, bridges)
                step = _MOST_ROUNDS + 1 if is_last else step + 1
                save((tree, step))
        return tree

    def connected(self, forest: Passes) -> Passes:
        """Return a tree that keeps every edge of the forest."""
        with self._runtime.stage("repair"):
            groups = self._pieces(forest)
            bridges = self._bridges(groups, 0)
            links = forests.renumbered(bridges.between_sets, groups.of_basin)
            needed = forests.take(bridges, forests.spanning_edges(links, groups.count))
            return forests.merge(self._n_basins, forest, needed)

    @cached_property
    def _outliers(self) -> Array:
        return outliers(self._nodes)

    def _pieces(self, forest: Passes) -> Groups:
        return Groups(*forests.components(forest, self._n_basins))

    def _between_oldest_merges(self, tree: Passes) -> Groups:
        ages = kernels.persistence(tree.between_sets, self._mode_radii)
        (old,) = np.nonzero(ages > _YOUNG * ages.max(initial=0))
        trusted = np.ones(len(ages), bool)
        trusted[old[forests.rising_order(ages[old])[-_DOUBTED_MERGES:]]] = False
        return self._pieces(forests.take(tree, trusted))

    def _bridges(self, groups: Groups, step: int) -> Passes:
        """Return short edges that connect all the groups."""
        if groups.count == 1:
            return self._basins.passes(forests.NO_EDGES)
        runtime, nodes, of_node = self._runtime, self._nodes, groups.of_basin[self._basins.of_node]
        edges, skeleton = self._proposals(groups, of_node, generator(self._seed, "skeleton", step))
        edges = forests.take(edges, of_node[edges.sources] != of_node[edges.targets])
        chosen = forests.take(edges, _worth_moving(edges, of_node, groups.count))
        # Each bridge sets out in both directions.
        found, ends, across = [edges], np.concatenate(chosen[:2]), np.concatenate(chosen[1::-1])
        is_at_hand = np.isin(ends, skeleton.nodes).all()
        points = skeleton.of(ends) if is_at_hand else nodes.fetch(runtime, ends)
        for _ in range(_MOVES):
            moved, points = best_partners(runtime, nodes, of_node, points, of_node[across])
            found.append(moved)
            across = moved.sources
        return self._basins.passes(forests.concatenate(found))

    def _proposals(self, groups: Groups, of_node: Array, rng: Generator) -> tuple[Edges, Points]:
        """Return edges among a skeleton: a sample of the nodes, and each group's densest."""
        runtime, nodes, found, pieces = self._runtime, self._nodes, [], groups
        while len(modes := self._densest(pieces)) > EXACT_NODES:
            found.append(_edges_to_nearest(runtime, nodes, modes, int(rng.integers(2**31))))
            joined = forests.renumbered(forests.concatenate(found), of_node)
            piece_of_group, count = forests.components(joined, groups.count)
            pieces = Groups(piece_of_group[groups.of_basin], count)
        # Clusters may truly merge by way of an outlier, which an even sample would seldom hold.
        even = rng.choice(len(nodes), min(_SKELETON, len(nodes)), replace=False).astype(np.int32)
        far = rng.choice(self._outliers, min(_SKELETON // 2, len(self._outliers)), replace=False)
        skeleton = nodes.fetch(runtime, rng.permutation(np.union1d(modes, np.append(even, far))))
        # Each tile is a sample of its own, so its tree offers other bridges than the rest do.
        tiles = [skeleton.take(span) for span in forests.tiles(len(skeleton.nodes), TILE)]
        left, right = (Blocks(tiles[i] for i in side) for side in np.triu_indices(len(tiles)))
        found += runtime.map(_tile_tree, left, right, nodes.weigh)
        return forests.concatenate(found), skeleton

    def _densest(self, groups: Groups) -> Array:
        return self._basins.modes[kernels.least_in_groups(self._mode_radii, *groups)]


def _has_settled(tree: Passes, bridges: Passes, groups: Groups) -> bool:
    """Compare only the merges between groups: among all merges, a lowered one would not show."""
    old, new = (forests.renumbered(each.between_sets, groups.of_basin) for each in (tree, bridges))
    old = forests.take(old, old.sources != old.targets)
    lowered = forests.merge(groups.count, old, new).weights
    return bool((lowered >= (1 - _SETTLED) * old.weights).all())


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


def _worth_moving(bridges: Edges, of_node: Array, n_groups: int) -> Array:
    """Choose the bridges of the groups' own spanning tree, then the nearest misses of it."""
    links = forests.renumbered(bridges, of_node)
    order, chosen, sizes = np.arange(len(links.weights)), [], np.bincount(of_node)
    costs = sizes[links.sources] + sizes[links.targets]
    budget = max(_COMPARISONS_PER_NODE * len(of_node), _FREE_COMPARISONS)
    most_trees = np.clip(_MOST_BRIDGES // n_groups, 1, _SPANNING_TREES)
    while len(order) and budget > 0 and len(chosen) < most_trees:
        tree = order[forests.spanning_edges(forests.take(links, order), n_groups)][::-1]
        chosen.append(tree[np.cumsum(costs[tree]) <= budget])
        budget, order = budget - costs[tree].sum(), np.setdiff1d(order, tree)
    return np.concatenate(chosen)
