"""Carrying clusters over to the next run.

Two fits of nearly the same rows differ wherever the data leave room for doubt. So a cluster stands
for as long as its rows are distributed as when it was founded, and the fresh fit decides only where
the data have changed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.lineage.cells import NOISE, UNKNOWN, commonest, sums_by
from scaleclust.lineage.conceding import conceded
from scaleclust.quality.agreement import Overlaps, distinct
from scaleclust.quality.survey import Shapes

_DEVIATIONS = 3.0
_MOST_DISSENT = 10
# However many rows make them significant, changes below these are no reason to decide again.
_LEAST_SHIFT, _LEAST_STRETCH, _LEAST_GROWTH = 0.05, 0.1, 2.0


class Inheritance(NamedTuple):
    """For each row."""

    labels: Array
    confidence: Array
    is_founder: Array
    """Whether it was there, unchanged, when its cluster was last decided."""
    dissent: Array
    """uint8: how far the fresh fits that disagreed with its label outnumber those that agreed."""
    turnover: float
    """The share of the rows that are new or changed."""


class Carried(NamedTuple):
    labels: Array
    """From 0, with -1 for noise."""
    earlier: Array
    """For each label, the cluster that it continues, or -1 if the fresh fit made it."""
    is_kept: Array
    """For each row, whether its label is the inherited one."""
    dissent: Array


def carry_over(
    inheritance: Inheritance,
    fresh: Array,
    find_stirred: Callable[[Array], Array],
    n_clusters: int | None,
) -> Carried:
    """Reconcile inherited labels with a fresh fit's.

    `find_stirred` takes labels, and says for noise and then each earlier cluster whether its rows
    have changed.
    """
    inherited, _, is_founder, dissent, turnover = inheritance
    table, cell_of_row = Overlaps.with_cells(inherited, fresh)
    old, new, counts = table
    is_born = _lacks_founders(table, np.bincount(cell_of_row, is_founder)) & (new != NOISE)
    is_stirred = find_stirred(np.where(is_born[cell_of_row], np.int32(UNKNOWN), inherited))
    is_released = (old == UNKNOWN) | is_stirred[np.maximum(old, NOISE) + 1]
    is_adopted = is_born | (new != NOISE) & (
        2 * sums_by(new, counts * is_released) > sums_by(new, counts)
    )
    is_kept = ~is_released & ~is_adopted
    # A cluster that has lost most of its rows to the fresh ones leaves no crumbs.
    is_kept &= (old == NOISE) | (
        2 * sums_by(old, counts * is_kept) >= sums_by(old, counts * ~is_born)
    )

    first_fresh = max(int(old.max()) + 1, 0)
    homes = np.where(new == NOISE, NOISE, commonest(new, old, counts * is_kept, first_fresh + new))
    target = np.where(is_kept, old, homes)
    settled, cell_of = _relabelled(table, target)
    summed = np.bincount(cell_of, np.bincount(cell_of_row, dissent) * is_kept)
    # Adopted clusters have taken names from `first_fresh` on.
    spare = first_fresh + int(new.max()) + 1
    target, disagrees = conceded(settled, summed, spare, turnover, keep_count=bool(n_clusters))
    target, disagrees = target[cell_of], disagrees[cell_of]
    if n_clusters:
        target = _exactly(n_clusters, target, table, spare)
    is_kept = (is_kept & (target == old))[cell_of_row]
    step = np.where(disagrees, np.int8(1), np.int8(-1))[cell_of_row]
    dissent = np.clip(dissent * is_kept + step, 0, _MOST_DISSENT).astype(np.uint8)
    names, labels = distinct(np.append(target, NOISE))
    earlier = np.where(names[1:] < first_fresh, names[1:], -1)
    return Carried((labels - 1).astype(np.int32)[cell_of_row], earlier, is_kept, dissent)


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


def _lacks_founders(table: Overlaps, founders: Array) -> Array:
    """Return the cells of fresh clusters that have far fewer founders than their surroundings."""
    old, new, counts = table
    rates = np.where(
        old == UNKNOWN, founders.sum() / counts.sum(), sums_by(old, founders) / sums_by(old, counts)
    )
    seen, expected = sums_by(new, founders), sums_by(new, counts * rates)
    deviation = np.sqrt(sums_by(new, counts * rates * (1 - rates)))
    return (2 * seen < expected) & (expected - seen > _DEVIATIONS * deviation)


def _relabelled(table: Overlaps, labels: Array) -> tuple[Overlaps, Array]:
    """Return the table of the cells' new labels against the fresh ones, and each cell's place."""
    merged, cell_of = Overlaps.with_cells(labels, table.right)
    return merged._replace(counts=np.bincount(cell_of, table.counts)), cell_of


def _exactly(n_clusters: int, target: Array, table: Overlaps, first_fresh: int) -> Array:
    """Make the least of the fresh fit's own merges or splits, until the count is as asked."""
    while len(names := np.unique(target[target != NOISE])) != n_clusters:
        own, new, counts = _relabelled(table, target)[0]
        is_main = (own != NOISE) & (new == commonest(own, new, counts, new))
        if len(names) > n_clusters:
            into = np.where(new == NOISE, NOISE, commonest(new, own, counts * is_main, own))
            (options,) = np.nonzero(is_main & (into != own))
            if not len(options):
                break
            cell = options[sums_by(own, counts)[options].argmin()]
            target = np.where(target == own[cell], into[cell], target)
        else:
            (options,) = np.nonzero((new != NOISE) & (sums_by(new, is_main) == 0))
            if not len(options):
                break
            cell = options[sums_by(new, counts)[options].argmin()]
            target = np.where(table.right == new[cell], first_fresh + new[cell], target)
    return target
