"""Going on from an earlier run's clusters, for as long as the graph bears them out."""

import math
from typing import TYPE_CHECKING

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.csbm.algorithm import described, filled, refiner_for
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.selection import Score
from scaleclust.engines.sequel import Start
from scaleclust.quality.agreement import Overlaps
from scaleclust.runtime import Rows, Runtime

if TYPE_CHECKING:
    from scaleclust.engines.csbm.estimator import ContextualSBM

_ODDS = 9
"""A node is sure of its cluster at these odds, and leaves its earlier one only at these odds."""


def continued(
    runtime: Runtime, rows: Rows | None, options: "ContextualSBM", network: Network, start: Start
) -> Clustering:
    """Run the rounds from the carried labels. Return the fresh fit if the clusters have changed."""
    refiner, fresh = refiner_for(runtime, network, options), start.fresh
    count = options.n_clusters or int(start.labels.max()) + 1
    carried = network.by_node(start.labels)
    fit = refiner.refined("previous", carried, count)
    with runtime.stage("label"):
        labels, confidence = refiner.labelled(fit)
        # On a kNN graph, the carried labels already follow the rows that have changed.
        if not fresh.is_pointwise:
            factor = fresh.diagnostics["penalty_factor"]
            gain = fresh.diagnostics["penalised_objective"] - Score.of(fit, network).at(factor)
            if gain > _toll(network.by_row(labels), network.by_row(confidence), fresh):
                return fresh
        chances = refiner.labelled(fit, carried)[1]
        stays = _ODDS * chances >= confidence
        settled = np.where(stays, carried, labels), np.where(stays, chances, confidence)
        answer = filled(refiner, fit, *settled)
    return described(refiner, answer, rows, options.seed, {})


def _toll(labels: Array, confidence: Array, fresh: Clustering) -> float:
    """Return how much better the fresh fit must be, before it replaces these labels.

    Two fits of a real graph differ by luck, which reshuffles nodes among the clusters. A real
    change divides or joins whole clusters. So the fresh fit pays for naming the new cluster of
    each node that both are sure of and that no split or merge accounts for.
    """
    everyone = Overlaps.of(labels, fresh.labels)
    if np.array_equal(_is_main(everyone.left, everyone), _is_main(everyone.right, everyone)):
        return math.inf
    is_sure = np.minimum(confidence, fresh.confidence) > _ODDS / (_ODDS + 1)
    if not is_sure.any():
        return 0.0
    sure = Overlaps.of(labels[is_sure], fresh.labels[is_sure])
    strays = min(sure.counts[~_is_main(side, sure)].sum() for side in (sure.left, sure.right))
    return float(strays * np.log(fresh.labels.max() + 1))


def _is_main(side: Array, overlaps: Overlaps) -> Array:
    """Return which cells are the largest of their label on one side."""
    largest = np.zeros(side.max() + 1, overlaps.counts.dtype)
    np.maximum.at(largest, side, overlaps.counts)
    return overlaps.counts == largest[side]
