"""Merging the parts of a fine partition, at the least cost to the objective."""

import numpy as np
from scipy.special import xlogy

from scaleclust.core.arrays import Array
from scaleclust.engines.csbm.model import Statistics


def merged_ids(statistics: Statistics, n_clusters: int) -> Array:
    """Return each part's cluster, after greedy merges that leave `n_clusters`."""
    parts = _Parts(statistics)
    ids = np.arange(len(statistics.sizes))
    gains = np.array([parts.gains(part) for part in range(len(ids))])
    for _ in range(len(ids) - n_clusters):
        kept, gone = divmod(int(gains.argmax()), len(ids))
        parts.merge(kept, gone)
        ids[ids == gone] = kept
        gains[gone] = gains[:, gone] = -np.inf
        # The gains of the other pairs change little, and are left as they are.
        gains[kept] = gains[:, kept] = np.where(np.isinf(gains[kept]), -np.inf, parts.gains(kept))
    return np.unique(ids, return_inverse=True)[1].astype(np.int32)


class _Parts:
    def __init__(self, statistics: Statistics) -> None:
        self.links = statistics.layered_links.copy()
        self.sizes, self.sums = statistics.sizes.copy(), statistics.sums.copy()
        self.variance = statistics.variance

    def gains(self, part: int) -> Array:
        """Return the change in the objective if this part were merged with each other one."""
        links, sizes, every = self.links, self.sizes, np.arange(len(self.sizes))
        mine, theirs, between = links[part, :, part], links[every, :, every], links[:, :, part]
        # Rows are pooled first. The pair's own four blocks then become one.
        rows = _pooling_gain(links[part], links).sum(axis=(1, 2))
        corner = _pooling_gain(mine + between, theirs + between)
        corner -= _pooling_gain(mine, between) + _pooling_gain(theirs, between)
        degrees = links.sum(axis=(1, 2))
        graph = rows + corner.sum(axis=1) / 2 - _pooling_gain(degrees[part], degrees)
        means = self.sums / np.maximum(sizes, 1)[:, None]
        weight = sizes[part] * sizes / np.maximum(sizes[part] + sizes, 1)
        features = weight * np.square(means - means[part]).sum(axis=1) / (2 * self.variance)
        gains = graph - features + _pooling_gain(sizes[part], sizes)
        gains[part] = -np.inf
        return gains

    def merge(self, kept: int, gone: int) -> None:
        for totals in (self.sizes, self.sums, self.links, self.links.T):
            totals[kept] += totals[gone]
            totals[gone] = 0


def _pooling_gain(first: Array, second: Array) -> Array:
    """Return how much the sum of x log x grows when two counts become one."""
    return xlogy(first + second, first + second) - xlogy(first, first) - xlogy(second, second)
