"""Carrying clusters over to the next run.

Two fits of nearly the same rows differ wherever the data leave room for doubt. So a cluster stands
for as long as its rows are distributed as when it was founded, and the fresh fit decides only where
the data have changed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.quality.agreement import Overlaps, distinct
from scaleclust.quality.survey import Shapes

UNKNOWN = -2
_NOISE = -1
_DEVIATIONS = 3.0
# However many rows make them significant, changes below these are no reason to decide again.
_LEAST_SHIFT, _LEAST_STRETCH, _LEAST_GROWTH = 0.05, 0.1, 2.0


class Carried(NamedTuple):
    labels: Array
    """From 0, with -1 for noise."""
    earlier: Array
    """For each label, the cluster that it continues, or -1 if the fresh fit made it."""
    is_kept: Array
    """For each row, whether its label is the inherited one."""


def carry_over(
    inherited: Array,
    is_founder: Array,
    fresh: Array,
    find_stirred: Callable[[Array], Array],
    n_clusters: int | None,
) -> Carried:
    """Reconcile inherited labels with a fresh fit's.

    A founder is a row that was there, unchanged, when its cluster was last decided. `find_stirred`
    takes labels, and says for noise and then each earlier cluster whether its rows have changed.
    """
    table, cell_of_row = Overlaps.with_cells(inherited, fresh)
    old, new, counts = table
    is_born = _lacks_founders(table, np.bincount(cell_of_row, is_founder)) & (new != _NOISE)
    is_stirred = find_stirred(np.where(is_born[cell_of_row], np.int32(UNKNOWN), inherited))
    is_released = (old == UNKNOWN) | is_stirred[np.maximum(old, _NOISE) + 1]
    is_adopted = is_born | (new != _NOISE) & (2 * _by(new, counts * is_released) > _by(new, counts))
    is_kept = ~is_released & ~is_adopted
    # A cluster that has lost most of its rows to the fresh ones leaves no crumbs.
    is_kept &= (old == _NOISE) | (2 * _by(old, counts * is_kept) >= _by(old, counts * ~is_born))

    first_fresh = max(int(old.max()) + 1, 0)
    homes = np.where(
        new == _NOISE, _NOISE, _commonest(new, old, counts * is_kept, first_fresh + new)
    )
    target = np.where(is_kept, old, homes)
    if n_clusters:
        target = _exactly(n_clusters, target, table, first_fresh)
    names, labels = distinct(np.append(target, _NOISE))
    earlier = np.where(names[1:] < first_fresh, names[1:], -1)
    return Carried(
        (labels - 1).astype(np.int32)[cell_of_row],
        earlier,
        (is_kept & (target == old))[cell_of_row],
    )


def stirred(founded: Shapes, now: Shapes) -> Array:
    """Return which clusters have moved, spread or grown, beyond chance and enough to matter."""
    is_there = (founded.counts > 0) & (now.counts > 0)
    fewest = np.maximum(np.minimum(founded.counts, now.counts), 1)
    # Rounding gives copies of one row a variance of its own.
    floor = 1e-12 * np.square(founded.means).sum(axis=1) + 1e-300
    before, after = founded.variances + floor, now.variances + floor
    shift = np.square(now.means - founded.means).sum(axis=1) / before
    stretch = abs(np.log(after) - np.log(before))
    growth = np.log(np.maximum(now.counts, 1) / np.maximum(founded.counts, 1))
    growth -= np.median(growth[is_there]) if is_there.any() else 0
    return (
        ~is_there
        | (shift > _LEAST_SHIFT + _DEVIATIONS**2 / fewest)
        | (stretch > _LEAST_STRETCH + _DEVIATIONS * np.sqrt(2 / fewest))
        | (abs(growth) > np.log(_LEAST_GROWTH) + 1 / np.sqrt(fewest))
    )


def _by(groups: Array, values: Array) -> Array:
    """Return, for each cell, the sum of the values over its group."""
    return np.bincount(groups - UNKNOWN, values)[groups - UNKNOWN]


def _commonest(groups: Array, values: Array, weights: Array, default: Array) -> Array:
    """Return, for each cell, the value of the heaviest cell of its group."""
    order = np.lexsort((weights, groups))
    heaviest = order[np.searchsorted(groups[order], groups, "right") - 1]
    return np.where(weights[heaviest] > 0, values[heaviest], default)


def _lacks_founders(table: Overlaps, founders: Array) -> Array:
    """Return the cells of fresh clusters that have far fewer founders than their surroundings."""
    old, new, counts = table
    rates = np.where(
        old == UNKNOWN, founders.sum() / counts.sum(), _by(old, founders) / _by(old, counts)
    )
    seen, expected = _by(new, founders), _by(new, counts * rates)
    deviation = np.sqrt(_by(new, counts * rates * (1 - rates)))
    return (2 * seen < expected) & (expected - seen > _DEVIATIONS * deviation)


def _exactly(n_clusters: int, target: Array, table: Overlaps, first_fresh: int) -> Array:
    """Make the least of the fresh fit's own merges or splits, until the count is as asked."""
    while len(names := np.unique(target[target != _NOISE])) != n_clusters:
        merged, cell_of = Overlaps.with_cells(target, table.right)
        own, new, counts = merged.left, merged.right, np.bincount(cell_of, table.counts)
        is_main = (own != _NOISE) & (new == _commonest(own, new, counts, new))
        if len(names) > n_clusters:
            into = np.where(new == _NOISE, _NOISE, _commonest(new, own, counts * is_main, own))
            (options,) = np.nonzero(is_main & (into != own))
            if not len(options):
                break
            cell = options[_by(own, counts)[options].argmin()]
            target = np.where(target == own[cell], into[cell], target)
        else:
            (options,) = np.nonzero((new != _NOISE) & (_by(new, is_main) == 0))
            if not len(options):
                break
            cell = options[_by(new, counts)[options].argmin()]
            target = np.where(table.right == new[cell], first_fresh + new[cell], target)
    return target
