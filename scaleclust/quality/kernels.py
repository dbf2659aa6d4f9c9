"""Sums by cluster."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import vector_kernel


@vector_kernel
def cluster_sums(points: Array, labels: Array, n_labels: int) -> Array:
    """Return for noise, and then each label: the count, the sum of squares and the sum."""
    sums = np.zeros((n_labels + 1, 2 + points.shape[1]))
    for row in range(len(points)):
        line, point, squares = sums[labels[row] + 1], points[row], 0.0
        for column in range(len(point)):
            value = np.float64(point[column])
            line[2 + column] += value
            squares += value * value
        line[0] += 1
        line[1] += squares
    return sums
