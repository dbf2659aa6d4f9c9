"""Kernels on a binary tree whose n leaves are items 0 to n - 1, and whose merge i is item n + i."""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import kernel


@kernel
def pieces_of(children: Array, is_split: Array, n_leaves: int) -> tuple[Array, Array]:
    """Undo the marked merges. Return each leaf's piece, and each piece's item.

    Every ancestor of a marked merge must be marked. A forest gives one piece per tree at least.
    """
    piece = np.full(n_leaves + len(children), -1, np.int32)
    items, count = np.empty(n_leaves, np.int32), 0
    for item in range(len(piece) - 1, -1, -1):
        if item >= n_leaves and is_split[item - n_leaves]:
            continue
        if piece[item] < 0:
            piece[item], items[count] = count, item
            count += 1
        if item >= n_leaves:
            piece[children[item - n_leaves, 0]] = piece[children[item - n_leaves, 1]] = piece[item]
    return piece[:n_leaves].copy(), items[:count].copy()


@kernel
def sums_within(children: Array, of_merges: Array) -> Array:
    """Return, for every item, the sum of a value over the merges that made it."""
    n_leaves = len(children) + 1
    sums = np.zeros(n_leaves + len(children))
    for merge in range(len(children)):
        below = sums[children[merge, 0]] + sums[children[merge, 1]]
        sums[n_leaves + merge] = below + of_merges[merge]
    return sums


@kernel
def best_splits(children: Array, gains: Array, forced: Array) -> Array:
    """Mark the merges to undo for the highest total gain, given that the `forced` ones are undone.

    Every ancestor of a marked merge is marked, and the same must hold of `forced`.
    """
    n_leaves = len(children) + 1
    best = np.zeros(n_leaves + len(children))
    for merge in range(len(children)):
        below = best[children[merge, 0]] + best[children[merge, 1]]
        best[n_leaves + merge] = max(below + gains[merge], 0.0)
    is_split, is_open = forced.copy(), np.zeros(len(best), np.bool_)
    is_open[-1] = True
    for merge in range(len(children) - 1, -1, -1):
        is_split[merge] |= is_open[n_leaves + merge] and best[n_leaves + merge] > 0
        is_open[children[merge, 0]] = is_open[children[merge, 1]] = is_split[merge]
    return is_split


@kernel
def _meld(heaps: Array, keys: Array, first: int, second: int) -> int:
    """Join two skew heaps with the highest key on top. -1 is the empty heap."""
    top = tail = -1
    while first >= 0 or second >= 0:
        if first < 0 or (second >= 0 and keys[second] > keys[first]):
            first, second = second, first
        if tail < 0:
            top = first
        else:
            heaps[tail, 0] = first
        if second < 0:
            break
        tail, first = first, heaps[first, 1]
        heaps[tail, 1] = heaps[tail, 0]
    return top


@kernel
def split_order(children: Array, gains: Array, costs: Array) -> Array:
    """Order the merges to undo, parents first, by the best gain per cost that each leads to.

    This is Horn's rule for scheduling under tree precedence: a split takes along the runs of
    later splits that do better than it. So each prefix that ends a run has the highest total gain
    for its cost. A merge of cost 0 takes along at least one run, or is left out.
    """
    n_merges, n_leaves = len(children), len(children) + 1
    gains, costs, rates = gains.copy(), costs.copy(), np.zeros(n_merges)
    heaps, waiting = (
        np.full((n_merges, 2), -1, np.int32),
        np.full(n_leaves + n_merges, -1, np.int32),
    )
    following, last = np.full(n_merges, -1, np.int32), np.arange(n_merges).astype(np.int32)
    for merge in range(n_merges):
        top = _meld(heaps, rates, waiting[children[merge, 0]], waiting[children[merge, 1]])
        while top >= 0 and (costs[merge] == 0 or rates[top] * costs[merge] >= gains[merge]):
            gains[merge] += gains[top]
            costs[merge] += costs[top]
            following[last[merge]], last[merge] = top, last[top]
            top = _meld(heaps, rates, heaps[top, 0], heaps[top, 1])
        if costs[merge] > 0:
            rates[merge], heaps[merge, 0] = gains[merge] / costs[merge], top
            waiting[n_leaves + merge] = merge
    order, size, top = np.empty(n_merges, np.int32), 0, waiting[-1]
    while top >= 0:
        merge = top
        while merge >= 0:
            order[size], merge, size = merge, following[merge], size + 1
        top = _meld(heaps, rates, heaps[top, 0], heaps[top, 1])
    return order[:size].copy()


@kernel
def heirs(children: Array, sizes: Array, is_split: Array) -> Array:
    """Return, for each item, the piece that its parent reaches by following the larger children."""
    n_leaves = len(children) + 1
    below = np.arange(len(sizes)).astype(np.int32)
    for merge in range(len(children)):
        if is_split[merge]:
            left, right = children[merge, 0], children[merge, 1]
            below[n_leaves + merge] = below[left if sizes[left] >= sizes[right] else right]
    heir = below.copy()
    for merge in range(len(children)):
        heir[children[merge, 0]] = heir[children[merge, 1]] = below[n_leaves + merge]
    return heir
