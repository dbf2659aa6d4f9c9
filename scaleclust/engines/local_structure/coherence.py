"""What nearby neighbourhoods with no member in common say about each other.

They lie in the same class more often than not, and yet their noise is independent. So whatever
they share is structure, which gives EM its start and judges its classes without any labels.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.local_structure.likelihood import whitening_of
from scaleclust.engines.local_structure.pilot import Pilot
from scaleclust.kernels import kmeans

_WALKS_EACH, _LEAST_HOPS, _MOST_HOPS = 2, 3, 12
_PRIOR_LABELS = 3


class Survey(NamedTuple):
    pairs: Array
    """(2, pairs): nearby neighbourhoods that are disjoint."""
    embedding: Array
    """(nodes, features): each node's surroundings, along the axes that such pairs agree on."""

    @classmethod
    def of(cls, pilot: Pilot, rng: np.random.Generator) -> "Survey":
        pairs = _disjoint_pairs(pilot.members, rng)
        centre, whitening = whitening_of(pilot.mean_features)
        features = whitening @ (pilot.mean_features - centre[:, None])
        shared = features[:, pairs[0]] @ features[:, pairs[1]].T / max(pairs.shape[1], 1)
        correlations, axes = np.linalg.eigh((shared + shared.T) / 2)
        own = features.T @ (axes * np.maximum(correlations, 1e-3))
        return cls(pairs, _smoothed(own, pilot))

    def clustered(self, n_classes: int, rng: np.random.Generator) -> Array:
        """Return a start for EM with no labels."""
        centres = kmeans.best_centres(self.embedding, n_classes, rng)
        return kmeans.nearest_centres(self.embedding, centres)

    def classified(self, known: Array, n_classes: int) -> Array:
        """Return a start for EM by linear discriminant analysis, which needs few labels."""
        rows, labels = self.embedding[known >= 0], known[known >= 0]
        counts = np.bincount(labels, minlength=n_classes)
        means = kmeans.label_sums(rows, labels, n_classes) / np.maximum(counts, 1)[:, None]
        offsets = rows - means[labels]
        ridge = _PRIOR_LABELS * offsets.var(axis=0).max() + 1e-6
        directions = np.linalg.solve(offsets.T @ offsets + ridge * np.eye(rows.shape[1]), means.T)
        scores = self.embedding @ directions - (means * directions.T).sum(axis=1) / 2
        return np.where(counts > 0, scores, -np.inf).argmax(axis=1)

    def coherence(self, labels: Array, n_classes: int) -> float:
        """Return the mutual information between the labels of a pair."""
        joint = self._contingency(labels, n_classes)
        joint /= joint.sum()
        return float((joint * np.log(joint / np.outer(joint.sum(0), joint.sum(0)))).sum())

    def distinctness(self, verdicts: Array, labels: Array, n_classes: int) -> float:
        """Return how real the classes are: from 0, if one was merely cut in two, up to 1.

        `verdicts` classify each neighbourhood on its own. For every two classes the verdicts of a
        pair must correlate, which a cut through noise fails. And some gap must divide the classes,
        which slices of one smooth gradient lack.
        """
        from scipy.sparse.csgraph import minimum_spanning_tree

        counts = self._contingency(verdicts, n_classes)
        same = np.diag(counts)
        sizes = same[:, None] + counts
        correlations = (np.outer(same, same) - counts**2) / (sizes * sizes.T)
        surely = correlations - 2 / np.sqrt(np.minimum(sizes, sizes.T))
        groups = [self.embedding[labels == label] for label in range(n_classes)]
        valleys = np.zeros((n_classes, n_classes))
        for a, b in combinations(range(n_classes), 2):
            valleys[a, b] = max(_valley(groups[a], groups[b]), 1e-6)
        gap = minimum_spanning_tree(valleys).max()
        return round(float(np.clip(surely[np.triu_indices(n_classes, 1)].min(), 0, gap)), 4)

    def _contingency(self, labels: Array, n_classes: int) -> Array:
        cells = labels[self.pairs[0]] * n_classes + labels[self.pairs[1]]
        counts = np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)
        return (counts + counts.T + 1) / 2


def _disjoint_pairs(members: Array, rng: np.random.Generator) -> Array:
    """Walk from each neighbourhood by its outer members, until one shares none with it."""
    count, size = members.shape
    starts = np.tile(np.arange(count), _WALKS_EACH)
    ends, walking = starts.copy(), np.arange(len(starts))
    for hop in range(1, _MOST_HOPS + 1):
        steps = members[ends, rng.integers(size // 2, size, len(ends))][walking]
        ends[walking] = np.where(steps < count, steps, ends[walking])
        if hop >= _LEAST_HOPS:
            shared = members[starts[walking], :, None] == members[ends[walking], None, :]
            walking = walking[shared.any(axis=(1, 2))]
    return np.delete(np.stack([starts, ends]), walking, axis=1)


def _smoothed(values: Array, pilot: Pilot) -> Array:
    """Average over each neighbourhood's members. A node at a patch's rim takes a nearby value."""
    count, size = pilot.members.shape
    source = np.empty(len(pilot.nodes), np.int64)
    source[pilot.members.ravel()] = np.repeat(np.arange(count), size)
    source[:count] = np.arange(count)
    return values[source[pilot.members]].mean(axis=1, dtype=np.float32)[source]


def _valley(a: Array, b: Array) -> float:
    """Return how far the density falls between two groups, along the line through their medians."""
    if not len(a) or not len(b):
        return 0.0
    start = np.median(a, axis=0)
    line = np.median(b, axis=0) - start
    along = (np.concatenate([a, b]) - start) @ line / (line @ line + 1e-12)
    counts = np.histogram(along, 7, (-0.2, 1.2))[0] + 1
    left, right = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
    peaks = np.minimum(left, right)
    return float((1 - (counts + 2 * np.sqrt(counts + peaks)) / peaks).max())
