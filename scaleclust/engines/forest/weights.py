"""The forest's edge weights: a Gaussian kernel whose bandwidth follows the local density."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest.graph_kernels import gaussian_weights
from scaleclust.graphs.adjacency import Adjacency, symmetrise
from scaleclust.graphs.kernels import Csr, Edges, row_sums
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.runtime import Gather, Keep, Runtime

_MOST_DIMENSIONS = 100.0
_BANDWIDTH_RANGE = 10.0
_NARROWEST = 1e-9


class WeightedGraph(NamedTuple):
    adjacency: Adjacency
    bandwidths: Array
    dimension: float
    """The intrinsic dimension."""


def weigh(runtime: Runtime, graph: NeighborGraph) -> WeightedGraph:
    """Return w_ij = u_i u_j exp(-c d_ij^2 / (s_i s_j)) on every edge of the symmetrised graph.

    s_i is the RMS distance to a node's neighbours. u_i is the Gaussian's normaliser, s_i^-dim,
    which makes density valleys cheap to cut. It is tempered, or in many dimensions it would drown
    all else.
    """
    with runtime.stage("weights"):
        bandwidths, log_ratios, n_ratios = zip(
            *runtime.map(_scales, graph.lists, graph.metric), strict=True
        )
        # Levina and Bickel's estimate.
        dimension = float(np.clip(sum(n_ratios) / max(sum(log_ratios), 1e-9), 1, _MOST_DIMENSIONS))
        bandwidths = stack(bandwidths)
        unit = np.median(bandwidths[bandwidths > 0]) if bandwidths.any() else np.float32(1)
        bandwidths = np.maximum(bandwidths / unit, np.float32(_NARROWEST))
        tempering = float(np.clip(16 / dimension, 2, 4))
        heights = np.clip(bandwidths, 1 / _BANDWIDTH_RANGE, _BANDWIDTH_RANGE) ** (-tempering / 2)
        heights *= np.sqrt(graph.counts, dtype=np.float32)

        edges = graph.lists.apply(_edges, graph.first_nodes, graph.metric, unit)
        n_edges = graph.n_nodes * graph.width
        lengths = symmetrise(runtime, edges, graph.bounds, n_edges, repeats="largest", aligned=True)
        # In few dimensions the farthest neighbours are several times as far as the nearest.
        sharpness = 1 + 2 / dimension
        blocks, degrees = runtime.run(
            _weigh_block,
            *(lengths.blocks, lengths.local(bandwidths), lengths.local(heights), sharpness),
            into=(Keep(8 * lengths.entries.sum()), Gather()),
        )
    return WeightedGraph(
        replace(lengths, blocks=blocks, degrees=stack(degrees)), bandwidths, dimension
    )


def _scales(lists: Lists, metric: str) -> tuple[Array, float, int]:
    """Return each node's bandwidth, and the sum and count of log(r_k / r_j) over j < k."""
    radii = as_lengths(metric, lists.distances)
    if not radii.size:
        return np.ones(len(radii), np.float32), 0.0, 0
    farthest = radii[:, -1:]
    shares = radii / np.where(farthest > 0, farthest, 1)
    bandwidths = farthest[:, 0] * np.sqrt(np.einsum("ij,ij->i", shares, shares) / shares.shape[1])
    inner = shares[:, :-1]
    log_ratios = np.log(np.where(inner > 0, inner, 1))
    return bandwidths, -float(log_ratios.sum(dtype=np.float64)), int(np.count_nonzero(inner))


def _edges(lists: Lists, first_node: int, metric: str, unit: float) -> Edges:
    n_nodes, width = lists.nodes.shape
    sources = np.repeat(np.arange(first_node, first_node + n_nodes, dtype=np.int32), width)
    return Edges(sources, lists.nodes.ravel(), as_lengths(metric, lists.distances).ravel() / unit)


def _weigh_block(
    lengths: Csr, bandwidths: Array, heights: Array, sharpness: float
) -> tuple[Csr, Array]:
    block = lengths._replace(weights=gaussian_weights(lengths, bandwidths, heights, sharpness))
    advance(edges=len(block.weights))
    return block, row_sums(block)
