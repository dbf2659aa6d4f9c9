"""Kernels that merge the nodes of a graph that one process holds."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.jit import inline_kernel, kernel
from scaleclust.kernels.partitions import renumbered
from scaleclust.kernels.tally import tally
from scaleclust.kernels.trees import find


class _Groups(NamedTuple):
    """A merged group's edges lie in a chain of its members' rows, which are rewritten in place."""

    block: Csr
    stops: Array
    next_row: Array
    last_row: Array
    parent: Array
    masses: Array
    totals: Array
    seen: Array


@kernel
def _best_partner(groups: _Groups, group: int) -> tuple[int, float]:
    """Tidy a group's edges. Return its best partner or -1, and their cut."""
    (indptr, columns, weights), totals, seen = groups.block, groups.totals, groups.seen
    count, row = 0, group
    while row >= 0:
        for entry in range(indptr[row], groups.stops[row]):
            other = find(groups.parent, columns[entry])
            if other != group:
                count = tally(totals, seen, count, other, weights[entry])
        row = groups.next_row[row]
    best, best_pull, cut = -1, 0.0, 0.0
    row, entry = group, indptr[group]
    for index in range(count):
        other = seen[index]
        weight, totals[other] = totals[other], 0
        while entry == indptr[row + 1]:
            groups.stops[row], row = entry, groups.next_row[row]
            entry = indptr[row]
        columns[entry], weights[entry] = other, weight
        entry += 1
        if weight > best_pull * groups.masses[other]:
            best, best_pull, cut = other, weight / groups.masses[other], weight
    groups.stops[row], groups.next_row[row], groups.last_row[group] = entry, -1, row
    return best, cut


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
def average_linkage(block: Csr, masses: Array) -> tuple[Array, Array]:
    """Merge the pair with the highest cut / (mass * mass), while edges remain. Spoils its inputs.

    Return each merge's children and cut. No merge raises that linkage for a third group, so a
    stored priority is an upper bound, and is checked only when it leads.
    """
    n = len(masses)
    groups = _Groups(
        block=block,
        stops=block.indptr[1:].copy(),
        next_row=np.full(n, -1),
        last_row=np.arange(n),
        parent=np.arange(n).astype(np.int32),
        masses=masses,
        totals=np.zeros(n),
        seen=np.empty(n + 1, np.int32),
    )
    children, cuts = np.empty((n - 1, 2), np.int32), np.empty(n - 1)
    priorities, tournament = np.full(n, np.inf), np.arange(2 * n) % n
    for slot in range(n - 1, 0, -1):
        tournament[slot] = tournament[2 * slot]
    item, done = np.arange(n), 0
    while priorities[tournament[1]] > 0:
        group = tournament[1]
        partner, cut = _best_partner(groups, group)
        if partner < 0:
            _set_priority(tournament, priorities, group, 0.0)
            continue
        _set_priority(tournament, priorities, group, cut / (masses[group] * masses[partner]))
        # Rounding may rank the same pair from the partner's side a little higher.
        if tournament[1] != group and (
            tournament[1] != partner or priorities[partner] > 1.000001 * priorities[group]
        ):
            continue
        children[done, 0], children[done, 1] = item[group], item[partner]
        cuts[done], item[group], done = cut, n + done, done + 1
        groups.parent[partner], groups.next_row[groups.last_row[group]] = group, partner
        masses[group] += masses[partner]
        _set_priority(tournament, priorities, partner, 0.0)
        _set_priority(tournament, priorities, group, np.inf)
    return children[:done], cuts[:done]


@kernel
def first_leaves(children: Array, n_leaves: int) -> Array:
    """Return a leaf under each item."""
    leaves = np.arange(n_leaves + len(children))
    for merge in range(len(children)):
        leaves[n_leaves + merge] = leaves[children[merge, 0]]
    return leaves


@kernel
def best_partners(block: Csr, masses: Array) -> tuple[Array, Array]:
    """Return each node's neighbour of highest weight per mass, or -1, and the weight between."""
    indptr, columns, weights = block
    partners, cuts = np.full(len(masses), -1, np.int32), np.zeros(len(masses))
    for node in range(len(masses)):
        highest = 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            linkage = weights[entry] / masses[columns[entry]]
            if linkage > highest:
                partners[node], cuts[node], highest = columns[entry], weights[entry], linkage
    return partners, cuts


@kernel
def joined(pairs: Array, rows: Array, enough_rows: float, most_merges: int) -> Array:
    """Join pairs in their order, unless both sides have enough rows. Return each node's group."""
    parents, rows = np.arange(len(rows)).astype(np.int32), rows.copy()
    for pair in pairs:
        left, right = find(parents, pair[0]), find(parents, pair[1])
        if left != right and most_merges > 0 and min(rows[left], rows[right]) < enough_rows:
            parents[left], rows[right] = right, rows[left] + rows[right]
            most_merges -= 1
    for node in range(len(parents)):
        parents[node] = find(parents, node)
    return renumbered(parents)
