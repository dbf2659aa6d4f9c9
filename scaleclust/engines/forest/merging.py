"""Merging a level's clusters until each is large enough, and until few enough are left."""

import math
from typing import Literal, get_args

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.forest.merge_kernels import best_partners, joined
from scaleclust.graphs.potts import PottsGraph

Cost = Literal["energy", "normalised cut"]
"""The first merges small clusters soonest. The second merges the least distinct ones."""
COSTS: tuple[Cost, ...] = get_args(Cost)


LEAST_ROWS = 10
_SHARE_OF_MEAN = 0.1


def default_least_rows(n_rows: float, n_clusters: int) -> int:
    """A floor near the clusters' mean size would force them to be nearly equal."""
    return min(math.ceil(_SHARE_OF_MEAN * n_rows / n_clusters), LEAST_ROWS)


def reduced(
    graph: PottsGraph,
    labels: Array,
    resolution: float,
    links: Array,
    *,
    least_rows: int,
    most_clusters: int | None = None,
    cost: Cost = "energy",
) -> Array:
    """Merge the small clusters, then make the merges that cost least, and then move nodes.

    `links` are pairs of nodes that may be joined, in their order, though no edge lies between.
    """
    clusters, n_clusters = graph.contracted(labels), int(labels.max()) + 1
    while True:
        pairs, costs = _possible_merges(clusters, labels[links], resolution, cost)
        smaller_rows = clusters.rows[pairs].min(axis=1, initial=np.inf)
        is_needed = smaller_rows < least_rows
        excess = len(clusters.rows) - (most_clusters or n_clusters)
        if is_needed.any():
            pairs = pairs[is_needed][np.argsort(smaller_rows[is_needed], kind="stable")]
            group = joined(pairs, clusters.rows, float(least_rows), len(pairs))
        elif excess > 0 and len(pairs):
            # Only half of the merges are made at once, since each changes the costs of others.
            pairs = pairs[np.argsort(costs, kind="stable")][: (len(pairs) + 1) // 2]
            group = joined(pairs, clusters.rows, np.inf, (excess + 1) // 2)
        else:
            break
        labels, clusters = group[labels], clusters.contracted(group)
    if len(clusters.rows) == n_clusters:
        return labels
    return graph.moved(labels, resolution, least_rows)


def _possible_merges(
    clusters: PottsGraph, links: Array, resolution: float, cost: Cost
) -> tuple[Array, Array]:
    """Return each cluster with its best partner, and then the links, with their costs."""
    partners, cuts = best_partners(clusters.edges, clusters.masses)
    (connected,) = np.nonzero(partners >= 0)
    pairs, cuts = np.column_stack([connected, partners[connected]]), cuts[connected]
    if cost == "energy":
        of_pairs = resolution * clusters.masses[pairs].prod(axis=1) - cuts
    else:
        # A mass is the root of a degree, so this is about 1 over the volume.
        of_pairs = -cuts * (clusters.rows / clusters.masses**2)[pairs].sum(axis=1)
    links = links[links[:, 0] != links[:, 1]]
    of_links, lesser = (
        resolution * clusters.masses[links].prod(axis=1),
        clusters.rows[links].min(axis=1),
    )
    # A link waits for the shorter ones, unless what it joins is tiny beside what they do.
    is_tiny = lesser < _SHARE_OF_MEAN * np.maximum.accumulate(lesser)
    of_links = np.where(is_tiny, of_links, np.maximum.accumulate(of_links))
    return np.concatenate([pairs, links], dtype=np.int32), np.append(of_pairs, of_links)
