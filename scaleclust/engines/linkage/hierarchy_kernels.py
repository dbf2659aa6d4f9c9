"""Kernels on a dendrogram. With n nodes, branch i < n is node i and branch n + m is merge m."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.trees import find, subtree_sums


@kernel
def merge_children(sources: Array, targets: Array) -> Array:
    """Return the two branches that each edge of a sorted spanning tree joins."""
    n_nodes = len(sources) + 1
    parents, sizes = np.arange(n_nodes, dtype=np.int32), np.ones(n_nodes, np.int32)
    branches, children = parents.copy(), np.empty((n_nodes - 1, 2), np.int32)
    for merge in range(n_nodes - 1):
        left, right = find(parents, sources[merge]), find(parents, targets[merge])
        children[merge, 0], children[merge, 1] = branches[left], branches[right]
        if sizes[left] < sizes[right]:
            left, right = right, left
        parents[right], branches[left] = left, n_nodes + merge
        sizes[left] += sizes[right]
    return children


@kernel
def leaf_order(children: Array, heights: Array) -> tuple[Array, Array]:
    """Return each node's place in the dendrogram, and the height between each place and the next.

    Two nodes merge at the greatest height between their places.
    """
    n_nodes = len(children) + 1
    sizes = subtree_sums(children, np.ones(n_nodes, np.int32))
    places, gaps = np.zeros(len(sizes), np.int32), np.empty_like(heights)
    for merge in range(n_nodes - 2, -1, -1):
        left, right, start = children[merge, 0], children[merge, 1], places[n_nodes + merge]
        places[left], places[right] = start, start + sizes[left]
        gaps[start + sizes[left] - 1] = heights[merge]
    return places[:n_nodes], gaps


@kernel
def range_maxima(values: Array, firsts: Array, seconds: Array) -> Array:
    """Return the greatest of the values between each two positions, or 0 between equal ones."""
    size = len(values)
    heap, maxima = np.empty(2 * size, values.dtype), np.zeros(len(firsts), values.dtype)
    heap[size:] = values
    for index in range(size - 1, 0, -1):
        heap[index] = max(heap[2 * index], heap[2 * index + 1])
    for query in range(len(firsts)):
        low = size + min(firsts[query], seconds[query])
        high = size + max(firsts[query], seconds[query]) - 1
        greatest = maxima[query]
        while low <= high:
            greatest = max(greatest, heap[low], heap[high])
            low, high = (low + 1) // 2, (high - 1) // 2
        maxima[query] = greatest
    return maxima
