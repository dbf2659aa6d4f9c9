"""The distinct rows, which are the tree's nodes, and the weights of edges between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, spans, take_rows
from scaleclust.engines.linkage.forest_kernels import distances_from_products, weigh_pairs
from scaleclust.neighbors.exact import is_dense_euclidean
from scaleclust.neighbors.metrics import Space, as_lengths, pairwise_distances
from scaleclust.runtime import Blocks, Rows, Runtime


class Points(NamedTuple):
    """Some nodes, with their rows as a `Space` prepares them."""

    nodes: Array
    rows: Any
    radii: Array

    def take(self, chosen: Array | slice) -> "Points":
        return take_rows(self, chosen)

    def of(self, nodes: Array) -> "Points":
        """Return the points of these nodes, which must all be here."""
        order = np.argsort(self.nodes, kind="stable")
        return self.take(order[np.searchsorted(self.nodes, nodes, sorter=order)])


class Weigher(NamedTuple):
    space: Space
    alpha: float

    def __call__(self, left: Points, right: Points) -> Array:
        """Return the weight of every edge from one set of points to another."""
        distances = self.space.in_metric_units(self._distances(left.rows, right.rows))
        return weigh_pairs(distances, left.radii, right.radii, self.alpha)

    def squared_reach(self, radii: Array) -> Array:
        """Return the squared Euclidean distances of prepared rows that weigh as these radii do."""
        metric = self.space.metric
        unit = as_lengths(metric, self.space.in_metric_units(np.ones(1, np.float32)))
        return np.square(as_lengths(metric, np.float32(self.alpha) * radii) / unit)

    def _distances(self, left: Any, right: Any) -> Array:
        if not is_dense_euclidean(self.space.search_metric, left):
            return pairwise_distances(self.space.search_metric, left, right).astype(np.float32)
        left, right = (rows.astype(np.float64) for rows in (left, right))
        return distances_from_products(left, right, left @ right.T)


@dataclass(frozen=True)
class Nodes:
    """The way from nodes back to the input's rows."""

    rows: Rows
    first_rows: Array
    radii: Array
    weigh: Weigher

    def __len__(self) -> int:
        return len(self.radii)

    def fetch(self, runtime: Runtime, nodes: Array) -> Points:
        """Bring these nodes to the driver."""
        rows = self.weigh.space.prepare(self.rows.take(runtime, self.first_rows[nodes]))
        return Points(nodes, rows, self.radii[nodes])

    def per_block(self, values: Array) -> Blocks:
        """Cut an array with one entry per node to match `blocks`."""
        return Blocks.on_driver(np.take, values, Blocks(self._members))

    @property
    def blocks(self) -> Blocks:
        """The `Points` in each block of the input that has any."""
        members = self._members
        home = np.searchsorted(self.rows.bounds, [self.first_rows[m[0]] for m in members], "right")
        return self.rows.blocks.select(home - 1).apply(
            _points_of,
            *(Blocks(self.rows.bounds[home - 1].tolist()), self.per_block(self.first_rows)),
            *(Blocks(members), self.per_block(self.radii), self.weigh.space),
        )

    @cached_property
    def _members(self) -> list[Array]:
        node_at = np.full(self.rows.n_rows, -1, np.int32)
        node_at[self.first_rows] = np.arange(len(self), dtype=np.int32)
        members = (node_at[span][node_at[span] >= 0] for span in spans(self.rows.bounds))
        return [nodes for nodes in members if len(nodes)]


def _points_of(
    block: Matrix, start: int, numbers: Array, nodes: Array, radii: Array, space: Space
) -> Points:
    distinct = block if len(nodes) == block.shape[0] else block[numbers - start]
    return Points(nodes, space.prepare(distinct), radii)
