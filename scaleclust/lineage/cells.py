"""Arithmetic on the cells of a table of carried labels against fresh ones."""

import numpy as np

from scaleclust.core.arrays import Array

UNKNOWN, NOISE = -2, -1


def sums_by(groups: Array, values: Array) -> Array:
    """Return, for each cell, the sum of the values over its group."""
    return np.bincount(groups - UNKNOWN, values)[groups - UNKNOWN]


def commonest(groups: Array, values: Array, weights: Array, default: Array) -> Array:
    """Return, for each cell, the value of the heaviest cell of its group, if any has weight."""
    order = np.lexsort((weights, groups))
    heaviest = order[np.searchsorted(groups[order], groups, "right") - 1]
    return np.where(weights[heaviest] > 0, values[heaviest], default)
