"""A fitted mixture's per-row answers, as blocks that are computed when they are read."""

from operator import getitem, itemgetter

import numpy as np

from scaleclust.core.arrays import block_bounds, even_bounds, spans
from scaleclust.engines.mixture.fitted import (
    FittedMixture,
    draw_labels,
    draw_rows,
    label_rows,
    log_densities,
    probabilities,
)
from scaleclust.runtime import Blocks, Rows
from scaleclust.runtime.outputs import BlockArray

_MOST_BLOCK_VALUES = 2**23


def lazy_labels(rows: Rows, fitted: FittedMixture, threshold: float) -> BlockArray:
    pairs = rows.blocks.apply(label_rows, fitted, threshold)
    return BlockArray(pairs.apply(itemgetter(0)), rows.bounds, np.int32)


def lazy_log_densities(rows: Rows, fitted: FittedMixture) -> BlockArray:
    return BlockArray(rows.blocks.apply(log_densities, fitted), rows.bounds, np.float64)


def lazy_probabilities(rows: Rows, fitted: FittedMixture) -> BlockArray:
    """With many clusters, the input's blocks are cut so that an output block fits a task."""
    blocks, bounds = rows.blocks, rows.bounds
    height = max(_MOST_BLOCK_VALUES // fitted.n_outcomes, 1)
    if height < bounds[1]:
        bounds = np.union1d(even_bounds(rows.n_rows, 2 ** int(np.log2(height))), bounds)
        blocks, parts = blocks.within(rows.bounds, bounds)
        blocks = blocks.apply(getitem, parts)
    return BlockArray(blocks.apply(probabilities, fitted), bounds, np.float64, (fitted.n_outcomes,))


def lazy_sample(n_rows: int, fitted: FittedMixture, seed: int) -> tuple[BlockArray, BlockArray]:
    d = fitted.means.shape[1]
    bounds = block_bounds(n_rows, d)
    parts = Blocks(spans(bounds))
    return (
        BlockArray(parts.apply(draw_rows, fitted, seed), bounds, np.float64, (d,)),
        BlockArray(parts.apply(draw_labels, fitted, seed), bounds, np.int32),
    )
