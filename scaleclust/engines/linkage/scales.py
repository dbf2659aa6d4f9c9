"""The default clusters: the Bayes estimate, over the thresholds that a split must pass.

At each threshold, the splits of more significance cut the spanning tree into one level's clusters.
The prior is uniform in 1 / threshold, and the loss is 1 less a power of the ARI. A level with one
giant cluster agrees with no other, so it is chosen only if there is no other.
"""

import math
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.levels import Levels, ari_with, is_dominated, most_telling
from scaleclust.engines.linkage import defaults, forests
from scaleclust.engines.linkage.tree import ClusterTree

_STEPS_PER_OCTAVE = 6


class Scales(NamedTuple):
    """The distinct levels, from fine to coarse."""

    segment_of_node: Array
    """Segments are the clusters of the finest level."""
    partitions: Array
    """(levels, segments)"""
    thresholds: Array
    prior: Array
    apart: Array
    """The share of the pairs of nodes that each level holds apart."""
    nodes: Array
    """How many each segment has."""

    @classmethod
    def of(cls, tree: ClusterTree, splits: Array) -> "Scales":
        """`splits` is the significance of each merge's lesser side."""
        thresholds = _thresholds(tree.dimension, float(splits.max(initial=0)))
        is_cut = splits > thresholds[0]
        segment, _ = forests.components(forests.take(tree.edges, ~is_cut), len(tree.radii))
        nodes, splits = np.bincount(segment).astype(float), splits[is_cut]
        between = forests.renumbered(forests.take(tree.edges, is_cut), segment)
        n_kept = np.searchsorted(np.sort(splits), thresholds, "right")
        _, firsts, level = np.unique(n_kept, return_index=True, return_inverse=True)
        kept = (forests.take(between, splits <= each) for each in thresholds[firsts])
        partitions = np.array([forests.components(each, len(nodes))[0] for each in kept], np.int32)
        shares = (np.bincount(labels, nodes) / nodes.sum() for labels in partitions)
        apart = np.array([1 - each @ each for each in shares])
        prior = np.bincount(level, 1 / thresholds)
        return cls(segment, partitions, thresholds[firsts], prior, apart, nodes)

    def best_threshold(self) -> float:
        """The faintest splits count only beside clearer ones that divide the rows."""
        clear = math.sqrt(self.thresholds[0])
        is_below = self.thresholds <= clear
        if is_dominated(np.bincount(self.partitions[is_below][-1], self.nodes)):
            return clear
        weights = self.prior * self.apart**defaults.APART_POWER
        return self.thresholds[(self._ari() ** defaults.LOSS_POWER @ weights).argmax()]

    def levels(self, labels: Array, node_of_row: Array) -> Levels:
        """Return the nodes' labels, amid the levels that add most to them."""
        of_segment = np.zeros((1, len(self.nodes)), np.int32)
        np.maximum.at(of_segment[0], self.segment_of_node, labels)
        weights = self.prior * self.apart * (labels.max() > 0)
        picks = most_telling(self._ari(), weights, self._ari(of_segment)[0])
        others = [self.partitions[pick] for pick in sorted(picks, reverse=True)]
        at = sum(each.max() < labels.max() for each in others)
        levels = Levels.nested(labels, self.segment_of_node, others[:at], others[at:])
        return levels._replace(finest=levels.finest[node_of_row])

    def _ari(self, partitions: Array | None = None) -> Array:
        return ari_with(self.partitions, self.nodes, partitions)


def _thresholds(dimension: float, highest: float) -> Array:
    """Chance's bound is tight in two dimensions, and loose by about sqrt(d / 2) in more."""
    lowest = np.clip(math.sqrt(2 / dimension), defaults.LEAST_THRESHOLD, 1)
    first, last = (math.ceil(_STEPS_PER_OCTAVE * math.log2(t)) for t in (lowest, max(highest, 1)))
    return 2 ** (np.arange(first, last + 1) / _STEPS_PER_OCTAVE)
