"""The intrinsic dimension, which says how much the core radii vary by chance."""

import numpy as np

from scaleclust.core.arrays import Array

NEIGHBORS = 4
SAMPLE = 4096
_MOST_PER_COLUMN = 3


def intrinsic_dimension(lengths: Array, n_columns: int) -> float:
    """Estimate it from some nodes' distances to their nearest neighbours.

    A ball that holds twice as many neighbours has, at the median, twice the volume. Rows that are
    spaced more evenly than by chance give a dimension above their number of columns.
    """
    half = min(lengths.shape[1], NEIGHBORS) // 2
    if not half:
        return float(n_columns)
    inner, outer = lengths[:, half - 1], lengths[:, 2 * half - 1]
    usable = (inner > 0) & np.isfinite(outer)
    if not usable.any():
        return float(n_columns)
    doublings = float(np.median(np.log2(outer[usable] / inner[usable])))
    return 1 / max(doublings, 1 / (_MOST_PER_COLUMN * n_columns))
