"""Flat clusters from a cluster tree, with each node's confidence and outlier score."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError, ScaleclustWarning
from scaleclust.engines.levels import Levels, is_dominated
from scaleclust.engines.linkage import flat_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.flat_kernels import Condensed, Dendrogram
from scaleclust.engines.linkage.hierarchy_kernels import merge_children
from scaleclust.engines.linkage.repeats import are_point_masses, least_heap
from scaleclust.engines.linkage.scales import Scales
from scaleclust.engines.linkage.significance import significance
from scaleclust.engines.linkage.tree import ClusterTree
from scaleclust.kernels.trees import subtree_sums
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.preprocessing.fence import FAR

_LEAST_DEFAULT_SIZE = 5
_POINT_MASS = 1e-3


class Cut(NamedTuple):
    n_clusters: int | None
    height: float | None
    selection: str | None
    min_cluster_size: int | None
    assign_noise: bool

    @property
    def is_default(self) -> bool:
        """Whether no setting decides the clusters."""
        is_set = self.selection or self.n_clusters or self.min_cluster_size
        return not is_set and self.height is None


class Flat(NamedTuple):
    """The arrays have one value for each node."""

    labels: Array
    confidence: Array
    outlier_scores: Array
    levels: Levels
    evidence: str | None
    """Why one cluster holds most of the rows, if it does."""


def least_size(tree: ClusterTree, cut: Cut) -> int:
    return cut.min_cluster_size or max(tree.min_samples, _LEAST_DEFAULT_SIZE)


def flatten(
    tree: ClusterTree, cut: Cut, vote: Callable[[Array, Array], Array] | None = None
) -> Flat:
    """Return clusters that are numbered from the largest down.

    `vote` takes labels and which of them were noise, and improves those.
    """
    counts, size = np.bincount(tree.node_of_row).astype(np.int32), least_size(tree, cut)
    heap = max(size, tree.min_samples, 0 if cut.min_cluster_size else least_heap(counts))
    dendrogram = _dendrogram(tree, counts, heap)
    entries = dendrogram.heights[: len(counts)]
    distinct = dendrogram.masses[dendrogram.children] >= size
    large = distinct.all(axis=1)
    # Copies were not drawn anew, so they are one piece of evidence.
    draws = np.where(counts < heap, 1, counts)
    of_draws = dendrogram
    if draws.sum() < tree.n_rows:
        of_draws = dendrogram._replace(masses=subtree_sums(dendrogram.children, draws))
    del draws
    sides = significance(tree, of_draws, size)
    splits = np.minimum(sides[:, 0], sides[:, 1])
    scales = Scales.of(tree, splits)
    if cut.min_cluster_size is None:
        distinct = sides > (scales.best_threshold() if cut.is_default else 1)
    evidence = _evidence(cut, splits)
    del sides, splits
    if cut.n_clusters:
        labels = _exactly(tree, dendrogram, large, int(distinct.all(axis=1).sum()), cut)
    # In many dimensions 1 / r hardly varies, and would favour one giant cluster.
    power = max(tree.dimension - 1, 1.0) if cut.is_default else 1.0
    condensed = kernels.condense(of_draws if cut.is_default else dendrogram, distinct, size, power)
    if cut.height is not None:
        labels = _at_height(tree, counts, cut.height, cut.min_cluster_size or 1)
    elif not cut.n_clusters:
        labels = _selected(condensed, cut.selection)
    del dendrogram, of_draws, distinct, large
    outlier_scores = 1 - condensed.peaks[condensed.homes] / condensed.levels
    del condensed
    # A cluster's typical height is that of its own rows, before any noise joins them.
    masses = np.bincount(labels + 1, counts)
    typical = np.exp(np.bincount(labels + 1, counts * np.log(entries)) / np.maximum(masses, 1))
    typical[0] = 0
    if cut.assign_noise:
        flooded = kernels.flood(labels, tree.edges.sources, tree.edges.targets)
        labels = vote(flooded, labels < 0) if vote and labels.max() >= 0 else flooded
        masses = np.bincount(labels + 1, counts)
    confidence = np.minimum(typical.astype(np.float32)[labels + 1] / entries, 1)
    ranks = np.argsort(np.argsort(-masses[1:], kind="stable"))
    labels = np.append(ranks, -1).astype(np.int32)[labels]
    return Flat(
        labels=labels,
        confidence=confidence,
        outlier_scores=outlier_scores,
        levels=scales.levels(labels, tree.node_of_row),
        evidence=evidence if is_dominated(masses[1:]) else None,
    )


def _evidence(cut: Cut, splits: Array) -> str:
    reason = "The cluster tree has no more even clusters that beat chance."
    if not cut.is_default:
        reason = "n_clusters, height, selection or min_cluster_size set the clusters."
    return (
        f"{reason} {np.count_nonzero(splits > 1):,} of its splits have more excess of mass than "
        f"chance gives, and the next has {splits.max(initial=0, where=splits <= 1):.2f} of that."
    )


def _dendrogram(tree: ClusterTree, counts: Array, heap: float) -> Dendrogram:
    """Return the tree with finite densities: a node enters it at its first merge."""
    children = merge_children(tree.edges.sources, tree.edges.targets)
    merges = as_lengths(tree.metric, np.maximum(tree.edges.weights, tree.least_height))
    entries = kernels.first_merges(children, merges) if len(merges) else np.ones(1, np.float32)
    # Enough copies of one row are a cluster. Among many distinct rows they come of rounding, and
    # are as dense as those typically are; among few, they are point masses.
    (heaps,) = np.nonzero(counts >= heap)
    if len(heaps):
        spacing = _POINT_MASS * entries.min() if are_point_masses(counts) else np.median(entries)
        entries[heaps] = np.minimum(entries[heaps], spacing)
    return Dendrogram(children, np.append(entries, merges), subtree_sums(children, counts))


def _selected(condensed: Condensed, selection: str | None) -> Array:
    stabilities = condensed.stabilities
    if selection == "leaves":
        stabilities = np.ones_like(stabilities)
    return kernels.most_stable(condensed.parents, stabilities)[condensed.homes]


def _at_height(tree: ClusterTree, counts: Array, height: float, size: int) -> Array:
    """Return the components of Chaudhuri and Dasgupta's graph at one radius."""
    edges = forests.take(tree.edges, slice(np.searchsorted(tree.edges.weights, height, "right")))
    labels, _ = forests.components(edges, len(counts))
    labels[(np.bincount(labels, counts) < size)[labels] | (tree.radii > np.float64(height))] = -1
    return labels


def _exactly(
    tree: ClusterTree, dendrogram: Dendrogram, large: Array, n_splits: int, cut: Cut
) -> Array:
    """Undo the merges whose lesser side has the most excess mass.

    A row is noise if it enters the tree above the lowest of those merges that bounds its cluster.
    Far rows take any clusters that the tree's `n_splits` significant splits leave over.
    """
    wanted, n_nodes = cut.n_clusters or 1, len(tree.radii)
    if wanted > n_nodes:
        raise ParameterError(
            f"n_clusters is {wanted}, but there are only {n_nodes:,} distinct rows. Ask for fewer."
        )
    spare = 0 if cut.min_cluster_size else max(wanted - 1 - n_splits, 0)
    of_far_rows = _far_merges(dendrogram, large)[:spare]
    n_undone = wanted - 1 - len(of_far_rows)
    (merges,) = np.nonzero(large)
    if len(merges) < n_undone:
        warnings.warn(
            f"The tree has only {len(merges) + 1} cluster(s) of {least_size(tree, cut)} rows or "
            f"more, so some of the {wanted} are smaller. Ask for fewer, or lower min_samples.",
            ScaleclustWarning,
            stacklevel=2,
        )
        merges = np.setdiff1d(np.arange(n_nodes - 1), of_far_rows)
    # Excess mass grows towards the root, so the merges chosen are the top of a binary tree.
    runts = kernels.excess_masses(dendrogram)[merges].min(axis=1)
    undone = merges[np.lexsort((runts, large[merges]))[len(merges) - n_undone :]]
    undone = np.append(undone, of_far_rows)
    kept = np.ones(n_nodes - 1, bool)
    kept[undone] = False
    labels, _ = forests.components(forests.take(tree.edges, kept), n_nodes)
    bounds = np.full(wanted, np.inf, np.float32)
    for ends in tree.edges[:2]:
        np.minimum.at(bounds, labels[ends[undone]], dendrogram.heights[n_nodes + undone])
    labels[dendrogram.heights[:n_nodes] > bounds[labels]] = -1
    return labels


def _far_merges(dendrogram: Dendrogram, large: Array) -> Array:
    """Return the merges of a few rows far above every split and most rows, highest first."""
    entries, heights = np.split(dendrogram.heights, [len(large) + 1])
    top = max(heights[large].max(initial=0), np.median(entries))
    return np.flatnonzero(heights > FAR * np.float64(top))[::-1]
