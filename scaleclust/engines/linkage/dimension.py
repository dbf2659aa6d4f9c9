"""The intrinsic dimension, which says how much the core radii vary by chance."""

import numpy as np

from scaleclust.core.arrays import Array

_NEIGHBORS = 4
SAMPLE = 4096
_MOST_PER_COLUMN = 3


def intrinsic_dimension(lengths: Array, n_columns: int) -> float:
    """Estimate it from some nodes' distances to their nearest neighbours.

    In d dimensions log(r_(j+1) / r_j) has mean 1 / (d j). Rows that are spaced more evenly than by
    chance give a dimension above their number of columns.
    """
    half = min(lengths.shape[1], _NEIGHBORS) // 2
    if not half:
        return float(n_columns)
    inner, outer = lengths[:, half - 1], lengths[:, 2 * half - 1]
    usable = (inner > 0) & np.isfinite(outer)
    if not usable.any():
        return float(n_columns)
    growth = float(np.log(outer[usable] / inner[usable]).mean())
    return 1 / max(
        growth / sum(1 / j for j in range(half, 2 * half)), 1 / _MOST_PER_COLUMN / n_columns
    )
