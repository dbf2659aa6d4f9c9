"""Labelling only the most confident share of rows, and the error that each share brings."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array

_POINTS = 100


class ErrorCurve(NamedTuple):
    """The error among the most confident rows, as their share grows."""

    coverage: Array
    """The share of rows that get a label."""
    error: Array
    """The share of those labels that are wrong."""
    threshold: Array
    """The least confidence among them."""

    @classmethod
    def of(cls, confidence: Array, is_wrong: Array) -> "ErrorCurve":
        order, count = np.argsort(-confidence, kind="stable"), len(confidence)
        last = np.unique(-(-np.arange(1, _POINTS + 1) * count // _POINTS)) - 1
        errors = np.cumsum(is_wrong[order])[last]
        return cls((last + 1) / count, errors / (last + 1), confidence[order[last]])


def covered(labels: Array, confidence: Array, coverage: float) -> Array:
    """Return the labels of the most confident share of rows, and -1 for the rest."""
    kept = max(round(coverage * len(labels)), 1)
    if kept >= len(labels):
        return labels
    threshold = np.partition(confidence, -kept)[-kept]
    inside = confidence > threshold
    # Earlier rows win a tie, so that the share is exact.
    inside[np.flatnonzero(confidence == threshold)[: kept - np.count_nonzero(inside)]] = True
    return np.where(inside, labels, np.int32(-1))
