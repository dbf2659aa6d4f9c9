"""Neighbours by comparing all pairs in float64."""

import numpy as np
from scipy.spatial.distance import cdist


def all_distances(X, metric="euclidean", rows=None):
    """Return the distances from `rows` to all rows, with infinity from a row to itself."""
    X = np.asarray(X, np.float64)
    rows = np.arange(len(X)) if rows is None else rows
    if metric == "hellinger":
        roots = np.sqrt(X / X.sum(axis=1, keepdims=True))
        distances = np.sqrt(np.maximum(1 - roots[rows] @ roots.T, 0))
    elif metric in ("jaccard", "dice"):
        distances = cdist(X[rows] != 0, X != 0, metric)
    else:
        distances = cdist(X[rows], X, {"manhattan": "cityblock"}.get(metric, metric))
    distances[np.arange(len(rows)), rows] = np.inf
    return distances


def recall(graph, X, metric="euclidean", n_sampled=600):
    rows = np.arange(0, len(X), max(len(X) // n_sampled, 1))
    distances = all_distances(X, metric, rows)
    indices = np.asarray(graph.indices)[rows]
    radii = np.partition(distances, indices.shape[1] - 1, axis=1)[:, indices.shape[1] - 1]
    return np.mean(np.take_along_axis(distances, indices, 1) <= radii[:, None] * (1 + 1e-6))
