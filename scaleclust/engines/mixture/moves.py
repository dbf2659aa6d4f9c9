"""Partitions next to a fitted mixture's own: one cluster split, one dissolved, or both.

EM cannot move a component from where there are too many to where there are too few. These can.
"""

from functools import cached_property

import numpy as np

from scaleclust.core.arrays import Array, group_by
from scaleclust.engines.mixture.em import Problem
from scaleclust.engines.mixture.mixtures import Mixtures
from scaleclust.engines.mixture.samples import Sample

_MOST_WHITENED_COLUMNS = 128
_SPLIT_ROWS = 2048
_LEAST_PART = 3


class Moves:
    def __init__(self, mixture: Mixtures, sample: Sample, problem: Problem) -> None:
        self.sample, self.count = sample, len(mixture.weights)
        densities = problem.densities(mixture, precise=True)
        self.labels, self.second = np.empty((2, len(sample.rows)), np.int32)
        self.margins = np.empty(len(sample.rows))
        for span, scores in densities.tiles(sample.rows):
            # Noise is one more line, and so gets the label -1.
            scores = np.vstack([np.full(scores.shape[1], densities.backgrounds[0]), scores])
            rows, best = np.arange(scores.shape[1]), scores.argmax(axis=0)
            peaks, scores[best, rows] = scores[best, rows], -np.inf
            self.labels[span], self.second[span] = best - 1, scores.argmax(axis=0) - 1
            self.margins[span] = peaks - scores.max(axis=0)

    def split(self, choice: int) -> Array | None:
        """Split the cluster that gains most by it, or the next if `choice` is 1, and so on."""
        if choice >= len(self._splits):
            return None
        labels = self.labels.copy()
        labels[self._splits[choice][1]] = self.count
        return labels

    def dissolved(self, choice: int) -> Array | None:
        """Give the rows of the cluster that is least missed to their second choices."""
        if choice >= self.count or self.count == 1:
            return None
        cluster = self._by_need[choice]
        labels = np.where(self.labels == cluster, self.second, self.labels)
        return labels - (labels > cluster)

    def swapped(self, choice: int) -> Array | None:
        """Dissolve one cluster and split another."""
        if choice >= self.count:
            return None
        cluster = self._by_need[choice]
        parts = [part for owner, part in self._splits if owner != cluster]
        if not parts:
            return None
        labels = np.where(self.labels == cluster, self.second, self.labels)
        labels[parts[0]] = cluster
        return labels

    @cached_property
    def _by_need(self) -> Array:
        """The clusters, by the log-likelihood that their rows would lose without them."""
        losses = self.sample.weights * np.logaddexp(0, self.margins)
        return np.bincount(self.labels + 1, losses, self.count + 1)[1:].argsort(kind="stable")

    @cached_property
    def _splits(self) -> list[tuple[int, Array]]:
        """Each cluster and the rows that would leave it, the greatest gain first."""
        found = []
        for cluster, members in enumerate(group_by(self.labels + 1, self.count + 1)[1:]):
            if len(members) >= 2 * _LEAST_PART:
                gain, leaves = _best_split(self.sample.rows[members].astype(np.float64))
                if 0 < leaves.sum() < len(members):
                    found.append((-gain, cluster, members[leaves]))
        return [split[1:] for split in sorted(found, key=lambda split: split[:2])]


def _best_split(rows: Array) -> tuple[float, Array]:
    """Return the gain in log-likelihood of the best cut across one direction, and its far side."""
    rows = rows - rows.mean(axis=0)
    views = _projections(rows)
    # Every few rows in order of distance from the mean, and all of the farthest, which are rare.
    weights = np.ones(len(rows))
    chosen = np.arange(len(rows))
    if len(rows) > _SPLIT_ROWS:
        order, stride = np.argsort(-np.abs(views).max(axis=0)), len(rows) // (_SPLIT_ROWS // 2)
        weights[order[_SPLIT_ROWS // 8 :]] = stride
        chosen = np.append(order[: _SPLIT_ROWS // 8], order[_SPLIT_ROWS // 8 :: stride])
    order = views[:, chosen].argsort(axis=1)
    values = np.take_along_axis(views[:, chosen], order, axis=1)
    gains = _cut_gains(values, weights[chosen][order])
    view, cut = np.unravel_index(gains.argmax(), gains.shape)
    return float(gains[view, cut]), views[view] > values[view, cut + _LEAST_PART - 1]


def _projections(centred: Array) -> Array:
    """Return the rows along promising directions, each of unit variance, as (directions, rows).

    Beside the columns and the principal axes, these are the axes of the fourth moments after
    whitening: two modes lie along the flattest, and a small far group along the most peaked.
    """
    deviations = centred.std(axis=0)
    widest = np.argsort(-deviations, kind="stable")[:_MOST_WHITENED_COLUMNS]
    standard = centred[:, widest] / np.maximum(deviations[widest], 1e-150)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    varies = variances > 1e-12 * variances[-1]
    white = standard @ (axes[:, varies] / np.sqrt(variances[varies]))
    fourth = np.linalg.eigh((white.T * np.einsum("ij,ij->i", white, white)) @ white)[1]
    extremes = np.c_[fourth[:, :2], fourth[:, 2:][:, -1:]]
    return np.concatenate([standard.T[:8], white.T[-3:], (white @ extremes).T])


def _cut_gains(values: Array, weights: Array) -> Array:
    """For sorted values of unit variance, score each cut as two Gaussians of one variance."""
    cuts = slice(_LEAST_PART - 1, -_LEAST_PART)
    counts, sums = weights.cumsum(axis=1), (weights * values).cumsum(axis=1)
    total, mean = counts[:, -1:], sums[:, -1:] / counts[:, -1:]
    variance = (weights * values**2).sum(axis=1, keepdims=True) / total - mean**2
    share = counts[:, cuts] / total
    between = (sums[:, cuts] / total - share * mean) ** 2 / (share * (1 - share))
    explained = np.minimum(between / np.maximum(variance, 1e-12), 1 - 1e-12)
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    gains = -np.log1p(-explained) / 2 - entropy
    # One Gaussian gains most, next to nothing, by losing its tail. A cut through it is of more use.
    halving = -np.log(1 - 2 / np.pi) / 2 - np.log(2)
    return total * (gains - halving * entropy / np.log(2))
