"""Choosing the cheapest search that the audited nodes say will meet the recall floor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.neighbors.audit import Audit
from scaleclust.neighbors.descent import Descent
from scaleclust.neighbors.posting_kernels import COMMON_SHARE
from scaleclust.neighbors.searches import DescentSearch, PostingSearch, Search, SeededSearch
from scaleclust.neighbors.shards import Shards

# Structureless rows in many dimensions need nearly all pairs. These limits keep the time linear.
MOST_VISITS = 12
MOST_COMPARISONS_PER_ROW = 2**16
FREE_COMPARISONS = 1e11

# Aim at fewer misses than the floor allows, since the audit is a sample.
_AIM = 0.7
_VISIT_SHARE = 0.2
_ATTEMPTS = 3
_SHADOWED_FLOOR = 0.99
_DESCENT_STEPS_PER_VALUE = 8000


Searches = Iterator[tuple[Search, float]]
"""Searches to try in turn, each with the visits that a row will make on average."""


def seeded_searches(shards: Shards, audit: Audit, floor: float, axes: Array | None) -> Searches:
    """Yield cell searches that aim ever higher, until one reaches the limits of effort."""
    width, n_nodes = audit.truth.nodes.shape[1], int(shards.bounds[-1])
    affordable = max(MOST_COMPARISONS_PER_ROW, FREE_COMPARISONS / n_nodes)
    most_visits = max(MOST_VISITS, int(affordable * len(shards.cells) / n_nodes) + 1)
    gaps = audit.visit_gaps(shards, most_visits, by_radius=True)
    for attempt in range(_ATTEMPTS):
        misses = _AIM * (1 - floor) / 3**attempt
        gap = _least_covering(audit.at_neighbors(shards, gaps), _VISIT_SHARE * misses)
        needed, levels, comparisons = audit.spreads(shards, gaps <= gap)
        spread = _least_covering(needed, misses)
        if comparisons[-1] > affordable:
            spread = min(spread, float(levels[np.searchsorted(comparisons[1:], affordable)]))
        at_limit = np.mean(needed > spread) > misses
        # Where seeds can reach the floor they are cheaper than rounds. Past that, rounds help.
        descent = (
            Descent(width + 1, 3, min(2 * width, 60)) if at_limit else Descent(width + 1, 1, 3)
        )
        search = SeededSearch(
            metric="euclidean",
            n_neighbors=width,
            visit_gap=gap,
            most_visits=most_visits,
            descent=descent,
            spread=spread,
            # The audit does not foresee what shadows miss, so a second attempt does without.
            axes=None if attempt or floor > _SHADOWED_FLOOR else axes,
        )
        yield search, _visits_per_row(gaps, gap)
        if at_limit:
            return


def suits_postings(sample: Any, shard_rows: float) -> bool:
    """Return whether a row's postings in a shard cost less than the pairs that NN-descent tries."""
    shares = np.unique(sample.indices, return_counts=True)[1] / sample.shape[0]
    steps_per_pair = shares @ np.minimum(shares, COMMON_SHARE)
    return shard_rows * steps_per_pair <= _DESCENT_STEPS_PER_VALUE * shares.sum()


def posting_searches(shards: Shards, audit: Audit, floor: float) -> Searches:
    """Yield searches that visit ever more shards."""
    width, earlier = audit.truth.nodes.shape[1], None
    gaps = audit.visit_gaps(shards, MOST_VISITS, by_radius=False)
    for attempt in range(_ATTEMPTS):
        gap = _least_covering(audit.at_neighbors(shards, gaps), _AIM * (1 - floor) / 3**attempt)
        if gap != earlier:
            search = PostingSearch(
                metric="euclidean", n_neighbors=width, visit_gap=gap, most_visits=MOST_VISITS
            )
            yield search, _visits_per_row(gaps, gap)
        earlier = gap


def descent_searches(shards: Shards, audit: Audit, floor: float, metric: str) -> Searches:
    """Yield NN-descent searches with ever wider lists."""
    width = audit.truth.nodes.shape[1]
    gaps = audit.visit_gaps(shards, MOST_VISITS, by_radius=False)
    gap = _least_covering(audit.at_neighbors(shards, gaps), _VISIT_SHARE * (1 - floor))
    for attempt in range(_ATTEMPTS):
        wider = (max(width, 15) * 3 // 2 + 1) * 2**attempt
        search = DescentSearch(
            metric=metric,
            n_neighbors=width,
            visit_gap=gap,
            most_visits=MOST_VISITS,
            descent=Descent(wider, 12, min(wider, 60)),
        )
        yield search, _visits_per_row(gaps, gap)


def _visits_per_row(gaps: Array, gap: float) -> float:
    return np.count_nonzero(gaps <= gap) / len(gaps) - 1


def _least_covering(needs: Array, misses: float) -> float:
    """Return the least finite value that leaves out at most this share of the needs, if any can."""
    ordered = np.sort(needs, axis=None)
    finite = ordered[np.isfinite(ordered)]
    if not len(finite):
        return 0.0
    return float(finite[min(len(ordered) - 1 - int(misses * len(ordered)), len(finite) - 1)])
