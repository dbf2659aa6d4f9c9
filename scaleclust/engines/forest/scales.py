"""The prior on the scale: one level of the sweep for each resolution, and what each level cuts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.forest import defaults
from scaleclust.engines.forest.leaves import Leaves
from scaleclust.graphs.kernels import row_sums
from scaleclust.graphs.potts import PottsGraph, sweep

_STEPS_PER_OCTAVE = 2


class Chance(NamedTuple):
    """In a cloud, the best cluster of m nodes loses `coefficient` m^(-1/d) of its weight."""

    coefficient: float
    dimension: float

    def escape(self, nodes: Array | float) -> Array:
        return self.coefficient * np.power(nodes, -1 / self.dimension)

    def lowest_resolution(self, n_nodes: float) -> float:
        """Return where the prior ends.

        A cloud becomes one cluster at about the escape of its halves over n. A thin shape does so
        later, most of all in few dimensions, where that escape is small: hence the power.
        """
        return float(self.escape(n_nodes / 2)) ** defaults.PRIOR_REACH / n_nodes


class Level(NamedTuple):
    labels: Array
    """For each leaf."""
    resolution: float
    nodes: Array
    """For each cluster."""
    escapes: Array
    """For each cluster, the share of its weight that leads to other clusters."""

    @classmethod
    def of(cls, leaves: Leaves, labels: Array, resolution: float, clusters: PottsGraph) -> "Level":
        escapes = row_sums(clusters.edges) / np.bincount(labels, leaves.volumes)
        return cls(labels, resolution, np.bincount(labels, leaves.nodes), escapes)


class Cuts(NamedTuple):
    """How one level divides each part of the graph."""

    escape: Array
    """The mean, over the part's nodes, of their cluster's escape."""
    together: Array
    """The chance that two of its nodes share a cluster."""
    expected: Array
    """The escape that clusters of these sizes would have in a cloud."""

    @classmethod
    def of(cls, level: Level, part_of_leaf: Array, chance: Chance) -> "Cuts":
        part = np.empty(len(level.nodes), np.int32)
        part[level.labels] = part_of_leaf
        n_parts = int(part_of_leaf.max()) + 1
        shares = level.nodes / np.bincount(part, level.nodes)[part]
        values = (level.escapes, shares, (1 - shares) * chance.escape(level.nodes))
        return cls(*(np.bincount(part, shares * each, n_parts) for each in values))

    def support(self, part_shares: Array | float) -> Array:
        """Return the share of all pairs that are apart, times how much of chance's cut is saved."""
        ratio = self.escape / np.where(self.expected > 0, self.expected, np.inf)
        return np.maximum(1 - part_shares * self.together, 0) * np.maximum(1 - ratio, 0)


@dataclass(frozen=True)
class Sweep:
    """The distinct levels, from fine to coarse."""

    levels: list[Level]
    prior: Array
    """How many of the resolutions gave each level."""

    @classmethod
    def of(cls, leaves: Leaves, chance: Chance) -> "Sweep":
        """Sweep resolutions that are evenly spaced in their logarithm."""
        lowest = chance.lowest_resolution(leaves.nodes.sum())
        n_steps = max(math.ceil(_STEPS_PER_OCTAVE * math.log2(leaves.resolution / lowest)), 0)
        resolutions = leaves.resolution / 2 ** (np.arange(n_steps + 1) / _STEPS_PER_OCTAVE)
        graph = leaves.graph
        levels, prior = [Level.of(leaves, graph.singletons, leaves.resolution, graph)], [0]
        for resolution, (labels, clusters) in zip(
            resolutions, sweep(graph, resolutions), strict=True
        ):
            if len(clusters.masses) < len(levels[-1].nodes):
                levels.append(Level.of(leaves, labels, resolution, clusters))
                prior.append(0)
            prior[-1] += 1
        return cls(levels, np.array(prior, float))

    @property
    def parts(self) -> Array:
        """Each leaf's part. Parts are the clusters that stay apart at every resolution."""
        return self.levels[-1].labels

    def cuts(self, part_of_leaf: Array, chance: Chance) -> Cuts:
        """Return arrays of shape (levels, parts)."""
        of_levels = (Cuts.of(level, part_of_leaf, chance) for level in self.levels)
        return Cuts(*map(np.array, zip(*of_levels, strict=True)))
