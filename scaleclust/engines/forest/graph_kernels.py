"""Kernels that sweep one block of the weighted graph."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.tally import TopFew, keep_top, tally, tally_shares

# The longest edge keeps a weight, so that no node is left without one.
_LARGEST_EXPONENT = 30


@kernel
def gaussian_weights(
    lengths: Csr, bandwidths: Array, heights: Array, sharpness: float, least_square: float
) -> Array:
    weights = np.empty_like(lengths.weights)
    least, most = np.float32(least_square), np.float32(_LARGEST_EXPONENT / sharpness)
    for row in range(len(lengths.indptr) - 1):
        for entry in range(lengths.indptr[row], lengths.indptr[row + 1]):
            column, length = lengths.columns[entry], lengths.weights[entry]
            square = length * length / (bandwidths[row] * bandwidths[column])
            exponent = np.float32(sharpness) * min(max(square, least), most)
            weights[entry] = heights[row] * heights[column] * np.exp(-exponent)
    return weights


@kernel
def is_held_inside(block: Csr) -> Array:
    """Return which nodes have at least half of their weight within the block."""
    indptr, columns, weights = block
    out = np.empty(len(indptr) - 1, np.bool_)
    for node in range(len(out)):
        balance = np.float32(0)
        for entry in range(indptr[node], indptr[node + 1]):
            balance += weights[entry] if columns[entry] < len(out) else -weights[entry]
        out[node] = balance >= 0
    return out


@kernel
def leaves_after_moves(block: Csr, leaves: Array, before: Array, after: Array) -> Array:
    """Give each node whose label changed the leaf of its closest neighbour that had that label."""
    indptr, columns, weights = block
    out = leaves[: len(indptr) - 1].copy()
    for node in range(len(out)):
        if after[node] != before[node]:
            heaviest = 0.0
            for entry in range(indptr[node], indptr[node + 1]):
                if before[columns[entry]] == after[node] and weights[entry] > heaviest:
                    out[node], heaviest = leaves[columns[entry]], weights[entry]
    return out


@kernel
def membership_step(
    block: Csr, current: TopFew, roots: TopFew, root_weight: float, n_labels: int, few: int
) -> TopFew:
    """Return the largest entries of (D^-1 W U + q Y) / (1 + q), for U current and Y the roots."""
    indptr, columns, weights = block
    shape = (len(indptr) - 1, few)
    out = TopFew(np.empty(shape, np.int32), np.empty(shape, np.float32))
    totals, seen = np.zeros(n_labels), np.empty(n_labels + 1, np.int32)
    for row in range(shape[0]):
        start, stop, degree = indptr[row], indptr[row + 1], 0.0
        for entry in range(start, stop):
            degree += weights[entry]
        count = tally_shares(columns[start:stop], weights[start:stop], current, totals, seen, 0)
        # A node without edges is its own root.
        own = root_weight * degree if degree > 0 else 1.0
        for slot in range(roots.labels.shape[1]):
            if own * roots.shares[row, slot] > 0:
                count = tally(
                    totals, seen, count, roots.labels[row, slot], own * roots.shares[row, slot]
                )
        keep_top(totals, seen, count, 1 / (degree + own), out, row)
    return out


@kernel
def mean_in_own_cluster(block: Csr, labels: Array, values: Array) -> Array:
    """Return the weighted mean of the neighbours' values, where other clusters count as 0."""
    indptr, columns, weights = block
    means = np.empty(len(indptr) - 1, np.float32)
    for node in range(len(means)):
        total = degree = 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            column, weight = columns[entry], weights[entry]
            total += weight * values[column] * (labels[column] == labels[node])
            degree += weight
        means[node] = total / degree if degree else values[node]
    return means
