"""Kernels that condense a dendrogram into clusters. Branches are numbered as in a linkage."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.trees import find

_HIGHEST_DENSITY = 1e290


class Dendrogram(NamedTuple):
    children: Array
    """int32, (merges, 2)"""
    heights: Array
    """float32, positive: of the nodes, where they enter the tree, and then of the merges."""
    masses: Array
    """int32: the rows under each branch."""


class Condensed(NamedTuple):
    """The tree of clusters, whose root is cluster 0. A parent precedes its children."""

    parents: Array
    stabilities: Array
    peaks: Array
    """The least height at which a row leaves each cluster or one below it."""
    homes: Array
    """The last cluster that each node is part of."""
    levels: Array
    """The height at which each node leaves its home."""


@kernel
def first_merges(children: Array, heights: Array) -> Array:
    """Return the height of each node's first merge."""
    firsts = np.empty(len(children) + 2, heights.dtype)
    for merge in range(len(children)):
        for side in range(2):
            firsts[min(children[merge, side], len(children) + 1)] = heights[merge]
    return firsts[:-1]


@kernel
def excess_masses(tree: Dendrogram) -> Array:
    """Return, for both sides of each merge, the sum over its rows of log(merge / entry height)."""
    (children, heights, masses), n_nodes = tree, len(tree.children) + 1
    excess = np.empty(children.shape)
    for merge in range(len(children)):
        for side in range(2):
            branch = children[merge, side]
            below = branch - n_nodes
            total = excess[below, 0] + excess[below, 1] if below >= 0 else 0.0
            if heights[branch] < heights[n_nodes + merge]:
                rise = np.float64(heights[n_nodes + merge]) / heights[branch]
                total += masses[branch] * np.log(rise)
            excess[merge, side] = total
    return excess


@kernel
def spread_upwards(children: Array, sides: Array) -> None:
    """In place, raise each side's value to that of any split within it: its lesser side's."""
    n_nodes = len(children) + 1
    best_within = np.zeros(2 * n_nodes - 1, sides.dtype)
    for merge in range(len(children)):
        left, right = best_within[children[merge, 0]], best_within[children[merge, 1]]
        sides[merge, 0], sides[merge, 1] = max(sides[merge, 0], left), max(sides[merge, 1], right)
        best_within[n_nodes + merge] = max(left, right, min(sides[merge, 0], sides[merge, 1]))


@kernel
def _density(height: float, power: float) -> float:
    return min(height**-power, _HIGHEST_DENSITY)


@kernel
def condense(tree: Dendrogram, distinct: Array, least_mass: int, power: float) -> Condensed:
    """Follow each cluster down until it splits into two distinct sides, or runs out of rows.

    A cluster's stability is its excess of mass: the sum over its rows of height^-power where
    they leave it, less that where it began.
    """
    (children, heights, masses), n_nodes = tree, len(tree.children) + 1
    n_clusters, count = 1 + 2 * np.count_nonzero(distinct[:, 0] & distinct[:, 1]), 1
    parents, stabilities = np.zeros(n_clusters, np.int32), np.zeros(n_clusters)
    births, peaks = np.full(n_clusters, np.inf), np.full(n_clusters, np.inf, np.float32)
    homes, levels = np.zeros(len(masses), np.int32), np.zeros(len(masses), np.float32)
    unit = np.float64(heights[n_nodes + len(children) // 2 - 1])
    for branch in range(len(masses) - 1, -1, -1):
        home, height, merge = homes[branch], heights[branch], branch - n_nodes
        if levels[branch] > 0:
            if merge >= 0:
                for side in range(2):
                    child = children[merge, side]
                    homes[child], levels[child] = home, levels[branch]
            continue
        peaks[home], gain = height, _density(height / unit, power)
        gain -= _density(births[home] / unit, power)
        if merge < 0:
            levels[branch] = height
            stabilities[home] += masses[branch] * gain
            continue
        for side in range(2):
            child, other = children[merge, side], children[merge, 1 - side]
            homes[child] = home
            if distinct[merge, 0] and distinct[merge, 1]:
                parents[count], births[count], homes[child] = home, height, count
                count += 1
            elif distinct[merge, side] or (
                not distinct[merge, 1 - side]
                and masses[child] >= max(least_mass, masses[other] + side)
            ):
                continue
            else:
                levels[child] = height
            stabilities[home] += masses[child] * gain
    for cluster in range(n_clusters - 1, 0, -1):
        peaks[parents[cluster]] = min(peaks[parents[cluster]], peaks[cluster])
    return Condensed(parents, stabilities, peaks, homes[:n_nodes], levels[:n_nodes])


@kernel
def most_stable(parents: Array, stabilities: Array) -> Array:
    """Return the chosen cluster at or above each cluster, or -1.

    The choice has the most stability of any disjoint clusters, and is the root only if it is alone.
    """
    below, chosen = np.zeros(len(parents)), np.full(len(parents), -1, np.int32)
    for cluster in range(len(parents) - 1, 0, -1):
        below[parents[cluster]] += max(stabilities[cluster], below[cluster])
    chosen[0] = 0 if len(parents) == 1 else -1
    for cluster in range(1, len(parents)):
        if chosen[parents[cluster]] >= 0:
            chosen[cluster] = chosen[parents[cluster]]
        elif stabilities[cluster] >= below[cluster]:
            chosen[cluster] = cluster
    return chosen


@kernel
def flood(labels: Array, sources: Array, targets: Array) -> Array:
    """Give each noise node the label that first reaches it along the sorted edges of a tree."""
    parents = np.arange(len(labels), dtype=np.int32)
    for edge in range(len(sources)):
        left, right = find(parents, sources[edge]), find(parents, targets[edge])
        if labels[left] < 0:
            parents[left] = right
        elif labels[right] < 0:
            parents[right] = left
    flooded = np.empty_like(labels)
    for node in range(len(labels)):
        flooded[node] = labels[find(parents, node)]
    return flooded


@kernel
def commonest_labels(neighbors: Array, labels: Array, is_free: Array) -> Array:
    """Give each free node the commonest label among its neighbours. Its own wins a tie."""
    votes, out = np.zeros(labels.max() + 1, np.int32), labels[: len(neighbors)].copy()
    for node in np.flatnonzero(is_free):
        for other in neighbors[node]:
            votes[labels[other]] += 1
        for other in neighbors[node]:
            if votes[labels[other]] > votes[out[node]]:
                out[node] = labels[other]
        for other in neighbors[node]:
            votes[labels[other]] = 0
    return out
