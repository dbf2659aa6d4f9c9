"""The passes over a network: add up a partition's statistics, and score every node by a rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from scaleclust.core.arrays import Array, even_bounds, spans, take_rows
from scaleclust.core.events import advance
from scaleclust.engines.csbm import kernels
from scaleclust.engines.csbm import shares as share
from scaleclust.engines.csbm.model import Rule, Statistics
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.shares import Shares
from scaleclust.graphs.kernels import Csr
from scaleclust.runtime import Blocks, Runtime

_TILE_VALUES, _LEAST_TILE = 2**17, 2**10
# Lower scores than this would make denormal probabilities, which are slow.
_LOWEST_SCORE = -60


@dataclass(frozen=True)
class Partition:
    """Every node's shares. They go to the workers once, for all the passes that use them."""

    runtime: Runtime
    network: Network
    shares: Shares
    n_clusters: int

    @classmethod
    def of_labels(
        cls, runtime: Runtime, network: Network, labels: Array, n_clusters: int
    ) -> "Partition":
        return cls(runtime, network, share.of_labels(labels, n_clusters), n_clusters)

    def statistics(self, cuts: Array, *, with_weights: bool = False) -> Statistics:
        weighted = with_weights and self.network.n_layers > 1
        count, width = self.n_clusters, (len(cuts) + 2) * self.n_clusters + self.network.n_columns
        arguments = (self._blocks, count, cuts, weighted)
        total = self.runtime.sum(_statistics, *arguments, each_bytes=8 * count * width)
        total = total._replace(links=_dense(total.links), weights=_dense(total.weights))
        if with_weights and not weighted:
            weight = self.network.graph.weight_range[0]
            return total._replace(weights=weight * total.layered_links.sum(axis=1))
        return total

    def moved(self, rule: Rule, step: float | None) -> tuple["Partition", float]:
        """Move all nodes at once: by `step` towards their posteriors, or wholly to the best.

        Also return the mean total variation between the shares and where they are heading.
        """
        n_nodes, distances = self.network.n_nodes, []

        def parts() -> Iterator[Shares]:
            for part, distance in self.runtime.stream(_move, self._blocks, rule, step):
                distances.append(distance)
                yield part

        shares = share.joined(parts(), n_nodes, self.n_clusters)
        moved = Partition(self.runtime, self.network, shares, self.n_clusters)
        return moved, sum(distances) / n_nodes / (step or 1)

    def labelled(self, rule: Rule, given: Array | None = None) -> tuple[Array, Array]:
        """Return each node's label, or the one given, and its probability under the rule."""
        own = None if given is None else self.network.graph.own(given)
        parts = self.runtime.map(_labelled, self._blocks, rule, own)
        labels, confidence = map(np.concatenate, zip(*parts, strict=True))
        return labels, confidence

    def misfits(self, profiles: Array, cuts: Array, most: int | None = None) -> Array:
        """Return how ill each node's edges suit its cluster's profile, or about `most` nodes'."""
        step = self.network.n_nodes // most + 1 if most else 1
        return np.concatenate(self.runtime.map(_misfits, self._blocks, profiles, cuts, step))

    @cached_property
    def _blocks(self) -> Blocks:
        graph = self.network.graph
        shares = graph.everywhere(self.runtime, self.shares)
        return graph.blocks.apply(_Block, self.network.features, graph.spans, shares)


@dataclass(frozen=True)
class _Block:
    """What a task sees: some nodes' edges and features, and every node's shares."""

    edges: Csr
    features: Array
    nodes: slice
    shares: Shares

    @property
    def own(self) -> Shares:
        return take_rows(self.shares, self.nodes)

    def tiles(self, n_clusters: int, cuts: Array | None) -> Iterator["_Block"]:
        """Yield runs of nodes whose scores fit the cache, so that nothing is nodes x clusters."""
        indptr, columns, weights = self.edges
        n_layers = 1 if cuts is None else len(cuts) + 1
        size = max(_TILE_VALUES // max(n_clusters, n_layers * share.NODE_BYTES), _LEAST_TILE)
        for run in spans(even_bounds(len(self.features), size)):
            starts = indptr[run.start : run.stop + 1]
            entries = slice(starts[0], starts[-1])
            edges = Csr(starts - starts[0], columns[entries], weights[entries])
            nodes = slice(self.nodes.start + run.start, self.nodes.start + run.stop)
            yield _Block(edges, self.features[run], nodes, self.shares)
        advance(rows=len(self.features), edges=len(columns))

    def neighbour_sums(self, n_clusters: int, cuts: Array | None) -> Any:
        """Return AQ: with the true weights, or counting the edges in each layer of `cuts`."""
        if cuts is None:
            return share.neighbour_sums(self.edges, self.shares, n_clusters, 1)
        if len(cuts):
            layers = kernels.layers_of(self.edges.weights, cuts)
            edges = kernels.split_rows(self.edges, layers, len(cuts) + 1)
        else:
            edges = kernels.unweighted(self.edges)
        return share.neighbour_sums(edges, self.shares, n_clusters, len(cuts) + 1)

    def scores(self, rule: Rule) -> Array:
        """Return the scores, with shape (clusters, nodes), along which NumPy reduces quickly."""
        sums = self.neighbour_sums(len(rule.bias), rule.cuts)
        scores = rule.linear @ sums.T
        if rule.quadratic is not None:
            scores += rule.quadratic @ (sums * sums).T
        scores += feature_scores(self.features, rule)
        return scores


def feature_scores(features: Array, rule: Rule) -> Array:
    return rule.slopes @ features.T + rule.bias[:, None]


def softmax(scores: Array) -> Array:
    """Turn scores of shape (clusters, nodes) into probabilities, in place."""
    scores -= scores.max(axis=0)
    np.exp(np.maximum(scores, _LOWEST_SCORE, out=scores), out=scores)
    scores /= scores.sum(axis=0)
    return scores


def _statistics(block: _Block, n_clusters: int, cuts: Array, weighted: bool) -> Statistics:
    tiles = block.tiles(n_clusters, cuts)
    terms = (_tile_statistics(tile, n_clusters, cuts, weighted) for tile in tiles)
    return reduce(lambda total, term: Statistics(*map(add, total, term)), terms)


def _tile_statistics(tile: _Block, n_clusters: int, cuts: Array, weighted: bool) -> Statistics:
    single = share.as_matrix(tile.own, n_clusters)
    values = single.data if sparse.issparse(single) else single
    # The variance is a small difference of large sums, so these are in double precision.
    double, features = single.astype(np.float64), tile.features.astype(np.float64)
    presence = double @ np.ones(n_clusters)
    return Statistics(
        sizes=np.ones(len(features)) @ double,
        links=(single.T @ tile.neighbour_sums(n_clusters, cuts)).astype(np.float64),
        weights=double.T @ tile.neighbour_sums(n_clusters, None) if weighted else 0.0,
        sums=double.T @ features,
        squares=float(presence @ np.einsum("ij,ij->i", features, features)),
        entropy=-float(np.vdot(values, np.log(np.maximum(values, 1e-9)))),
    )


def _move(block: _Block, rule: Rule, step: float | None) -> tuple[Shares, float]:
    n_clusters, parts, distance = len(rule.bias), [], 0.0
    for tile in block.tiles(n_clusters, rule.cuts):
        if step is None:
            moved = share.of_labels(tile.scores(rule).argmax(axis=0), n_clusters)
        else:
            target = softmax(tile.scores(rule)).T
            if step < 1:
                target *= step
                target += (1 - step) * _dense(share.as_matrix(tile.own, n_clusters))
            moved = share.of_probabilities(target)
        parts.append(moved)
        distance += share.distance(tile.own, moved, n_clusters)
    return share.joined(parts, len(block.features), n_clusters), distance


def _labelled(block: _Block, rule: Rule, given: Array | None) -> tuple[Array, Array]:
    labels = share.labels_of(block.own) if given is None else given
    confidence = np.empty(len(labels), np.float32)
    for tile in block.tiles(len(rule.bias), rule.cuts):
        run = np.arange(len(tile.features))
        nodes = run + (tile.nodes.start - block.nodes.start)
        confidence[nodes] = softmax(tile.scores(rule))[labels[nodes], run]
    return labels, confidence


def _misfits(block: _Block, profiles: Array, cuts: Array, step: int) -> Array:
    """Return log(1 + G), for the G-test of every `step`-th node. One with no edge has -inf."""
    parts = []
    for tile in block.tiles(len(profiles), cuts):
        seen = sparse.coo_array(tile.neighbour_sums(len(profiles), cuts)[::step])
        labels, n_nodes = share.labels_of(tile.own)[::step], seen.shape[0]
        degrees = np.bincount(seen.row, seen.data, n_nodes)
        expected = np.maximum(degrees[seen.row] * profiles[labels[seen.row], seen.col], 1e-30)
        deviance = 2 * np.bincount(seen.row, xlogy(seen.data, seen.data / expected), n_nodes)
        parts.append(np.where(degrees > 0, np.log1p(np.maximum(deviance, 0)), -np.inf))
    return np.concatenate(parts, dtype=np.float32)


def _dense(matrix: Any) -> Any:
    # Row order is what a checkpoint gives back, and sums must not change with the order.
    return matrix.toarray(order="C") if sparse.issparse(matrix) else matrix
