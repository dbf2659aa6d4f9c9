"""Sparse sums by label along a graph's edges, at a cost that does not depend on the label count."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel


class TopFew(NamedTuple):
    """Each node's largest shares, in falling order. An unused slot has label -1 and share 0."""

    labels: Array
    """int32, (nodes, few)"""
    shares: Array
    """float32, (nodes, few)"""


@inline_kernel
def tally(totals: Array, seen: Array, count: int, label: int | np.uint32, amount: float) -> int:
    """Add an amount to a label's total, and return how many labels are now listed in `seen`.

    Unseen labels have a total of zero, so amounts must be positive. `seen` needs one spare slot.
    """
    seen[np.uint64(count)] = label
    count += totals[label] == 0
    totals[label] += amount
    return count


@inline_kernel
def tally_shares(
    columns: Array, weights: Array, top: TopFew, totals: Array, seen: Array, count: int
) -> int:
    """Tally one row of (sparse matrix) x (top few shares), given that row's entries."""
    for entry in range(len(columns)):
        column = columns[entry]
        for slot in range(top.labels.shape[1]):
            if top.labels[column, slot] < 0:
                break
            amount = np.float64(weights[entry]) * top.shares[column, slot]
            if amount > 0:
                count = tally(totals, seen, count, top.labels[column, slot], amount)
    return count


@kernel
def keep_top(totals: Array, seen: Array, count: int, scale: float, out: TopFew, row: int) -> None:
    """Write the largest totals, times `scale`, to a row of `out`, and clear the tally."""
    labels, shares, last = out.labels, out.shares, out.labels.shape[1] - 1
    for slot in range(last + 1):
        labels[row, slot], shares[row, slot] = -1, 0
    for index in range(count):
        label = seen[index]
        share, totals[label] = np.float32(totals[label] * scale), 0
        if share > shares[row, last]:
            slot = last
            while slot > 0 and shares[row, slot - 1] < share:
                labels[row, slot], shares[row, slot] = labels[row, slot - 1], shares[row, slot - 1]
                slot -= 1
            labels[row, slot], shares[row, slot] = label, share


@kernel
def largest_shares(probabilities: Array, few: int, least: float) -> TopFew:
    """Return each row's largest values above `least`. The lower label wins a tie."""
    n_rows, n_labels = probabilities.shape
    top = TopFew(np.empty((n_rows, few), np.int32), np.empty((n_rows, few), np.float32))
    totals, seen = np.zeros(n_labels), np.empty(n_labels + 1, np.int32)
    for row in range(n_rows):
        count = 0
        for label in range(n_labels):
            if probabilities[row, label] > least:
                count = tally(totals, seen, count, label, probabilities[row, label])
        keep_top(totals, seen, count, 1.0, top, row)
    return top
