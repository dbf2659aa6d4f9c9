"""The forest's edge weights: a Gaussian kernel whose bandwidth follows the local density."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.forest import defaults
from scaleclust.engines.forest.graph_kernels import gaussian_weights
from scaleclust.graphs.adjacency import Adjacency, symmetrise, symmetrised
from scaleclust.graphs.kernels import Csr, Edges, row_sums
from scaleclust.neighbors.dimension import dimension_of, middle_ratios
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.runtime import Gather, Keep, Runtime

_SAMPLED_NODES = 2**16
# These keep the weights within float32.
_BANDWIDTH_RANGE = 10.0
_NARROWEST = 1e-9


class WeightedGraph(NamedTuple):
    adjacency: Adjacency
    bandwidths: Array
    dimension: float
    """The intrinsic dimension."""


class _Kernel(NamedTuple):
    unit: float
    """The median bandwidth, in which lengths are measured."""
    bandwidths: Array
    heights: Array
    dimension: float
    shortest: float
    """The usual distance to the nearest neighbour, in bandwidths."""


def weigh(runtime: Runtime, graph: NeighborGraph) -> WeightedGraph:
    """Return w_ij = u_i u_j exp(-c d_ij^2 / (s_i s_j)) on every edge of the symmetrised graph.

    s_i is the RMS distance to a node's neighbours. u_i is the Gaussian's normaliser, s_i^-dim,
    which makes density valleys cheap to cut. It is tempered, or in many dimensions it would drown
    all else. No edge counts as shorter than a usual nearest neighbour's, or near copies would hold
    most of the weight.
    """
    with runtime.stage("weights"):
        step = graph.n_nodes // _SAMPLED_NODES + 1
        scales = runtime.map(_scales, graph.lists, graph.metric, step)
        bandwidths, ratios = map(stack, zip(*scales, strict=True))
        del scales
        unit, bandwidths, heights, dimension, shortest = _kernel(bandwidths, ratios, graph.width)

        edges = graph.lists.apply(_edges, graph.first_nodes, graph.metric, unit)
        n_edges = graph.n_nodes * graph.width
        lengths = symmetrise(runtime, edges, graph.bounds, n_edges, repeats="largest", aligned=True)
        blocks, degrees = runtime.run(
            _weigh_block,
            *(lengths.blocks, lengths.local(bandwidths), lengths.local(heights), shortest),
            into=(Keep(8 * lengths.entries.sum()), Gather()),
        )
    return WeightedGraph(
        replace(lengths, blocks=blocks, degrees=stack(degrees)), bandwidths, dimension
    )


def weigh_lists(lists: Lists) -> tuple[Csr, float]:
    """Return the weights and the intrinsic dimension of a small Euclidean graph, in one process."""
    n_nodes, width = lists.nodes.shape
    kernel = _kernel(*_scales(lists, "euclidean", 1), width)
    lengths = symmetrised(_edges(lists, 0, "euclidean", kernel.unit), n_nodes)
    weights, _ = _weigh_block(lengths, kernel.bandwidths, kernel.heights, kernel.shortest)
    return weights, kernel.dimension


def _scales(lists: Lists, metric: str, step: int) -> tuple[Array, Array]:
    """Return each node's bandwidth, and the `middle_ratios` of some."""
    radii = as_lengths(metric, lists.distances)
    farthest = radii[:, -1:]
    shares = radii / np.where(farthest > 0, farthest, 1)
    bandwidths = farthest[:, 0] * np.sqrt(np.einsum("ij,ij->i", shares, shares) / shares.shape[1])
    return bandwidths, middle_ratios(radii[::step])


def _kernel(bandwidths: Array, ratios: Array, width: int) -> _Kernel:
    dimension = dimension_of(ratios, width)
    unit = float(np.median(bandwidths[bandwidths > 0])) if bandwidths.any() else 1.0
    bandwidths = np.maximum(bandwidths / unit, np.float32(_NARROWEST))
    tempering = defaults.TEMPERING / max(dimension, 2) ** 2
    heights = np.clip(bandwidths, 1 / _BANDWIDTH_RANGE, _BANDWIDTH_RANGE) ** (-tempering / 2)
    return _Kernel(unit, bandwidths, heights, dimension, width ** (-1 / dimension))


def _edges(lists: Lists, first_node: int, metric: str, unit: float) -> Edges:
    n_nodes, width = lists.nodes.shape
    sources = np.repeat(np.arange(first_node, first_node + n_nodes, dtype=np.int32), width)
    return Edges(sources, lists.nodes.ravel(), as_lengths(metric, lists.distances).ravel() / unit)


def _weigh_block(
    lengths: Csr, bandwidths: Array, heights: Array, shortest: float
) -> tuple[Csr, Array]:
    weights = gaussian_weights(lengths, bandwidths, heights, defaults.SHARPNESS, shortest**2)
    block = lengths._replace(weights=weights)
    advance(edges=len(block.weights))
    return block, row_sums(block)
