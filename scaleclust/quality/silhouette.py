"""Rousseeuw's silhouette, on a sample."""

from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array
from scaleclust.kernels.kmeans import centre_scores, squared_norms
from scaleclust.neighbors.exact import is_dense_euclidean
from scaleclust.neighbors.metrics import Space, pairwise_distances


def distances_among(rows: Any, metric: str) -> Array:
    """Return all distances among a few rows, in the metric's units."""
    space = Space.fit(metric, rows, float(abs(rows).max()))
    points = space.prepare(rows)
    if is_dense_euclidean(space.search_metric, points):
        points = points.astype(np.float64)
        distances = centre_scores(points, points)
        distances += squared_norms(points)
        np.sqrt(np.maximum(distances, 0, out=distances), out=distances)
    else:
        distances = pairwise_distances(space.search_metric, points, points)
    np.fill_diagonal(distances, 0)
    return space.in_metric_units(distances)


def silhouette(rows: Any, labels: Array, metric: str) -> float | None:
    """Return the mean over the rows that are neither noise nor alone in their cluster."""
    (kept,) = np.nonzero(labels != -1)
    _, own, sizes = np.unique(labels[kept], return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        return None
    everyone = np.arange(len(kept))
    members = sparse.csr_array((np.ones(len(kept)), (own, everyone)))
    totals = members @ distances_among(rows[kept], metric)
    within = totals[own, everyone] / np.maximum(sizes[own] - 1, 1)
    totals[own, everyone] = np.inf
    nearest = (totals / sizes[:, None]).min(axis=0)
    widths = (nearest - within) / np.maximum(np.maximum(nearest, within), 1e-300)
    return float(widths[sizes[own] > 1].mean())
