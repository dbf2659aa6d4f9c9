"""Slow, obvious versions of the local-structure model."""

from itertools import combinations, product

import numpy as np
from scipy.spatial.distance import pdist, squareform


def neighbourhood_factor(classes, likelihood, n_outliers, mismatch, null_weight):
    """Sum out one neighbourhood's state. `likelihood` is (classes, subsets)."""
    total = null_weight
    for subset, left_out in enumerate(combinations(range(len(classes)), n_outliers)):
        inside = np.delete(classes, left_out)
        for label, weights in enumerate(likelihood):
            total += weights[subset] * mismatch ** np.count_nonzero(inside != label)
    return total


def marginals(members, likelihoods, priors, n_outliers, mismatch, null_weight):
    """Return each point's posterior, from the weight of every labelling."""
    n_points, n_classes = priors.shape
    labellings = np.array(list(product(range(n_classes), repeat=n_points)))
    weights = priors[np.arange(n_points), labellings].prod(axis=1)
    for points, likelihood in zip(members, likelihoods, strict=True):
        factor = np.empty((n_classes,) * len(points))
        for classes in np.ndindex(factor.shape):
            factor[classes] = neighbourhood_factor(
                np.array(classes), likelihood, n_outliers, mismatch, null_weight
            )
        weights *= factor[tuple(labellings[:, points].T)]
    return np.stack([np.bincount(column, weights) for column in labellings.T]) / weights.sum()


def features(points):
    """Describe a set of points from their coordinates."""
    distances = pdist(points)
    nearest = (squareform(distances) + np.diag(np.full(len(points), np.inf))).min(axis=1)
    sums = [(power, (distances**power).sum()) for power in (2, -2, -1, 1, 4)]
    sums += [(1, nearest.sum()), (2, (nearest**2).sum())]
    for corners in range(3, min(points.shape[1] + 1, 4) + 1):
        edges = [np.array(rest) - first for first, *rest in combinations(points, corners)]
        sums.append((2 * (corners - 1), sum(np.linalg.det(e @ e.T) for e in edges)))
    extent = np.log(sums[0][1])
    return np.array([extent] + [np.log(total) - power / 2 * extent for power, total in sums[1:]])
