"""Average-linkage merging of the groups of one block."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.jit import inline_kernel, kernel
from scaleclust.kernels.tally import tally
from scaleclust.kernels.trees import find


class Merges(NamedTuple):
    """Merge i makes item n + i, where the n groups are items 0 to n - 1."""

    children: Array
    cuts: Array
    """The weight between the two children."""
    boundaries: Array
    """The weight from the new item to everything else."""


class _Groups(NamedTuple):
    """A merged group's edges lie in a chain of its members' rows, which are rewritten in place."""

    block: Csr
    stops: Array
    next_row: Array
    last_row: Array
    parent: Array
    volumes: Array
    outside: Array
    """The weight to the halo."""
    is_waiting: Array
    totals: Array
    seen: Array


@kernel
def _best_partner(groups: _Groups, group: int) -> tuple[int, float, float]:
    """Tidy a group's edges. Return its best partner or -1, their cut, and its in-block weight."""
    (indptr, columns, weights), totals, seen = groups.block, groups.totals, groups.seen
    count, row = 0, group
    while row >= 0:
        for entry in range(indptr[row], groups.stops[row]):
            if columns[entry] >= len(totals):
                groups.outside[group] += weights[entry]
                continue
            other = find(groups.parent, columns[entry])
            if other != group:
                count = tally(totals, seen, count, other, weights[entry])
        row = groups.next_row[row]
    best, best_pull, cut, inside = -1, 0.0, 0.0, 0.0
    row, entry = group, indptr[group]
    for index in range(count):
        other = seen[index]
        weight, totals[other] = totals[other], 0
        while entry == indptr[row + 1]:
            groups.stops[row], row = entry, groups.next_row[row]
            entry = indptr[row]
        columns[entry], weights[entry] = other, weight
        entry, inside = entry + 1, inside + weight
        if weight > best_pull * groups.volumes[other] and not groups.is_waiting[other]:
            best, best_pull, cut = other, weight / groups.volumes[other], weight
    groups.stops[row], groups.next_row[row], groups.last_row[group] = entry, -1, row
    return best, cut, inside


@inline_kernel
def _set_priority(tournament: Array, priorities: Array, group: int, priority: float) -> None:
    """Update a tournament tree, whose entry 1 is the group with the highest priority."""
    priorities[group] = priority
    slot = (len(priorities) + group) // 2
    while slot:
        left, right = tournament[2 * slot], tournament[2 * slot + 1]
        tournament[slot] = left if priorities[left] >= priorities[right] else right
        slot //= 2


@kernel
def merge_groups(block: Csr, volumes: Array, most_merges: int) -> Merges:
    """Merge the pair with the highest cut / (volume * volume), again and again. Spoils its inputs.

    No merge raises that linkage for a third group, so a stored priority is an upper bound, and is
    checked only when it leads. A group tied more to the halo than to the block waits.
    """
    n = len(volumes)
    groups = _Groups(
        *(
            block,
            block.indptr[1:].copy(),
            np.full(n, -1),
            np.arange(n),
            np.arange(n).astype(np.int32),
        ),
        *(volumes, np.zeros(n), np.zeros(n, np.bool_), np.zeros(n), np.empty(n + 1, np.int32)),
    )
    merges = Merges(
        np.empty((most_merges, 2), np.int32), np.empty(most_merges), np.empty(most_merges)
    )
    priorities, tournament = np.full(n, np.inf), np.arange(2 * n) % n
    for slot in range(n - 1, 0, -1):
        tournament[slot] = tournament[2 * slot]
    item, done = np.arange(n), 0
    while done < most_merges and priorities[tournament[1]] > 0:
        group = tournament[1]
        partner, cut, inside = _best_partner(groups, group)
        if item[group] >= n:
            merges.boundaries[item[group] - n] = inside + groups.outside[group]
        groups.is_waiting[group] = groups.outside[group] > inside
        if partner < 0 or groups.is_waiting[group]:
            _set_priority(tournament, priorities, group, 0.0)
            continue
        _set_priority(tournament, priorities, group, cut / (volumes[group] * volumes[partner]))
        # Rounding may rank the same pair from the partner's side a little higher.
        if tournament[1] != group and (
            tournament[1] != partner or priorities[partner] > 1.000001 * priorities[group]
        ):
            continue
        merges.children[done, 0], merges.children[done, 1] = item[group], item[partner]
        merges.cuts[done], item[group], done = cut, n + done, done + 1
        groups.parent[partner], groups.next_row[groups.last_row[group]] = group, partner
        volumes[group] += volumes[partner]
        groups.outside[group] += groups.outside[partner]
        _set_priority(tournament, priorities, partner, 0.0)
        _set_priority(tournament, priorities, group, np.inf)
        if done == most_merges:
            merges.boundaries[done - 1] = _best_partner(groups, group)[2] + groups.outside[group]
    return Merges(merges.children[:done], merges.cuts[:done], merges.boundaries[:done])
