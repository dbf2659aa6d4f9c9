"""Confidence, as stability: how much of a row's company at nearby levels is of its own cluster."""

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest import defaults
from scaleclust.engines.forest.graph_kernels import mean_in_own_cluster
from scaleclust.engines.forest.selection import Decision
from scaleclust.graphs.adjacency import Adjacency
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.partitions import cell_sizes
from scaleclust.runtime import Runtime

_STEPS = 2


def leaf_stability(decision: Decision, labels: Array) -> Array:
    """Levels count by their weight times their agreement with the labels."""
    weights = decision.weights * decision.ari(labels[None])[0] ** (2 * defaults.CONCENTRATION)
    if not weights.any():
        return np.ones(len(labels), np.float32)
    stability, nodes = np.zeros(len(labels)), decision.leaves.nodes
    for weight, level in zip(weights / weights.sum(), decision.partitions, strict=True):
        stability += weight * cell_sizes(labels, level, nodes) / np.bincount(level, nodes)[level]
    return stability.astype(np.float32)


def node_confidence(
    runtime: Runtime, adjacency: Adjacency, labels: Array, stability: Array
) -> Array:
    """Return the stability where a short walk from each node ends, or 0 if it leaves the cluster."""
    for _ in range(_STEPS):
        steps = runtime.map(
            _step, adjacency.blocks, adjacency.local(labels), adjacency.local(stability)
        )
        stability = stack(steps)
    return np.minimum(stability, 1, out=stability)


def _step(block: Csr, labels: Array, values: Array) -> Array:
    advance(edges=len(block.columns))
    return mean_in_own_cluster(block, labels, values)
