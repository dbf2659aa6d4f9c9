"""The decision rule's loop over the parts of a graph, of which there may be millions."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.partitions import adjusted_rand


@kernel
def best_level_of_parts(
    partitions: Array, nodes: Array, bounds: Array, weights: Array, power: float
) -> Array:
    """Return each part's level of least expected loss, or the coarsest if none has any weight.

    A part's leaves lie between two `bounds`, and `weights` has the shape (levels, parts).
    """
    best = np.full(len(bounds) - 1, len(partitions) - 1)
    numbers = np.full(partitions.shape[1], -1, np.int32)
    for part in range(len(best)):
        start, stop = bounds[part], bounds[part + 1]
        levels = np.flatnonzero(weights[:, part])
        if len(levels) == 0:
            continue
        local = np.empty((len(levels), stop - start), np.int32)
        for row, level in enumerate(levels):
            labels, count = partitions[level, start:stop], 0
            for leaf, label in enumerate(labels):
                if numbers[label] < 0:
                    numbers[label], count = count, count + 1
                local[row, leaf] = numbers[label]
            for label in labels:
                numbers[label] = -1
        ari = adjusted_rand(local, local[:0], nodes[start:stop])
        agreement = (np.maximum(ari, 0) ** power * weights[:, part][levels]).sum(axis=1)
        best[part] = levels[agreement.argmax()]
    return best
