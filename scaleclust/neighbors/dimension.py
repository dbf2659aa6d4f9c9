"""The intrinsic dimension, from the outer half of each neighbourhood, which near copies spare."""

import numpy as np
from scipy.special import betaincinv

from scaleclust.core.arrays import Array

_MOST_DIMENSIONS = 100.0


def middle_ratios(lengths: Array) -> Array:
    """Return each node's distance to its middle neighbour over that to its last."""
    last = lengths[:, -1]
    return lengths[:, (lengths.shape[1] - 1) // 2] / np.where(last > 0, last, 1)


def dimension_of(ratios: Array, width: int) -> float:
    """In d dimensions (r_j / r_k)^d has the law Beta(j, k - j), whose median this matches."""
    middle, median = (width + 1) // 2, float(np.median(ratios))
    if median in (0, 1):
        return _MOST_DIMENSIONS if median else 1.0
    dimension = np.log(betaincinv(middle, width - middle, 0.5)) / np.log(median)
    return float(np.clip(dimension, 1, _MOST_DIMENSIONS))
