"""Flat clusters from a cluster tree, with each node's confidence and outlier score."""

import warnings
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError, ScaleclustWarning
from scaleclust.engines.linkage import flat_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.flat_kernels import Condensed, Dendrogram
from scaleclust.engines.linkage.hierarchy_kernels import merge_children
from scaleclust.engines.linkage.repeats import are_point_masses, least_heap
from scaleclust.engines.linkage.tree import ClusterTree
from scaleclust.kernels.trees import subtree_sums
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.preprocessing.fence import FAR

_LEAST_DEFAULT_SIZE = 5
_PERCOLATION = 0.8
"""In standard errors: how much denser than their first merge the lumps of an even density are."""
_LARGE_LUMP = 2000
"""Larger lumps come to exceed that by half."""
_POINT_MASS = 1e-3
_MERGES_AT_ONCE = 2**16


class Cut(NamedTuple):
    n_clusters: int | None
    height: float | None
    selection: str
    min_cluster_size: int | None
    assign_noise: bool


class Flat(NamedTuple):
    """One value for each node."""

    labels: Array
    confidence: Array
    outlier_scores: Array


def least_size(tree: ClusterTree, cut: Cut) -> int:
    return cut.min_cluster_size or max(tree.min_samples, _LEAST_DEFAULT_SIZE)


def flatten(tree: ClusterTree, cut: Cut) -> Flat:
    """Return clusters that are numbered from the largest down."""
    counts, size = np.bincount(tree.node_of_row).astype(np.int32), least_size(tree, cut)
    heap = max(size, tree.min_samples, 0 if cut.min_cluster_size else least_heap(counts))
    dendrogram = _dendrogram(tree, counts, heap)
    entries = dendrogram.heights[: len(counts)]
    distinct = dendrogram.masses[dendrogram.children] >= size
    large = distinct.all(axis=1)
    if cut.min_cluster_size is None:
        distinct = _significant(tree, dendrogram, np.where(counts < heap, 1, counts), size)
    if cut.n_clusters:
        labels = _exactly(tree, dendrogram, large, int(distinct.all(axis=1).sum()), cut)
    condensed = kernels.condense(dendrogram, distinct, size)
    if cut.height is not None:
        labels = _at_height(tree, counts, cut.height, cut.min_cluster_size or 1)
    elif not cut.n_clusters:
        labels = _selected(condensed, cut.selection)
    del dendrogram, distinct, large
    outlier_scores = 1 - condensed.peaks[condensed.homes] / condensed.levels
    del condensed
    # A cluster's typical height is that of its own rows, before any noise joins them.
    masses = np.bincount(labels + 1, counts)
    typical = np.exp(np.bincount(labels + 1, counts * np.log(entries)) / np.maximum(masses, 1))
    typical[0] = 0
    if cut.assign_noise:
        labels = kernels.flood(labels, tree.edges.sources, tree.edges.targets)
        masses = np.bincount(labels + 1, counts)
    confidence = np.minimum(typical.astype(np.float32)[labels + 1] / entries, 1)
    ranks = np.argsort(np.argsort(-masses[1:], kind="stable"))
    return Flat(np.append(ranks, -1).astype(np.int32)[labels], confidence, outlier_scores)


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


def _significant(tree: ClusterTree, dendrogram: Dendrogram, draws: Array, size: int) -> Array:
    """Return which sides of each merge are denser than it by more than chance would make them.

    `draws` is what each node counts for as evidence.
    """
    if (n_draws := int(draws.sum())) < tree.n_rows:
        dendrogram = dendrogram._replace(masses=subtree_sums(dendrogram.children, draws))
    excess = kernels.excess_masses(dendrogram)
    distinct = np.empty(excess.shape, bool)
    for span in forests.tiles(len(distinct), _MERGES_AT_ONCE):
        masses = dendrogram.masses[dendrogram.children[span]]
        distinct[span] = large = masses >= size
        distinct[span][large] = excess[span][large] > _chance_excess(tree, masses[large], n_draws)
    kernels.spread_upwards(dendrogram.children, distinct)
    return distinct


def _chance_excess(tree: ClusterTree, masses: Array, n_draws: int) -> Array:
    """Return the most excess of mass that chance gives to lumps of these sizes.

    log r_k has a standard error of 1 / (d sqrt(k)) in d dimensions. For chance to cut off m rows,
    the density must be low all along their boundary, in (m / k)^(1 - 1/d) independent places, and
    it gets about n / m tries. On a line one gap is enough, and any of n / k will do.
    """
    k = max(tree.min_samples * (n_draws / tree.n_rows if tree.counts_copies else 1), 2)
    dimension = np.clip(tree.dimension, 1, tree.n_columns)
    places = (masses / np.float32(k)) ** np.float32(1 - 1 / dimension)
    tries = np.float32(n_draws) / (masses if tree.n_columns > 1 else k)
    # The tail bound of a log-gamma variable, in standard errors.
    rarity = np.log(np.maximum(tries, 1)) / places
    percolation = _PERCOLATION * (1 + 0.5 * masses / (masses + _LARGE_LUMP))
    chance = percolation + np.sqrt(2 * rarity) + rarity / k**0.5
    return masses * chance / (tree.dimension * np.sqrt(k))


def _selected(condensed: Condensed, selection: str) -> Array:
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
