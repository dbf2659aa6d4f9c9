"""Repeated rows, which BIC would take for evidence of more clusters."""

import numpy as np

from scaleclust.core.arrays import Array

_MANY_COPIES = 1.5
_LEAST_COPIED_ROWS = 20


def mean_copies(sample: Array, n_rows: int) -> float:
    """Estimate how many times a row occurs. Rounded rows that agree by chance are no copies."""
    if sample.shape[1] < 2:
        return 1.0
    _, sizes = np.unique(sample, axis=0, return_counts=True)
    if np.count_nonzero(sizes > 1) < _LEAST_COPIED_ROWS:
        return 1.0
    pairs = sizes @ (sizes - 1)
    by_column = (np.unique(column, return_counts=True)[1] for column in sample.T)
    if 2 * pairs < min(each @ (each - 1) for each in by_column):
        return 1.0
    # One row with very many copies is a point mass, and says nothing of the others.
    sizes = np.minimum(sizes, np.sort(sizes)[-_LEAST_COPIED_ROWS])
    others = sizes @ (sizes - 1) / sizes.sum() * (n_rows - 1) / (len(sample) - 1)
    return float(1 + others) if 1 + others >= _MANY_COPIES else 1.0
