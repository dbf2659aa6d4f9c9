"""Partitions of a sample for EM to start from. In each, -1 marks a row that starts as noise."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.cluster import hierarchy

from scaleclust.core.arrays import Array, even_bounds, generator, spans
from scaleclust.kernels import kmeans

_TREE_ROWS = 1000
_MOST_WHITENED_COLUMNS = 256
_DENSITY_NEIGHBOURS = 5
_KMEANS_STEPS = 20


class Starts:
    """k-means sees only round clusters, so each start looks at the rows in another metric."""

    def __init__(self, rows: Array, seed: int, has_noise: bool) -> None:
        self.seed = seed
        self.n_rows, centred = len(rows), rows - np.median(rows, axis=0).astype(np.float64)
        self.kept = np.arange(len(rows))
        if has_noise and len(rows) > 4 * _DENSITY_NEIGHBOURS:
            self.kept = _denser_half(_standardised(centred), generator(seed, "density"))
        self.raw = centred[self.kept] - centred[self.kept].mean(axis=0)

    def partitions(self, n_clusters: int, count: int) -> Iterator[Array]:
        """Yield up to `count` different partitions into exactly `n_clusters` parts."""
        seen = set()
        for attempt in range(count if n_clusters > 1 else 1):
            labels = np.full(self.n_rows, -1, np.int32)
            if n_clusters >= len(self.kept):
                labels = np.arange(self.n_rows, dtype=np.int32) % n_clusters
            else:
                labels[self.kept] = _in_order_of_appearance(self._attempt(n_clusters, attempt))
            if labels.max() == n_clusters - 1 and labels.tobytes() not in seen:
                seen.add(labels.tobytes())
                yield labels
        if not seen:
            # Distances were lost to rounding. Runs along a column always exist.
            ranks = np.zeros(self.n_rows, np.int64)
            ranks[self.kept] = self.raw[:, 0].argsort().argsort()
            yield (ranks * n_clusters // len(self.kept)).astype(np.int32)

    def _attempt(self, n_clusters: int, attempt: int) -> Array:
        if n_clusters == 1:
            return np.zeros(len(self.kept), np.int32)
        if attempt == 1 and 2 * n_clusters <= _TREE_ROWS:
            members, tree = self._tree
            labels = _cut(tree, n_clusters)
            view = self._views[1]
            sums = kmeans.label_sums(view[members], labels, n_clusters)
            nearest = kmeans.nearest_centres(view, sums / np.bincount(labels)[:, None])
            nearest[members] = labels
            return nearest
        view = self._views[attempt % 4] if attempt % 4 else self.raw
        rng = generator(self.seed, "start", n_clusters, attempt)
        return kmeans.nearest_centres(
            view, kmeans.best_centres(view, n_clusters, rng, 2, _KMEANS_STEPS)
        )

    @cached_property
    def _views(self) -> dict[int, Array]:
        """The rows half whitened (as mclust agglomerates them), standardised, and whitened."""
        standard = _standardised(self.raw)
        if standard.shape[1] > _MOST_WHITENED_COLUMNS:
            return {1: standard, 2: standard, 3: self.raw}
        variances, axes = np.linalg.eigh(standard.T @ standard)
        variances = np.maximum(variances, 1e-12 * variances[-1] + 1e-300)
        rotated = standard @ axes
        return {1: rotated / variances**0.25, 2: standard, 3: rotated / variances**0.5}

    @cached_property
    def _tree(self) -> tuple[Array, Array]:
        """Ward's tree of some of the rows. It serves every cluster count."""
        members = generator(self.seed, "tree").permutation(len(self.kept))[:_TREE_ROWS]
        return members, hierarchy.ward(self._views[1][members])


def _cut(tree: Array, n_clusters: int) -> Array:
    """Undo the last merges. Unlike a cut at a height, this gives the count even with ties."""
    ranked = tree.copy()
    ranked[:, 2] = np.arange(1, len(tree) + 1)
    return hierarchy.fcluster(ranked, len(tree) + 1.5 - n_clusters, "distance") - 1


def _standardised(centred: Array) -> Array:
    deviations = centred.std(axis=0)
    return centred / np.where(deviations > 0, deviations, 1)


def _denser_half(rows: Array, rng: np.random.Generator) -> Array:
    """Return the rows whose neighbours are nearest. Noise would draw centres to itself."""
    others = rows[rng.permutation(len(rows))[:_TREE_ROWS]]
    reach = kmeans.squared_norms(rows)
    for span in spans(even_bounds(len(rows), _TREE_ROWS)):
        scores = kmeans.centre_scores(rows[span], others)
        reach[span] += np.partition(scores, _DENSITY_NEIGHBOURS, axis=0)[_DENSITY_NEIGHBOURS]
    return np.sort(np.argsort(reach, kind="stable")[: len(rows) // 2])


def _in_order_of_appearance(labels: Array) -> Array:
    _, first, compact = np.unique(labels, return_index=True, return_inverse=True)
    return first.argsort().argsort()[compact]
