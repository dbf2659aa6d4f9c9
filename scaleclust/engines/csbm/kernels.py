"""Kernels that split edges into layers, and that add up and choose each node's top few shares."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.tally import TopFew, tally_shares


def unweighted(block: Csr) -> Csr:
    """Return the block with every weight 1."""
    is_so = (block.weights == 1).all()
    return block if is_so else block._replace(weights=np.ones_like(block.weights))


@kernel
def layers_of(weights: Array, cuts: Array) -> Array:
    """Return how many cuts lie below each weight."""
    layers = np.zeros(len(weights), np.uint8)
    for cut in cuts:
        for entry in range(len(weights)):
            layers[entry] += weights[entry] > cut
    return layers


@kernel
def split_rows(block: Csr, layers: Array, n_layers: int) -> Csr:
    """Return the block with one row for each layer of each node, and every weight 1."""
    indptr, columns, _ = block
    cursor = np.zeros((len(indptr) - 1) * n_layers + 2, np.int64)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            cursor[row * n_layers + layers[entry] + 2] += 1
    for row in range(2, len(cursor)):
        cursor[row] += cursor[row - 1]
    split = np.empty_like(columns)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            line = row * n_layers + layers[entry] + 1
            split[cursor[line]] = columns[entry]
            cursor[line] += 1
    return Csr(cursor[:-1], split, np.ones(len(columns), np.float32))


@kernel
def tally_rows(block: Csr, top: TopFew, n_clusters: int) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of (the block's positive entries) x (the top few shares)."""
    indptr, columns, weights = block
    n_rows = len(indptr) - 1
    room = min(len(columns) * top.labels.shape[1], n_rows * n_clusters)
    sums, labels = np.empty(room, np.float32), np.empty(room, np.int32)
    starts = np.zeros(n_rows + 1, np.int32)
    totals, seen = np.zeros(n_clusters), np.empty(n_clusters + 1, np.int32)
    for row in range(n_rows):
        first, stop = indptr[row], indptr[row + 1]
        count = tally_shares(columns[first:stop], weights[first:stop], top, totals, seen, 0)
        for index in range(count):
            label, slot = seen[index], starts[row] + index
            labels[slot], sums[slot], totals[label] = label, totals[label], 0
        starts[row + 1] = starts[row] + count
    return sums[: starts[-1]], labels[: starts[-1]], starts
