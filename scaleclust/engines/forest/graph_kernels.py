"""Kernels that sweep one block of the weighted graph."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr, Edges
from scaleclust.kernels.jit import kernel
from scaleclust.kernels.tally import TopFew, keep_top, tally, tally_shares

# The longest edge keeps a weight, so that no node is left without one.
_LARGEST_EXPONENT = 30


@kernel
def gaussian_weights(lengths: Csr, bandwidths: Array, heights: Array, sharpness: float) -> Array:
    weights = np.empty_like(lengths.weights)
    for row in range(len(lengths.indptr) - 1):
        for entry in range(lengths.indptr[row], lengths.indptr[row + 1]):
            column, length = lengths.columns[entry], lengths.weights[entry]
            exponent = (
                np.float32(sharpness) * length * length / (bandwidths[row] * bandwidths[column])
            )
            height = heights[row] * heights[column]
            weights[entry] = height * np.exp(-min(exponent, np.float32(_LARGEST_EXPONENT)))
    return weights


@kernel
def group_nodes(block: Csr, order: Array, most_nodes: int, sweeps: int) -> Array:
    """Move each node to the small group with the most weight to it per square root of its size.

    A node whose weight lies mostly outside the block stays alone, to be merged once blocks join.
    """
    indptr, columns, weights = block
    n_nodes = len(order)
    group, sizes = np.arange(n_nodes).astype(np.int32), np.ones(n_nodes, np.int32)
    for node in range(n_nodes):
        balance = 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            balance += weights[entry] if columns[entry] < n_nodes else -weights[entry]
        if balance < 0:
            sizes[node] = most_nodes + 1
    discount = 1 / np.sqrt(np.maximum(np.arange(most_nodes + 2), 1))
    discount[most_nodes:] = 0
    totals, seen = np.zeros(n_nodes), np.empty(n_nodes + 1, np.int32)
    for _ in range(sweeps):
        for node in order:
            best = group[node]
            if sizes[best] > most_nodes:
                continue
            count = 0
            for entry in range(indptr[node], indptr[node + 1]):
                if columns[entry] < n_nodes:
                    count = tally(totals, seen, count, group[columns[entry]], weights[entry])
            sizes[best] -= 1
            best_pull = totals[best] * discount[sizes[best]]
            for index in range(count):
                other = seen[index]
                pull, totals[other] = totals[other] * discount[sizes[other]], 0
                if pull > best_pull:
                    best, best_pull = other, pull
            group[node] = best
            sizes[best] += 1
    return group


@kernel
def contracted_edges(block: Csr, group: Array, names: Array, order: Array) -> Edges:
    """Return the summed edges between groups, where `group` numbers the columns' groups from 0.

    `names` gives each group's number in the whole graph, and `order` sorts the rows by group.
    """
    indptr, columns, weights = block
    sources, targets = np.empty(len(columns), np.int32), np.empty(len(columns), np.int32)
    sums = np.empty(len(columns), np.float32)
    totals, seen = np.zeros(len(names)), np.empty(len(names) + 1, np.int32)
    size = count = 0
    for position in range(len(order)):
        node = order[position]
        for entry in range(indptr[node], indptr[node + 1]):
            count = tally(totals, seen, count, group[columns[entry]], weights[entry])
        if position + 1 == len(order) or group[order[position + 1]] != group[node]:
            for index in range(count):
                other = seen[index]
                sources[size], targets[size], sums[size] = (
                    names[group[node]],
                    names[other],
                    totals[other],
                )
                size += other != group[node]
                totals[other] = 0
            count = 0
    return Edges(sources[:size].copy(), targets[:size].copy(), sums[:size].copy())


@kernel
def membership_step(
    block: Csr, current: TopFew, roots: TopFew, root_weight: float, n_labels: int, few: int
) -> TopFew:
    """Return the largest entries of (D^-1 W U + q Y) / (1 + q), for U current and Y the roots."""
    indptr, columns, weights = block
    shape = (len(indptr) - 1, few)
    out = TopFew(np.empty(shape, np.int32), np.empty(shape, np.float32))
    totals, seen = np.zeros(n_labels), np.empty(n_labels + 1, np.int32)
    for row in range(shape[0]):
        start, stop, degree = indptr[row], indptr[row + 1], 0.0
        for entry in range(start, stop):
            degree += weights[entry]
        count = tally_shares(columns[start:stop], weights[start:stop], current, totals, seen, 0)
        # A node without edges is its own root.
        own = root_weight * degree if degree > 0 else 1.0
        for slot in range(roots.labels.shape[1]):
            if own * roots.shares[row, slot] > 0:
                count = tally(
                    totals, seen, count, roots.labels[row, slot], own * roots.shares[row, slot]
                )
        keep_top(totals, seen, count, 1 / (degree + own), out, row)
    return out


@kernel
def crossing_shares(block: Csr, labels: Array) -> Array:
    """Return the share of each node's edges that lead to another label."""
    shares = np.zeros(len(block.indptr) - 1, np.float32)
    for row in range(len(shares)):
        start, stop, crossing = block.indptr[row], block.indptr[row + 1], 0
        for entry in range(start, stop):
            crossing += labels[block.columns[entry]] != labels[row]
        shares[row] = crossing / max(stop - start, 1)
    return shares
