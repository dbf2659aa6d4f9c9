"""Giving way, a little each run, where fresh fits keep disagreeing with the carried clusters.

Otherwise whatever the first fit of a series got wrong by chance would stay for good.
"""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.lineage.cells import NOISE, commonest, sums_by
from scaleclust.quality.agreement import Overlaps

PATIENCE = 3
"""By how many the runs that disagree about some rows must outnumber those that agree."""
_CHURN_PER_TURNOVER, _MOST_CHURN = 2.0, 0.02


class Proposals(NamedTuple):
    """For each cell. The cells of one move change together."""

    destination: Array
    move: Array
    gain: Array
    """What its move does to the number of clusters."""


def conceded(
    table: Overlaps, dissent: Array, first_fresh: int, turnover: float, *, keep_count: bool
) -> tuple[Array, Array]:
    """Return each cell's label, and whether the fresh fit still disagrees with it.

    `dissent` is summed over each cell's rows. The rows moved are in proportion to the `turnover`.
    """
    own, _, counts = table
    proposed = _proposals(table, first_fresh)
    disagrees = proposed.destination != own
    sizes = np.bincount(proposed.move, counts * disagrees)
    strengths = np.bincount(proposed.move, (dissent + counts) * disagrees) / np.maximum(sizes, 1)
    gains = np.zeros(len(sizes), int)
    gains[proposed.move] = proposed.gain
    budget, chosen = min(_CHURN_PER_TURNOVER * turnover, _MOST_CHURN) * counts.sum(), []
    (ripe,) = np.nonzero(strengths >= PATIENCE)
    # Merges and splits come first: they are too large for what smaller moves leave over.
    for move in ripe[np.lexsort((-strengths[ripe], gains[ripe] == 0))]:
        if sizes[move] <= budget:
            budget -= sizes[move]
            chosen.append(move)
    while keep_count and (excess := gains[chosen].sum()):
        chosen.remove(next(move for move in reversed(chosen) if gains[move] * excess > 0))
    is_moved = np.isin(proposed.move, chosen)
    return np.where(is_moved, proposed.destination, own), disagrees & ~is_moved


def _proposals(table: Overlaps, first_fresh: int) -> Proposals:
    """Pair the clusters that are each other's largest part. The rest merge or split off."""
    own, new, counts = table
    main = commonest(own, new, counts, new)
    is_pair = (new == main) & (own == commonest(new, own, counts, own))
    is_pair = np.where((own == NOISE) | (new == NOISE), own == new, is_pair)
    has_partner = (new == NOISE) | (sums_by(new, is_pair) > 0)
    partner = np.where(new == NOISE, NOISE, commonest(new, own, is_pair, first_fresh + new))
    joins = commonest(own, partner, (new == main) & has_partner, own)
    dissolves = (own != NOISE) & (sums_by(own, is_pair) == 0) & (joins != own)
    splits_off = ~has_partner & ~dissolves
    n_cells = len(own)
    keys = np.select([dissolves, splits_off], [own, new + own.max() + 1], -1 - np.arange(n_cells))
    return Proposals(
        destination=np.where(dissolves & ~has_partner, joins, partner),
        move=np.unique(keys, return_inverse=True)[1],
        gain=splits_off.astype(int) - dissolves,
    )
