"""Wilson's algorithm, and Laplacian determinants that never subtract."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.jit import kernel

# exp(-40) is lost beside 1 in float64.
_NEGLIGIBLE = 40.0


class Walk(NamedTuple):
    indptr: Array
    columns: Array
    cumulative: Array
    """The running sum of the weights within each row."""
    root_weights: Array


@kernel
def cumulative_weights(graph: Csr) -> Array:
    cumulative = np.empty(len(graph.weights))
    for row in range(len(graph.indptr) - 1):
        total = 0.0
        for entry in range(graph.indptr[row], graph.indptr[row + 1]):
            total += graph.weights[entry]
            cumulative[entry] = total
    return cumulative


@kernel
def wilson_roots(walk: Walk, rng: np.random.Generator, most_steps: int) -> tuple[Array, int]:
    """Return each node's root in one random forest, and the steps taken. Gives up past the limit.

    From each node, walk until the walk ends in a root or meets the forest. Keeping only the last
    exit from every node erases the loops.
    """
    indptr, columns, cumulative, root_weights = walk
    roots, exits = np.full(len(root_weights), -1, np.int32), np.empty(len(root_weights), np.int32)
    steps = 0
    for start in range(len(roots)):
        node = start
        while roots[node] < 0:
            steps += 1
            if steps > most_steps:
                return roots, steps
            low, high = indptr[node], indptr[node + 1] - 1
            degree = cumulative[high] if high >= low else 0.0
            target = rng.random() * (degree + root_weights[node])
            if target >= degree:
                roots[node] = node
                break
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if cumulative[middle] <= target else (low, middle)
            exits[node] = columns[low]
            node = columns[low]
        root, node = roots[node], start
        while roots[node] < 0:
            roots[node], node = root, exits[node]
    return roots, steps


@kernel
def eliminate(log_weights: Array) -> Array:
    """Eliminate every node but the last, in place in the upper triangle, and return the log pivots.

    Their sum is the log of the weighted count of spanning trees. Removing a node adds
    w_ij w_il / degree to each pair of its neighbours: all sums of positive terms, kept as logs.
    """
    size = len(log_weights)
    pivots = np.empty(size - 1)
    for node in range(size - 1):
        line = log_weights[node]
        largest = line[node + 1 :].max()
        pivots[node] = largest
        if largest == -np.inf:
            continue
        pivots[node] += np.log(np.exp(line[node + 1 :] - largest).sum())
        for left in range(node + 1, size):
            share = line[left] - pivots[node]
            for right in range(left + 1, size):
                old, new = log_weights[left, right], share + line[right]
                if new > old - _NEGLIGIBLE:
                    log_weights[left, right] = max(old, new) + np.log1p(np.exp(-abs(old - new)))
    return pivots
