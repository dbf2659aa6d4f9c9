"""Kernels that lower the Potts energy of one block of a graph, and contract it.

Indices in the inner loops are unsigned, which spares the test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.partitions import sorted_by
from scaleclust.kernels.tally import tally

_MOST_ROUNDS = 4


class Totals(NamedTuple):
    """Of each node, or of each cluster."""

    masses: Array
    rows: Array


@kernel
def move_nodes(
    block: Csr,
    nodes: Totals,
    labels: Array,
    clusters: Totals,
    order: Array,
    resolution: float,
    least_rows: float,
) -> int:
    """Move the nodes in `order` to the neighbouring cluster of least energy, and count the moves.

    `labels` covers the halo too. It and `clusters` change in place. No cluster shrinks below
    `least_rows`. A node is looked at again only if a neighbour has moved.
    """
    indptr, columns, weights = block
    masses, rows = clusters
    links, seen = np.zeros(len(masses)), np.empty(len(masses) + 1, np.int32)
    is_due, n_moves = np.ones(len(labels), np.bool_), 0
    for _ in range(_MOST_ROUNDS):
        for node in order:
            own = labels[node]
            if not is_due[node] or rows[own] - nodes.rows[node] < least_rows:
                continue
            is_due[node], count = False, 0
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                label = np.uint32(labels[np.uint32(columns[entry])])
                count = tally(links, seen, count, label, weights[entry])
            price = resolution * nodes.masses[node]
            best, best_gain = own, links[own] - price * (masses[own] - nodes.masses[node])
            for index in range(count):
                label = np.uint32(seen[index])
                gain, links[label] = links[label] - price * masses[label], 0
                if gain > best_gain:
                    best, best_gain = np.int32(label), gain
            mass = nodes.masses[node]
            if best != own:
                labels[node], n_moves = best, n_moves + 1
                masses[own], rows[own] = masses[own] - mass, rows[own] - nodes.rows[node]
                masses[best], rows[best] = masses[best] + mass, rows[best] + nodes.rows[node]
                for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                    column = np.uint32(columns[entry])
                    is_due[column] |= labels[column] != best
    return n_moves


@kernel
def contracted(block: Csr, group: Array) -> Csr:
    """Return the summed edges between groups, with no loops. `group` covers the halo too."""
    indptr, columns, weights = block
    n_nodes, n_groups = len(indptr) - 1, group.max() + 1
    order = sorted_by(group[:n_nodes])
    starts = np.zeros(n_groups + 1, np.int64)
    targets, sums = np.empty(len(columns) + 1, np.int32), np.empty(len(columns), np.float32)
    totals, size, position = np.zeros(n_groups), 0, 0
    for source in range(n_groups):
        count = size
        while position < n_nodes and group[order[position]] == source:
            node = order[position]
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                target = np.uint32(group[np.uint32(columns[entry])])
                count = tally(totals, targets, count, target, weights[entry])
            position += 1
        for index in range(size, count):
            target = targets[index]
            targets[size], sums[size], totals[target] = target, totals[target], 0
            size += target != source
        starts[source + 1] = size
    return Csr(starts, targets[:size].copy(), sums[:size].copy())


@kernel
def within(block: Csr, labels: Array) -> Csr:
    """Return only the edges whose ends have one label."""
    indptr, columns, weights = block
    kept = Csr(np.zeros_like(indptr), np.empty_like(columns), np.empty_like(weights))
    size = 0
    for node in range(len(indptr) - 1):
        for entry in range(indptr[node], indptr[node + 1]):
            kept.columns[size], kept.weights[size] = columns[entry], weights[entry]
            size += labels[columns[entry]] == labels[node]
        kept.indptr[node + 1] = size
    return Csr(kept.indptr, kept.columns[:size], kept.weights[:size])
