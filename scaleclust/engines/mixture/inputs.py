"""The per-row inputs beside the features: weights and a starting partition."""

from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.storage.columns import read_labels


def read_weights(sample_weight: Any, n_rows: int) -> tuple[Array | None, float]:
    """Return checked weights, and the factor by which they were scaled.

    A weight counts repeats of its row. Weights that average under 1 cannot, and would make BIC
    take a large data set for a few rows, so they are scaled to average 1.
    """
    if sample_weight is None:
        return None, 1.0
    try:
        weights = read_labels(sample_weight, n_rows, "sample weights").astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError) as cause:
        raise InputError(f"The sample weights are not numbers: {cause}.") from cause
    if (is_bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(is_bad.argmax())
        raise InputError(
            f"The sample weight of row {row} is {weights[row]}. Give finite weights of 0 or more."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a positive weight.")
    factor = max(np.count_nonzero(weights) / float(weights.sum()), 1.0)
    weights *= factor
    return weights, factor


def read_partition(
    init_labels: Any, n_rows: int, n_clusters: int | None
) -> tuple[Array | None, int | None]:
    """Return the labels renumbered from 0 in sorted order, with -1 kept, and the cluster count."""
    if init_labels is None:
        return None, n_clusters
    labels = read_labels(init_labels, n_rows, "init_labels")
    if labels.dtype.kind not in "biuf":
        labels = np.unique(labels.astype(str), return_inverse=True)[1]
    values = np.unique(labels).astype(np.float64)
    if (is_bad := ~np.isfinite(values) | (values < -1) | (values != np.floor(values))).any():
        raise InputError(
            f"init_labels holds {values[is_bad][0]:g}. Give whole numbers from 0, or -1 for none."
        )
    count = int(np.count_nonzero(values >= 0))
    if not count:
        raise InputError("init_labels is -1 for every row. Label some rows, or leave it out.")
    if n_clusters not in (None, count):
        raise ParameterError(
            f"n_clusters is {n_clusters}, but init_labels has {count} cluster(s). "
            "Make them agree, or leave n_clusters out."
        )
    if values[-1] != count - 1:
        labels = np.searchsorted(values, labels) - (len(values) - count)
    return labels.astype(np.int32, copy=False), count
