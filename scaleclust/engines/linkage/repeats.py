"""Rows that come in copies. A copy was not drawn anew, so it is no evidence of a cluster."""

import numpy as np

from scaleclust.core.arrays import Array


def are_point_masses(counts: Array) -> bool:
    """Return whether there are so few distinct rows that each is a place of its own."""
    return len(counts) ** 2 < counts.sum()


def typical_repeats(counts: Array) -> float:
    """Return how many rows make one piece of evidence, given the copies of each distinct row."""
    if 2 * np.count_nonzero(counts > 1) < len(counts) or are_point_masses(counts):
        return 1.0
    return float(np.median(counts))
