"""A graph and its node features, in matching blocks on the workers."""

import os
from dataclasses import dataclass, field, replace
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.csbm.features import FeatureMap, mapped_and_far
from scaleclust.engines.csbm.shares import NODE_BYTES
from scaleclust.graphs.adjacency import GlobalAdjacency
from scaleclust.graphs.kernels import Csr, Edges
from scaleclust.graphs.reading import ScannedEdges
from scaleclust.neighbors.build import graph_for
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.runtime import Blocks, Gather, Keep, Rows, Runtime
from scaleclust.runtime.space import TASK_BYTES
from scaleclust.storage.edge_sources import is_stored_result
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult

_MOST_LAYERS = 12
_SAMPLED_WEIGHTS = 2**20


class Weights(NamedTuple):
    """What the edges' weights are like."""

    cuts: Array
    """Weights above t of these cuts, and no more, are in layer t. No layer has both signs."""
    mean_size: float
    mean_square: float

    @classmethod
    def measure(cls, runtime: Runtime, graph: GlobalAdjacency) -> "Weights":
        least, greatest = graph.weight_range
        if least == greatest:
            return cls(np.empty(0, np.float32), abs(least), least**2)
        step = graph.n_entries // _SAMPLED_WEIGHTS + 1
        parts = runtime.map(_sampled_weights, graph.blocks, step)
        sample = np.sort(np.concatenate([*parts, graph.weight_range]))
        cuts = np.unique(sample)
        # Sturges' rule for the bins of a histogram.
        if len(cuts) > (n_layers := min(graph.n_entries.bit_length(), _MOST_LAYERS)):
            quantiles = sample[np.arange(1, n_layers) * len(sample) // n_layers]
            cuts = np.union1d(quantiles, sample[sample < 0][-1:])
        if least < 0 < greatest:
            cuts[np.searchsorted(cuts, 0) - 1] = 0
        cuts = cuts[cuts < greatest].astype(np.float32)
        return cls(cuts, float(abs(sample).mean()), float(np.square(sample).mean()))


class Copies(NamedTuple):
    """Nodes are the first copies of rows, in input order."""

    is_first: Array
    node_of_row: Array

    @classmethod
    def of(cls, graph: NeighborGraph) -> "Copies | None":
        if graph.n_nodes == len(graph.node_of_row):
            return None
        first, is_first = graph.first_rows(), np.zeros(len(graph.node_of_row), bool)
        is_first[first] = True
        return cls(is_first, (np.cumsum(is_first, dtype=np.int32) - 1)[first][graph.node_of_row])


@dataclass(frozen=True)
class Network:
    graph: GlobalAdjacency
    weights: Weights
    features: Blocks
    """float32, as the feature map makes them; with no columns if there are none."""
    mapping: FeatureMap | None
    neighbors: NeighborGraph | None
    """The kNN graph that the edges came from, if they did."""
    copies: Copies | None
    """In a kNN graph, identical rows are one node. None if every row is a node."""
    far: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The nodes whose rows are gross outliers."""

    @classmethod
    def build(
        cls, runtime: Runtime, rows: Rows | None, mapping: FeatureMap | None, graph: Any
    ) -> "Network":
        """`graph` is a `NeighborGraph`, or anything that `open_edges` takes."""
        neighbors = graph if isinstance(graph, NeighborGraph) else None
        if (copies := neighbors and Copies.of(neighbors)) and rows:
            rows = rows.where(copies.is_first)
        with runtime.stage("check edges"):
            if neighbors:
                edges = _scanned(runtime, neighbors, copies)
            else:
                edges = ScannedEdges.read(runtime, graph, rows.n_rows if rows else None)
        runtime.require(
            TASK_BYTES + 2 * NODE_BYTES * edges.n_nodes, f"A graph of {edges.n_nodes:,} nodes"
        )
        with runtime.stage("adjacency", edges.n_nodes):
            adjacency, weights = _adjacency(runtime, edges, rows.bounds if rows else None)
        if rows is None or mapping is None:
            none = Blocks(np.empty((size, 0), np.float32) for size in np.diff(adjacency.bounds))
            return cls(adjacency, weights, none, None, neighbors, copies)
        with runtime.stage("features", rows.n_rows):
            nbytes = 4 * rows.n_rows * mapping.n_columns
            blocks = _cut_at(rows, adjacency.bounds)
            features, places = runtime.run(
                mapped_and_far, blocks, mapping, into=(Keep(nbytes), Gather())
            )
        far = np.concatenate(list(map(np.add, places, adjacency.bounds)))
        return cls(adjacency, weights, features, mapping, neighbors, copies, far)

    def with_stand_ins(self) -> "Network":
        """Give far nodes the features of ordinary ones, so that they sway no estimate."""
        is_far = np.zeros(self.n_nodes, bool)
        is_far[self.far] = True
        return replace(self, features=self.features.apply(_stood_in, self.graph.own(is_far)))

    @property
    def n_nodes(self) -> int:
        return self.graph.n_nodes

    @property
    def n_columns(self) -> int:
        return self.mapping.n_columns if self.mapping else 0

    @property
    def n_layers(self) -> int:
        return len(self.weights.cuts) + 1

    @property
    def n_rows(self) -> int:
        return len(self.copies.is_first) if self.copies else self.n_nodes

    def by_node(self, of_rows: Array) -> Array:
        return of_rows[self.copies.is_first] if self.copies else of_rows

    def by_row(self, of_nodes: Array) -> Array:
        return of_nodes[self.copies.node_of_row] if self.copies else of_nodes


def chosen_graph(
    runtime: Runtime, rows: Rows | None, parameters: NeighborParameters, given: Any
) -> Any:
    """Return the user's own graph as it is, or else a kNN graph: the one given, or a new one."""
    if not (given is None or isinstance(given, NeighborGraph) or is_stored_result(given)):
        return given
    if rows is not None:
        return graph_for(runtime, rows, parameters, given)
    if isinstance(given, str | os.PathLike):
        return NeighborGraph.load(StoredResult.open(Location.parse(given)))
    return given


def _stood_in(features: Array, is_far: Array) -> Array:
    if not is_far.any():
        return features
    features = features.copy()
    features[is_far] = np.resize(features[~is_far], features[is_far].shape)
    return features


def _adjacency(
    runtime: Runtime, edges: ScannedEdges, bounds: Array | None
) -> tuple[GlobalAdjacency, Weights]:
    """The scan has keyed the checkpoint by the edges. Equal weights are left out of it."""
    saved, save = runtime.progress("adjacency")
    if saved:
        graph, weights = saved[0]
        return replace(graph, blocks=graph.blocks.apply(_unpacked)), weights
    graph = edges.in_rows(runtime, bounds)
    weights = Weights.measure(runtime, graph)
    is_even = graph.weight_range[0] == graph.weight_range[1]
    save((replace(graph, blocks=graph.blocks.apply(_packed)) if is_even else graph, weights))
    return graph, weights


def _packed(block: Csr) -> Csr:
    return block._replace(weights=block.weights[:1].copy())


def _unpacked(block: Csr) -> Csr:
    if len(block.weights) == len(block.columns):
        return block
    return block._replace(weights=np.full(len(block.columns), block.weights[0]))


def _scanned(runtime: Runtime, graph: NeighborGraph, copies: Copies | None) -> ScannedEdges:
    numbers = graph.first_rows()
    if copies:
        numbers = copies.node_of_row[numbers]
        runtime.depend_on(copies.node_of_row)
    lists, nodes = graph.localised(runtime)
    blocks = lists.apply(_edges_of_lists, Blocks.on_driver(np.take, numbers, nodes))
    return ScannedEdges.scan(runtime, blocks, graph.n_nodes)


def _edges_of_lists(lists: Lists, numbers: Array) -> Edges:
    """Return edges with no weights. `numbers` are ours for the block's nodes, then its halo's."""
    n_nodes, width = lists.nodes.shape
    sources = np.repeat(numbers[:n_nodes], width)
    return Edges(sources, numbers[lists.nodes.ravel()], np.ones(len(sources), np.float32))


def _sampled_weights(block: Csr, step: int) -> Array:
    """Take whole rows, so that the sample does not depend on the order of the edges."""
    lengths = np.diff(block.indptr)
    return block.weights[np.repeat(np.arange(len(lengths)) % step == 0, lengths)]


def _cut_at(rows: Rows, bounds: Array) -> Blocks:
    """Return the rows in blocks at `bounds`, which include the rows' own."""
    if len(bounds) == len(rows.bounds):
        return rows.blocks
    blocks, parts = rows.blocks.within(rows.bounds, bounds)
    return blocks.apply(getitem, parts)
