"""Cluster trees from their definition, on dense matrices in float64."""

import numpy as np
from scipy.cluster.hierarchy import cophenet
from scipy.spatial.distance import squareform

from tests.oracles.neighbors import all_distances


def edge_weights(X, min_samples, alpha, metric="euclidean"):
    """Return max(r_k(i), r_k(j), distance / alpha) for all pairs, with r_k on the diagonal."""
    distances = all_distances(X, metric)
    np.fill_diagonal(distances, 0)
    radii = np.sort(distances, axis=1)[:, min_samples - 1]
    return np.maximum(np.maximum.outer(radii, radii), distances / alpha)


def minimax(weights):
    """Return the least greatest weight on a path between each two nodes, by Prim's method."""
    heights, inside = np.diag(np.diag(weights)), np.zeros(len(weights), bool)
    best, via, node = np.full(len(weights), np.inf), np.zeros(len(weights), int), 0
    for _ in range(len(weights) - 1):
        inside[node] = True
        via[weights[node] < best], best = node, np.minimum(best, weights[node])
        node = np.flatnonzero(~inside)[best[~inside].argmin()]
        heights[node, inside] = np.maximum(heights[via[node], inside], best[node])
        heights[inside, node] = heights[node, inside]
    return heights


def true_heights(X, min_samples, alpha, metric="euclidean"):
    return minimax(edge_weights(X, min_samples, alpha, metric))


def heights_of(tree):
    """Return all merge heights of one of our trees, by way of SciPy."""
    heights = squareform(cophenet(tree.to_linkage()))
    np.fill_diagonal(heights, tree.core_radii)
    return heights


def distortion(a, b, units, rows):
    """Compare all pairs of the shared rows."""
    sides = []
    for tree, shared in zip((a, b), rows, strict=True):
        heights = heights_of(tree)
        if units == "density":
            least = heights[heights > 0].min() if heights.any() else 1
            heights = tree.min_samples / tree.n_rows / np.maximum(heights, least) ** tree.n_columns
        sides.append(heights[np.ix_(shared, shared)])
    return np.abs(sides[0] - sides[1]).max() / (np.max(sides) if units == "density" else 1)
