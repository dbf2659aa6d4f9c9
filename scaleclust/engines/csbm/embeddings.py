"""Coordinates for the nodes, found by repeated products with the graph.

Between products the coordinates are single bytes, so that every task can hold every node's. Each
product averages their rounding errors away, and the rounds that follow need only a rough start.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.engines.csbm import kernels
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.shares import NODE_BYTES
from scaleclust.graphs.kernels import Csr, multiply
from scaleclust.runtime import Blocks, Gather, Keep, Runtime

_UNIT = 16
"""The byte that stands for one standard deviation."""
_MOST_BYTES = 2**27
_SPARE_VECTORS = 4
_MOST_STEPS, _STEP_ENTRIES = 64, 2**26
_SETTLED_ANGLE = 0.1
_MOST_HOPS, _NEGLIGIBLE_HOP = 10, 0.1


class EdgeValues(NamedTuple):
    """What an edge counts for, by the layer of its weight. Whole numbers keep the sums exact."""

    cuts: Array
    values: Array

    def of(self, block: Csr) -> Csr:
        if not len(self.cuts):
            return kernels.unweighted(block)
        return block._replace(weights=self.values[kernels.layers_of(block.weights, self.cuts)])


class _Recurrence(NamedTuple):
    """What a step of the subspace iteration needs, beside the graph and the current vectors."""

    before: Array
    edges: EdgeValues
    tau: float
    momentum: Array


class _Moments(NamedTuple):
    """Inner products, weighted by D + tau, of the vectors V and their images SV."""

    gram: Array
    """V with V"""
    rayleigh: Array
    """V with SV"""
    image: Array
    """SV with SV"""
    stepped: Array
    """The next vectors with themselves"""

    def ritz_vectors(self, count: int) -> tuple[Array, bool]:
        """Return the map from V to the leading eigenvectors, and whether those are close enough."""
        basis = _inverse_root(self.gram)
        values, rotation = np.linalg.eigh(basis @ (self.rayleigh + self.rayleigh.T) @ basis / 2)
        order = np.argsort(-abs(values), kind="stable")
        sizes, leading = abs(values[order]), basis @ rotation[:, order[:count]]
        residuals = (leading * (self.image @ leading)).sum(axis=0) - sizes[:count] ** 2
        # By Davis and Kahan, the angle to the true vectors is at most the residual over the gap.
        gap = sizes[count - 1] - sizes[count] if count < len(sizes) else 0
        return leading, bool(residuals.max() < (_SETTLED_ANGLE * gap) ** 2 and gap > 0)


def presence() -> EdgeValues:
    return EdgeValues(np.empty(0, np.float32), np.ones(1, np.float32))


def sign(network: Network) -> EdgeValues:
    if network.graph.weight_range[0] > 0:
        return presence()
    return EdgeValues(np.zeros(1, np.float32), np.array([-1, 1], np.float32))


def contrast(network: Network) -> EdgeValues:
    """Heavy edges attract and light ones repel, which shows clusters that only weights mark."""
    ranks = np.arange(1 - network.n_layers, network.n_layers, 2, dtype=np.float32)
    return EdgeValues(network.weights.cuts, ranks)


def affordable_width(n_nodes: int, wanted: int) -> int:
    """Return a number of coordinates, in whole vector registers, that tasks have room for."""
    registers = min(math.ceil(wanted / NODE_BYTES), _MOST_BYTES // (n_nodes * NODE_BYTES))
    return NODE_BYTES * max(registers, 1)


def leading_vectors(
    runtime: Runtime, network: Network, edges: EdgeValues, count: int, rng: np.random.Generator
) -> Blocks:
    """Return the eigenvectors of (D + tau)^-1 A whose eigenvalues are largest in magnitude.

    This is subspace iteration with momentum, V' = SV - beta V_before. Where 2 sqrt(beta) is the
    edge of the noise in the spectrum, that is Chebyshev's recurrence, which damps the noise best.
    """
    graph, n_nodes = network.graph, network.n_nodes
    width = affordable_width(n_nodes, count + _SPARE_VECTORS)
    tau = max(graph.n_entries / n_nodes, 1.0)
    vectors = rng.integers(-_UNIT, _UNIT + 1, (n_nodes, width), np.int8)
    saved, save = runtime.progress(f"{count} vectors of {len(edges.values)} layers")
    first, vectors, before, momentum, beta = (
        saved[0] if saved else (0, vectors, vectors, np.zeros((width, width)), None)
    )
    del saved
    # A signal starts at 1/sqrt(n) of the noise. A small graph can afford to resolve it further.
    steps = max(2 * n_nodes.bit_length(), _STEP_ENTRIES // (graph.n_entries + 1))
    for step in range(first, min(steps, _MOST_STEPS)):
        save((step, vectors, before, momentum, beta))
        recurrence = graph.own(before).apply(_Recurrence, edges, tau, momentum)
        stepped, moments = _products(runtime, network, _power_step, vectors, recurrence)
        moments = _Moments(*moments / (2 * tau * n_nodes))
        rotation, settled = moments.ritz_vectors(count)
        before = vectors
        if settled:
            break
        if beta is None:
            # A random matrix's spectrum ends at twice its root mean square, less for backtracking.
            beta = moments.image.trace() / moments.gram.trace() * (1 - 1 / tau)
        whitening = _inverse_root(moments.stepped) * _UNIT
        del recurrence
        vectors, momentum = _in_bytes(runtime, network, stepped, whitening), beta * whitening
        del stepped
    return graph.own(before).apply(np.matmul, rotation.astype(np.float32))


def propagated(
    runtime: Runtime, network: Network, features: Blocks, width: int, count: int
) -> Blocks:
    """Return the sum over t of S^t X, for S the normalised adjacency with loops, up to row scale.

    By Horner's rule that is SU, where U = X + SU. What travels is D^-1/2 U. The `count` of
    clusters only names the checkpoint.
    """
    graph, edges = network.graph, sign(network)
    saved, save = runtime.progress(f"propagation for {count}")
    first, sums, unit = saved[0] if saved else (0, np.zeros((network.n_nodes, width), np.int8), 1.0)
    del saved
    for hop in range(first, _MOST_HOPS):
        save((hop, sums, unit))
        stepped, (size, change) = _products(
            runtime, network, _horner_step, sums, edges, features, unit
        )
        unit = math.sqrt(size / (network.n_nodes * width)) / _UNIT or 1.0
        sums = _in_bytes(runtime, network, stepped, np.eye(width) / unit)
        del stepped
        if change <= _NEGLIGIBLE_HOP**2 * size:
            break
    arguments = (graph.blocks, graph.spans, graph.everywhere(runtime, sums), edges)
    return runtime.keep(_with_loops, *arguments, nbytes=4 * sums.size)


def _products(
    runtime: Runtime, network: Network, step: Callable[..., Any], values: Array, *arguments: Any
) -> tuple[Blocks, Any]:
    """Leave each block's new coordinates with the workers, and add up their moments."""
    graph = network.graph
    blocks, moments = runtime.run(
        step,
        *(graph.blocks, graph.spans, graph.everywhere(runtime, values), *arguments),
        into=(Keep(4 * values.size), Gather()),
    )
    return blocks, sum(moments)


def _in_bytes(runtime: Runtime, network: Network, blocks: Blocks, transform: Array) -> Array:
    values = np.empty((network.n_nodes, len(transform)), np.int8)
    parts = runtime.stream(_rounded, blocks, transform.astype(np.float32))
    for nodes, part in zip(network.graph.spans, parts, strict=True):
        values[nodes] = part
    return values


def _rounded(block: Array, transform: Array) -> Array:
    values = block @ transform
    return np.rint(np.clip(values, -127, 127, out=values), out=values).astype(np.int8)


def _power_step(
    block: Csr, nodes: slice, vectors: Array, recurrence: _Recurrence
) -> tuple[Array, Array]:
    """Return the next vectors, and the block's part of the `_Moments`."""
    before, edges, tau, momentum = recurrence
    degrees = (np.diff(block.indptr) + tau).astype(np.float32)[:, None]
    own, product = vectors[nodes].astype(np.float32), multiply(edges.of(block), vectors)
    image = product / degrees
    stepped = image - before.astype(np.float32) @ momentum.astype(np.float32)
    advance(rows=len(own), edges=len(block.columns))
    pairs = [(own, degrees * own), (own, product), (image, product), (stepped, degrees * stepped)]
    return stepped, np.array([left.T @ right for left, right in pairs], np.float64)


def _with_loops(block: Csr, nodes: slice, values: Array, edges: EdgeValues) -> Array:
    advance(rows=nodes.stop - nodes.start, edges=len(block.columns))
    product = multiply(edges.of(block), values)
    product += values[nodes]
    return product


def _horner_step(
    block: Csr, nodes: slice, sums: Array, edges: EdgeValues, features: Array, unit: float
) -> tuple[Array, Array]:
    """Return the new sums, and their squared size and squared change."""
    degrees = (np.diff(block.indptr) + 1).astype(np.float32)[:, None]
    stepped = _with_loops(block, nodes, sums, edges)
    stepped *= unit / degrees
    stepped[:, : features.shape[1]] += features / np.sqrt(degrees)
    change = stepped - np.float32(unit) * sums[nodes]
    return stepped, np.array([np.vdot(stepped, stepped), np.vdot(change, change)], np.float64)


def _inverse_root(gram: Array) -> Array:
    """Return the symmetric matrix that whitens, and that drops directions lost in rounding."""
    values, vectors = np.linalg.eigh((gram + gram.T) / 2)
    kept = values > 1e-6 * max(values[-1], 0)
    return (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T
