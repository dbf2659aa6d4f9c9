"""The decision rule: the Bayes estimate of the partition, over the levels of the sweep.

A level's weight is its prior times a power of its support, which is how far its cut is below
chance. The loss is 1 less a power of the ARI. Each part of the graph is decided by itself, so that
none decides for another.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scaleclust.core.arrays import Array, bounds_of
from scaleclust.engines.forest import defaults
from scaleclust.engines.forest.leaves import Leaves
from scaleclust.engines.forest.merging import COSTS, Cost, reduced
from scaleclust.engines.forest.scales import Chance, Cuts, Level, Sweep
from scaleclust.engines.forest.selection_kernels import best_level_of_parts
from scaleclust.engines.levels import ari_with
from scaleclust.kernels.partitions import intersection, sorted_by


@dataclass(frozen=True)
class Decision:
    leaves: Leaves
    sweep: Sweep
    chance: Chance
    links: Array = field(default_factory=lambda: np.empty((0, 2), np.int32))
    """Pairs of leaves that join the components."""

    @cached_property
    def components(self) -> Array:
        """Each leaf's connected component."""
        return self.leaves.graph.contracted(self.sweep.parts).merged(0.0)[self.sweep.parts]

    @cached_property
    def part_cuts(self) -> Cuts:
        return self.sweep.cuts(self.sweep.parts, self.chance)

    @cached_property
    def _all_weights(self) -> Array:
        support = np.array([self.support_of(level) for level in self.sweep.levels])
        return self.sweep.prior * support**defaults.CONCENTRATION

    @cached_property
    def supported(self) -> Array:
        """The levels that have weight, on the whole graph."""
        return np.flatnonzero(self._all_weights)

    @property
    def weights(self) -> Array:
        """Those of the supported levels."""
        return self._all_weights[self.supported]

    @cached_property
    def partitions(self) -> Array:
        """(supported levels, leaves)"""
        labels = [self.sweep.levels[index].labels for index in self.supported]
        return np.array(labels, np.int32).reshape(-1, len(self.leaves.nodes))

    def ari(self, partitions: Array | None = None) -> Array:
        """Return the ARI of some partitions, by default the supported levels, with those."""
        return ari_with(self.partitions, self.leaves.nodes, partitions)

    def natural(self, least_rows: int, *, is_cloud: bool) -> Level:
        """Return the estimate with no K. If `is_cloud`, the largest part is one cluster."""
        sweep, parts, nodes = self.sweep, self.sweep.parts, self.leaves.nodes
        shares = sweep.levels[-1].nodes / nodes.sum()
        weights = sweep.prior[:, None] * self.part_cuts.support(shares) ** defaults.CONCENTRATION
        if is_cloud:
            weights[:, shares.argmax()] = 0
        order, partitions = sorted_by(parts), np.array([level.labels for level in sweep.levels])
        best = best_level_of_parts(
            np.take(partitions, order, axis=1),
            nodes[order],
            bounds_of(np.bincount(parts)),
            weights,
            2 * defaults.CONCENTRATION,
        )
        labels = intersection(parts, partitions[best[parts], np.arange(len(parts))])
        resolution = sweep.levels[best[shares.argmax()]].resolution
        labels = reduced(self.leaves.graph, labels, resolution, self.links, least_rows=least_rows)
        return self.level(labels, resolution)

    def with_count(self, count: int, least_rows: int) -> Level:
        """Return the estimate among partitions into `count` clusters, or the finest that exists.

        The candidates are the levels that have enough clusters, each merged down to that many.
        """
        candidates: list[Level] = []
        for level in reversed(self.sweep.levels):
            if len(level.nodes) < count and level is not self.sweep.levels[0]:
                continue
            candidates += [self._reduced(level, count, least_rows, cost) for cost in COSTS]
            is_far_finer = 2 * count * level.nodes.max() < level.nodes.sum()
            if is_far_finer and any(len(each.nodes) == count for each in candidates):
                break
        most = max(len(each.nodes) for each in candidates)
        candidates = [each for each in candidates if len(each.nodes) == most]
        ari = self.ari(np.array([each.labels for each in candidates]))
        return candidates[int((ari**2 @ self.weights).argmax())]

    def _reduced(self, level: Level, count: int, least_rows: int, cost: Cost) -> Level:
        labels = reduced(
            *(self.leaves.graph, level.labels, level.resolution, self.links),
            least_rows=least_rows,
            most_clusters=count,
            cost=cost,
        )
        return self.level(labels, level.resolution)

    def level(self, labels: Array, resolution: float) -> Level:
        return Level.of(self.leaves, labels, resolution, self.leaves.graph.contracted(labels))

    def support_of(self, level: Level) -> float:
        return float(Cuts.of(level, np.zeros_like(level.labels), self.chance).support(1.0)[0])
