"""Confidence: root memberships rank the nodes, and the clusters' overlap sets the level."""

import numpy as np
from scipy.special import expit

from scaleclust.core.arrays import Array, spans, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest.contraction import contract
from scaleclust.engines.forest.graph_kernels import crossing_shares
from scaleclust.engines.forest.hierarchy import LEAF_NODES, Tree
from scaleclust.engines.forest.membership import one_hot, solve_memberships
from scaleclust.engines.forest.tree_kernels import pieces_of
from scaleclust.engines.forest.weights import WeightedGraph
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.tally import TopFew
from scaleclust.runtime import Runtime

_FEW = 2
_TINY = 1e-30
_FINE_SWEEPS, _COARSE_SWEEPS = 3, 12
_PIECES_ACROSS, _MOST_PIECES = 8, 2**15
# Measured on Gaussians of 2 to 24 dimensions, 3 to 4.6 standard deviations apart.
_ERRORS_PER_OVERLAP, _THIN_OVERLAP = 0.55, 1.3
_SLOPES = np.geomspace(0.05, 8, 48)
_SAMPLED = 2**13


def node_confidence(
    runtime: Runtime,
    graph: WeightedGraph,
    tree: Tree,
    leaf_labels: Array,
    labels: Array,
    width: int,
) -> Array:
    """Return the chance that each node's label is right, given the clusters."""
    adjacency = graph.adjacency
    crossing = stack(runtime.map(_crossing, adjacency.blocks, adjacency.local(labels)))
    if not crossing.any():
        return np.ones(len(labels), np.float32)
    # Edges cross within one neighbourhood of a boundary, but clusters overlap over a share of
    # their whole width, which is this many neighbourhoods.
    widths = np.maximum(np.bincount(labels) / width, 1) ** (1 / graph.dimension)
    overlap = (np.bincount(labels, crossing) @ widths) / len(labels)
    error_rate = overlap * min(_ERRORS_PER_OVERLAP, _THIN_OVERLAP * np.sqrt(overlap))
    del crossing
    roots = _spread_roots(runtime, graph, tree, leaf_labels) or one_hot(labels)
    top = solve_memberships(runtime, adjacency, roots, 1.0, _FINE_SWEEPS, _FEW)
    del roots
    parts = spans(adjacency.bounds)
    log_odds = stack(_log_odds(top.labels[p], top.shares[p], labels[p]) for p in parts)
    del top
    return expit(_slope(log_odds, error_rate) * log_odds)


def _log_odds(top_labels: Array, shares: Array, labels: Array) -> Array:
    is_own = top_labels == labels[:, None]
    own, other = (np.einsum("ij,ij->i", shares, mask) for mask in (is_own, ~is_own))
    return np.where(other > 0, np.log(own + _TINY) - np.log(other + _TINY), np.inf)


def _spread_roots(
    runtime: Runtime, graph: WeightedGraph, tree: Tree, leaf_labels: Array
) -> TopFew | None:
    """Solve on pieces an eighth of a cluster wide, where single edges are too short for that."""
    nodes, n_clusters = tree.sums(), leaf_labels.max() + 1
    n_pieces = n_clusters * _PIECES_ACROSS**graph.dimension
    if nodes[-1] / n_pieces < LEAF_NODES / 2 or n_clusters * _PIECES_ACROSS > _MOST_PIECES:
        return None
    is_split = nodes[tree.n_leaves :] > 1.5 * nodes[-1] / min(n_pieces, _MOST_PIECES)
    piece = pieces_of(tree.children, is_split, tree.n_leaves)[0]
    # A cluster smaller than a piece is a piece of its own.
    names, piece = np.unique(piece * np.int64(n_clusters) + leaf_labels, return_inverse=True)
    piece = piece.astype(np.int32)[tree.leaf_of_node]
    coarse = contract(runtime, graph.adjacency, piece)
    roots = one_hot((names % n_clusters).astype(np.int32))
    top = solve_memberships(runtime, coarse, roots, 1.0, _COARSE_SWEEPS, _FEW)
    return TopFew(np.take(top.labels, piece, axis=0), np.take(top.shares, piece, axis=0))


def _slope(log_odds: Array, error_rate: float) -> np.float32:
    """Return the factor on the log odds at which the mean doubt is nearest the error rate."""
    sample = np.sort(log_odds)[:: max(len(log_odds) // _SAMPLED, 1)]
    doubts = expit(-np.outer(_SLOPES.astype(np.float32), sample)).mean(axis=1)
    return np.float32(_SLOPES[abs(doubts - error_rate).argmin()])


def _crossing(block: Csr, labels: Array) -> Array:
    advance(edges=len(block.columns))
    return crossing_shares(block, labels)
