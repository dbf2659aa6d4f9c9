"""Disjoint sets, and binary trees whose merge i of n leaves is item n + i."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel


@inline_kernel
def find(parents: Array, node: int) -> int:
    """Return the root of a node's set, halving the path to it."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def subtree_sums(children: Array, of_leaves: Array) -> Array:
    """Return, for every item, the sum of the values of the leaves under it."""
    sums = np.empty(len(of_leaves) + len(children), of_leaves.dtype)
    for leaf in range(len(of_leaves)):
        sums[leaf] = of_leaves[leaf]
    for merge in range(len(children)):
        sums[len(of_leaves) + merge] = sums[children[merge, 0]] + sums[children[merge, 1]]
    return sums
