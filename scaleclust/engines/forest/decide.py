"""The task that decides the clusters of the leaves, and describes them."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError
from scaleclust.engines.forest import defaults
from scaleclust.engines.forest.clouds import Cloud, energy_ratio
from scaleclust.engines.forest.confidence import leaf_stability
from scaleclust.engines.forest.hierarchy import coarser_levels, nested_levels
from scaleclust.engines.forest.merging import LEAST_ROWS, default_least_rows
from scaleclust.engines.forest.scales import Cuts, Level
from scaleclust.engines.forest.selection import Decision
from scaleclust.engines.forest.tree import Tree
from scaleclust.kernels.partitions import by_size

_FEW_NODES = 16


class Request(NamedTuple):
    n_clusters: int | None
    resolution: float
    min_cluster_size: int | None
    coarser_counts: tuple[int, ...] | None = None
    """The levels to make of the clusters, if not those that the data support."""

    def count(self, n_natural: int) -> int:
        """Any resolution above 1 gives more clusters."""
        scaled = n_natural * self.resolution
        return self.n_clusters or max(round(scaled), n_natural + 1 if scaled > n_natural else 1)


class Outcome(NamedTuple):
    levels: list[Array]
    """The leaves' labels at each level, from coarse to fine."""
    labels_level: int
    resolution: float
    least_rows: int
    stability: Array
    arrays: dict[str, Array]
    facts: dict[str, Any]


def natural_level(decision: Decision, cloud: Cloud, least_rows: int | None) -> tuple[Level, float]:
    """Return the estimate with no K, and the largest part's energy over the cloud's."""
    leaves, part_nodes = decision.leaves, decision.sweep.levels[-1].nodes
    cuts = Cuts(*(values[:, part_nodes.argmax()] for values in decision.part_cuts))
    ratio, least_rows = energy_ratio(cuts, part_nodes.max(), cloud), least_rows or LEAST_ROWS
    if leaves.nodes.sum() <= min(_FEW_NODES, leaves.graph.rows.sum() / least_rows):
        # A few rows with many copies each have no neighbourhoods to judge: they are the clusters.
        return decision.with_count(len(leaves.nodes), least_rows), ratio
    return decision.natural(least_rows, is_cloud=ratio >= defaults.CLOUD_ENERGY), ratio


def decide(decision: Decision, natural: Level | None, count: int, request: Request) -> Outcome:
    """Return `count` clusters, which are the natural ones if those are as many."""
    chosen, least_rows = natural, request.min_cluster_size or LEAST_ROWS
    if chosen is None or len(chosen.nodes) != count:
        chosen, least_rows = _with_count(decision, count, request)
    chosen = decision.level(by_size(chosen.labels, decision.leaves.graph.rows), chosen.resolution)
    if request.coarser_counts is not None:
        coarser = coarser_levels(decision, chosen.labels, list(request.coarser_counts))
        levels = [*coarser, chosen.labels]
    elif count == 1 and natural is chosen:
        levels = [chosen.labels]
    else:
        levels = nested_levels(decision, chosen, request.min_cluster_size)
    tree = Tree.of(decision.leaves, chosen.labels)
    shares = np.bincount(chosen.labels, tree.leaf_volumes) / tree.leaf_volumes.sum()
    described = {
        "cluster_escape": chosen.escapes / np.where(shares < 1, 1 - shares, 1),
        "cluster_cohesion": tree.cohesions(chosen.labels),
    }
    part_rows = np.bincount(decision.sweep.parts, decision.leaves.graph.rows)
    return Outcome(
        levels=[by_size(labels, decision.leaves.graph.rows) for labels in levels],
        labels_level=next(at for at, labels in enumerate(levels) if labels is chosen.labels),
        resolution=chosen.resolution,
        least_rows=least_rows,
        stability=leaf_stability(decision, chosen.labels),
        arrays=tree.arrays() | described,
        facts={
            "leaves": len(chosen.labels),
            "support": decision.support_of(chosen),
            "largest_part": float(part_rows.max() / part_rows.sum()),
        },
    )


def _with_count(decision: Decision, count: int, request: Request) -> tuple[Level, int]:
    """Also return the fewest rows allowed in a cluster, which by default yields to the count."""
    floor = default_least_rows(decision.leaves.graph.rows.sum(), count)
    for least_rows in [request.min_cluster_size] if request.min_cluster_size else (floor, 1):
        level = decision.with_count(count, least_rows)
        if len(level.nodes) == count:
            return level, least_rows
    if request.n_clusters:
        raise ParameterError(
            f"n_clusters is {count}, but the levels of these {decision.leaves.nodes.sum():,.0f} "
            f"distinct rows give at most {len(level.nodes):,} clusters that are large enough. "
            "Ask for fewer, or fit with a lower min_cluster_size."
        )
    return level, least_rows
