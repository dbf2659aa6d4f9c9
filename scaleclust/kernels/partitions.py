"""Kernels on partitions, each an array of labels from 0."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel


@kernel
def renumbered(labels: Array) -> Array:
    """Return the labels numbered from 0 in the order in which they first occur."""
    numbers, count = np.full(labels.max() + 1, -1, np.int32), 0
    out = np.empty(len(labels), np.int32)
    for item in range(len(labels)):
        if numbers[labels[item]] < 0:
            numbers[labels[item]] = count
            count += 1
        out[item] = numbers[labels[item]]
    return out


@kernel
def sorted_by(labels: Array) -> Array:
    """Return the stable order of the labels, by counting."""
    starts = np.zeros(labels.max() + 2, np.int64)
    for label in labels:
        starts[label + 1] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(labels), np.int32)
    for item in range(len(labels)):
        order[starts[labels[item]]] = item
        starts[labels[item]] += 1
    return order


@kernel
def _pairs(sizes: Array) -> float:
    return (sizes * (sizes - 1)).sum() / 2


@kernel
def _pairs_together(
    first: Array, order: Array, second: Array, n_labels: int, sizes: Array
) -> float:
    """Count the pairs that share a label in both partitions. `order` sorts the first."""
    cells, owners = np.zeros(n_labels), np.full(n_labels, -1, np.int32)
    pairs = 0.0
    for position in range(len(order)):
        item = np.uint32(order[position])
        label, size = np.uint32(second[item]), sizes[item]
        earlier = cells[label] * (owners[label] == first[item])
        pairs += size * (earlier + (size - 1) / 2)
        cells[label], owners[label] = earlier + size, first[item]
    return pairs


@kernel
def adjusted_rand(partitions: Array, others: Array, sizes: Array) -> Array:
    """Return the ARI of each row of `partitions` with each of `others`, or itself if that is empty.

    Item i stands for `sizes[i]` points.
    """
    is_symmetric = len(others) == 0
    if is_symmetric:
        others = partitions
    all_pairs = max(_pairs(np.array([sizes.sum()])), 1)
    of_others = [np.bincount(other, sizes) for other in others]
    other_pairs = [_pairs(cluster_sizes) for cluster_sizes in of_others]
    out = np.ones((len(partitions), len(others)))
    for row, labels in enumerate(partitions):
        order, own = sorted_by(labels), _pairs(np.bincount(labels, sizes))
        for column in range(row if is_symmetric else len(others)):
            expected = own * (other_pairs[column] / all_pairs)
            most = (own + other_pairs[column]) / 2
            if most > expected:
                both = _pairs_together(labels, order, others[column], len(of_others[column]), sizes)
                out[row, column] = (both - expected) / (most - expected)
            if is_symmetric:
                out[column, row] = out[row, column]
    return out


@kernel
def intersection(first: Array, second: Array) -> Array:
    """Return the partition whose items share a label in both."""
    cells, owners = np.empty(second.max() + 1, np.int32), np.full(second.max() + 1, -1, np.int32)
    out, count = np.empty(len(first), np.int32), 0
    for item in sorted_by(first):
        label = second[item]
        if owners[label] != first[item]:
            cells[label], owners[label], count = count, first[item], count + 1
        out[item] = cells[label]
    return renumbered(out)


def cell_sizes(first: Array, second: Array, sizes: Array) -> Array:
    """Return, for each item, the total size of those that share its label in both."""
    cells = intersection(first, second)
    return np.bincount(cells, sizes)[cells]


def majorities(first: Array, second: Array, sizes: Array) -> Array:
    """Return, for each label of the first partition, the second's that has most of its size."""
    order = np.argsort(cell_sizes(first, second, sizes), kind="stable")
    out = np.zeros(first.max() + 1, np.int32)
    out[first[order]] = second[order]
    return out


def by_size(labels: Array, sizes: Array) -> Array:
    """Return the labels numbered from the largest cluster down."""
    ranks = np.argsort(np.argsort(-np.bincount(labels, sizes), kind="stable"))
    return ranks.astype(np.int32)[labels]
