"""Confidence, as stability: how far a row stays with its cluster at the levels near the labels."""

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

_STEPS = 3
_MOST_LEAF_STEPS = 100


def leaf_stability(decision: Decision, labels: Array) -> Array:
    """Return the size of the piece of its cluster that a leaf is in, over that of the largest.

    This is a mean over the levels, each of which counts as it does towards the estimate.
    """
    weights = decision.weights * decision.ari(labels[None])[0] ** (2 * defaults.CONCENTRATION)
    if not (weights.any() and labels.any()):
        return np.ones(len(labels), np.float32)
    stability = np.zeros(len(labels))
    for weight, level in zip(weights / weights.sum(), decision.partitions, strict=True):
        pieces, largest = cell_sizes(labels, level, decision.leaves.nodes), np.zeros(len(labels))
        np.maximum.at(largest, labels, pieces)
        stability += weight * pieces / largest[labels]
    return _smoothed(decision, labels, stability.astype(np.float32))


def _smoothed(decision: Decision, labels: Array, stability: Array) -> Array:
    """In few dimensions an overlap is many edges wide, so the walk starts on the leaves."""
    edges = decision.leaves.graph.edges
    neighbourhoods = len(labels) ** 2 / (labels.max() + 1) / max(len(edges.columns), 1)
    width = neighbourhoods ** (1 / decision.chance.dimension)
    for _ in range(min(int(width**2 / 2), _MOST_LEAF_STEPS)):
        stability = _step(edges, labels, stability)
    return stability


def node_confidence(
    runtime: Runtime, adjacency: Adjacency, labels: Array, stability: Array
) -> Array:
    """Return the mean stability where a short lazy walk ends, or 0 if it leaves the cluster."""
    local_labels = adjacency.local(labels)
    for _ in range(_STEPS):
        stability = stack(
            runtime.map(_step, adjacency.blocks, local_labels, adjacency.local(stability))
        )
    return np.minimum(stability, 1, out=stability)


def _step(block: Csr, labels: Array, values: Array) -> Array:
    advance(edges=len(block.columns))
    moved = mean_in_own_cluster(block, labels, values)
    return (values[: len(moved)] + moved) / 2
