"""Rows that come in copies. A copy was not drawn anew, so it is no evidence of a cluster."""

import numpy as np

from scaleclust.core.arrays import Array


def are_point_masses(counts: Array) -> bool:
    """Return whether there are so few distinct rows that each is a place of its own."""
    return len(counts) ** 2 < counts.sum()


def least_heap(counts: Array) -> float:
    """Return how many copies make a row a point mass, even among many distinct rows."""
    return 0.0 if are_point_masses(counts) else float(np.sqrt(counts.sum()))
