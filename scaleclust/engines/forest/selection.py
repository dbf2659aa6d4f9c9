"""Choosing a cut of the merge tree. This is our decision rule, not the paper's estimator.

Two groups have even odds of being one tree when the root weight equals their normalised cut. So
an item is one cluster for root weights between its *escape*, the normalised cut to the rest, and
its *cohesion*, the normalised cut between its children. The wider that range, the better it is.
One weak link says little about a whole item, so the range ends at the cohesion of a typical pair.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlogy

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError
from scaleclust.engines.forest.hierarchy import LEAF_NODES, Tree
from scaleclust.engines.forest.tree_kernels import (
    best_splits,
    heirs,
    pieces_of,
    split_order,
    sums_within,
)
from scaleclust.kernels.trees import subtree_sums

# These were fitted to labelled data; docs/forest.md says which, and which were held out.
_CHANCE_BASE, _CHANCE_PER_DIMENSION, _CHANCE_PER_NODE = -1.2, 5.4, 1.1
_WEAK_LINK, _BALANCE, _DETAIL = 2.0, 0.6, 0.065
_CHANCE_MERIT, _CLOUD_MERIT, _FAR_BETTER = 0.35, 0.06, 0.35
_NEARLY, _LARGE_GRAPH = 0.03, 30_000
_CARVED_SHARE = 0.04
# The quality of a range that is as wide as chance gives.
_EVEN = 0.5
_FEW_NODES = 16
# No edge at all is as good as this share of one node's weight.
_LEAST_BOUNDARY = 1e-3


class Selection(NamedTuple):
    labels: Array
    """For each leaf its cluster, the largest first."""
    is_stray: Array
    """Leaves that split off in a group too small for a cluster. Their labels are only a guess."""
    escape: Array
    cohesion: Array
    least_rows: int


@dataclass(frozen=True)
class Candidates:
    """Every item of the tree, as a possible cluster."""

    tree: Tree
    dimension: float
    rows: Array
    escape: Array
    cohesion: Array
    quality: Array
    """From 0 to 1; one half is as wide a range as chance gives."""

    @classmethod
    def score(cls, tree: Tree, counts: Array, dimension: float) -> "Candidates":
        nodes, volumes = tree.sums(), subtree_sums(tree.children, tree.leaf_volumes)
        escape = tree.boundaries / (volumes * np.maximum(1 - volumes / volumes[-1], 1e-12))
        cohesion = np.ones(len(nodes))
        cohesion[tree.n_leaves :] = np.minimum(
            tree.cuts * (1 / volumes[tree.children]).sum(axis=1), 1
        )
        floor = _LEAST_BOUNDARY / nodes
        log_typical = _mean_over_pairs(tree, nodes, np.log(cohesion + floor))
        # Two islands are not one cluster, however firm each is.
        log_typical = np.minimum(log_typical, np.log(cohesion + 1e-30) + _WEAK_LINK)
        # Weight that leaves an item cannot hold it together. Without this share, a cluster with a
        # porous boundary, as in text, would seem as loose within as without.
        inner_share = np.maximum(1 - tree.boundaries / volumes, floor)
        log_range = np.minimum(log_typical - np.log(inner_share), 0) - np.log(escape + floor)
        # Chance makes wider ranges where cuts have few edges: in few dimensions and in small items.
        by_chance = _CHANCE_BASE + _CHANCE_PER_DIMENSION / dimension
        by_chance += _CHANCE_PER_NODE * np.log(nodes[-1]) / np.sqrt(nodes)
        quality = expit(log_range - by_chance)
        return cls(tree, dimension, tree.sums(counts), escape, cohesion, quality)

    @cached_property
    def shares(self) -> Array:
        return self.rows / self.rows[-1]

    @property
    def blur(self) -> float:
        """In many dimensions all levels have much the same quality, so sizes count for more."""
        return (1 - 1 / self.dimension) ** 2

    def gains(self, values: Array, least_rows: int) -> Array:
        """Return what undoing each merge adds to the sum of the clusters' values."""
        values = np.where(self.rows >= least_rows, values, 0)
        return values[self.tree.children].sum(axis=1) - values[self.tree.n_leaves :]

    def adds_cluster(self, least_rows: int) -> Array:
        return (self.rows[self.tree.children] >= least_rows).all(axis=1)

    def entropy(self) -> Array:
        return -xlogy(self.shares, self.shares)

    def even_order(self, least_rows: int) -> Array:
        """Order the splits so that each number of clusters has high quality and even sizes."""
        gains = self.gains(self.shares * self.quality + _BALANCE * self.entropy(), least_rows)
        return split_order(self.tree.children, gains, self.adds_cluster(least_rows).astype(float))

    def best_level(self, order: Array, least_rows: int) -> Array:
        """Return the start of an order that has the most merit: none, if chance explains it."""
        merits = self.shares * (1 - self.shares) * (self.quality - _EVEN)
        merit = np.cumsum(self.gains(merits, least_rows)[order])
        n_nodes = len(self.tree.leaf_of_node)
        # Noise gives merit to few rows. In many dimensions, so does halving one long cloud.
        by_chance = max(_CHANCE_MERIT / np.sqrt(n_nodes), _CLOUD_MERIT * self.blur)
        if not len(order) or merit.max() < by_chance:
            return order[:0]
        detail = _DETAIL * self.blur * self.entropy()
        merit += np.cumsum(self.gains(detail, least_rows)[order])
        # A large graph is approximate, and so varies with the order of the rows. Of levels that
        # are all but equal, the middle one varies least.
        slack = _NEARLY * self.blur * min(n_nodes / _LARGE_GRAPH, 1)
        (nearly_best,) = np.nonzero(merit >= merit.max() - slack)
        log_counts = np.log(nearly_best + 2)
        return order[: nearly_best[abs(log_counts - log_counts.mean()).argmin()] + 1]

    def mended(self, splits: Array, least_rows: int) -> Array:
        """Mark the splits, changed wherever a coarser or finer cut is far better.

        Even sizes would otherwise shred a large cluster to reach small ones, or lump the small.
        """
        quality = np.append(self.quality[:-1], _EVEN)
        quality[self.pieces(splits)[1]] += _FAR_BETTER
        gains = self.gains(self.shares * quality, least_rows)
        return best_splits(self.tree.children, gains, np.zeros(len(gains), bool))

    def distinct(self, is_split: Array, least_rows: int) -> Array:
        """Mark also the splits that free clusters which beat chance, however small they are."""
        # Nearly all the rows escape nowhere, so their quality must not count against their parts.
        values = (1 - self.shares) * np.maximum(self.quality - _EVEN, 0)
        return best_splits(self.tree.children, self.gains(values, least_rows), is_split)

    def pieces(self, splits: Array) -> tuple[Array, Array]:
        return pieces_of(self.tree.children, self.marked(splits), self.tree.n_leaves)

    def marked(self, splits: Array) -> Array:
        is_split = np.zeros(len(self.tree.children), bool)
        is_split[splits] = True
        return is_split


def select(
    candidates: Candidates, n_clusters: int | None, resolution: float, min_cluster_size: int | None
) -> Selection:
    """Cut the tree into `n_clusters`, or into `resolution` times as many as it has by nature."""
    least_rows = _least_rows(candidates, n_clusters, min_cluster_size)
    adds_cluster = candidates.adds_cluster(least_rows)
    order = candidates.even_order(least_rows)
    natural = candidates.mended(candidates.best_level(order, least_rows), least_rows)
    n_nodes = len(candidates.tree.leaf_of_node)
    if n_nodes <= _FEW_NODES and candidates.rows[-1] >= n_nodes * least_rows:
        # A few rows with many copies each have no neighbourhoods to judge: they are the clusters.
        natural[order] = True
    n_natural = 1 + int(adds_cluster[natural].sum())
    wanted = n_clusters or min(max(round(n_natural * resolution), 1), 1 + int(adds_cluster.sum()))
    # A cluster is cut merely for even sizes only when no distinct one is left to find.
    distinct = candidates.distinct(natural, least_rows)
    order = order[np.lexsort((~distinct[order], ~natural[order]))]

    def cut_into(count: int) -> Selection:
        n_splits = np.searchsorted(np.cumsum(adds_cluster[order]), count - 1) + 1
        return _selection(candidates, order[: n_splits if count > 1 else 0], least_rows)

    if wanted > n_natural and (
        carved := _carved(candidates, cut_into(n_natural), distinct, wanted - n_natural)
    ):
        return carved
    return cut_into(wanted)


def _carved(
    candidates: Candidates, whole: Selection, distinct: Array, n_more: int
) -> Selection | None:
    """Take the best small, distinct pieces out of their clusters, if there are `n_more` of them.

    A small cluster often joins a part of a large one before that is whole. No level of the tree
    then holds both.
    """
    piece, items = candidates.pieces(np.flatnonzero(distinct))
    rows, quality = candidates.rows[items], candidates.quality[items]
    home = np.empty(len(items), np.int32)
    home[piece] = np.where(whole.is_stray, -1, whole.labels)
    leaf_rows = candidates.rows[: len(piece)]
    is_small = rows < _CARVED_SHARE * np.bincount(whole.labels, leaf_rows)[home]
    is_free = is_small & (quality > _EVEN) & (rows >= whole.least_rows) & (home >= 0)
    # Each cluster keeps its largest piece.
    by_size = np.argsort(-rows, kind="stable")
    is_free[by_size[np.unique(home[by_size], return_index=True)[1]]] = False
    if is_free.sum() < n_more:
        return None
    taken = np.argsort(np.where(is_free, -quality, 0), kind="stable")[:n_more]
    new_label = np.full(len(items), -1, np.int32)
    new_label[taken] = len(whole.escape) + np.arange(n_more)
    labels = np.where(new_label[piece] < 0, whole.labels, new_label[piece])
    ranking = np.argsort(-np.bincount(labels, leaf_rows), kind="stable")
    return whole._replace(
        labels=np.argsort(ranking).astype(np.int32)[labels],
        escape=np.append(whole.escape, candidates.escape[items[taken]])[ranking],
        cohesion=np.append(whole.cohesion, candidates.cohesion[items[taken]])[ranking],
    )


def _mean_over_pairs(tree: Tree, nodes: Array, of_items: Array) -> Array:
    """Return each item's mean, over its pairs of nodes, of the value of the merge that joins them.

    Pairs within one leaf count as 0.
    """
    pairs = 2 * nodes[tree.children[:, 0]] * nodes[tree.children[:, 1]]
    return sums_within(tree.children, pairs * of_items[tree.n_leaves :]) / nodes**2


def _least_rows(candidates: Candidates, n_clusters: int | None, given: int | None) -> int:
    """Return the smallest cluster allowed. By default it shrinks if `n_clusters` needs that."""
    for least_rows in [given] if given else range(LEAF_NODES, 0, -1):
        possible = 1 + int(candidates.adds_cluster(least_rows).sum())
        if possible >= (n_clusters or 1):
            return least_rows
    raise ParameterError(
        f"n_clusters is {n_clusters}, but the tree of these {len(candidates.tree.leaf_of_node):,} "
        f"distinct rows has at most {possible:,} clusters. Ask for fewer, or fit with a lower "
        "min_cluster_size."
    )


def _selection(candidates: Candidates, splits: Array, least_rows: int) -> Selection:
    tree, rows = candidates.tree, candidates.rows
    piece, items = candidates.pieces(splits)
    is_stray = (rows[items] < least_rows) & (len(items) > 1)
    clusters = items[~is_stray][np.argsort(-rows[items[~is_stray]], kind="stable")]
    label_of_item = np.empty(len(rows), np.int32)
    label_of_item[clusters] = np.arange(len(clusters))
    labels = label_of_item[
        np.where(is_stray, heirs(tree.children, rows, candidates.marked(splits))[items], items)
    ]
    escape, cohesion = candidates.escape[clusters], candidates.cohesion[clusters]
    return Selection(labels[piece], is_stray[piece], escape, cohesion, least_rows)
