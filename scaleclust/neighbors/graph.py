"""The k-nearest-neighbour graph, as engines and users see it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, block_bounds, bounds_of, spans, stack
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.graphs.adjacency import localise
from scaleclust.neighbors import kernels
from scaleclust.neighbors.kernels import Lists
from scaleclust.neighbors.metrics import Space
from scaleclust.runtime import Blocks, Mail, Runtime
from scaleclust.runtime.outputs import BlockArray, deliver
from scaleclust.runtime.saving import save_result, stored_blocks, stored_values
from scaleclust.runtime.sinks import same
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import Restrictions, restrictions_of
from scaleclust.storage.publishing import keep_apart
from scaleclust.storage.results import StoredResult

_READ_AT_ONCE_BYTES = 32e6


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NeighborGraph:
    """Each row's nearest neighbours. `knn_graph` builds one and `load` reads one.

    Inside, identical rows are one node, and nodes are numbered by place, so that most edges stay
    within a block. `indices`, `distances` and `to_scipy` speak of the input's rows.
    """

    lists: Blocks
    """The `Lists` of each shard's nodes, in the metric's units."""
    bounds: Array
    node_of_row: Array
    n_neighbors: int
    space: Space
    fingerprint: str
    parameters: dict[str, Any]
    diagnostics: dict[str, Any]
    timings: dict[str, Any]
    in_memory: bool
    inputs: tuple[Location, ...] = ()
    restrictions: Restrictions = ()

    @property
    def metric(self) -> str:
        return self.space.metric

    @property
    def recall(self) -> float:
        """The share of true neighbours found, on a sample of the rows."""
        return self.diagnostics["recall"]

    @property
    def n_nodes(self) -> int:
        return int(self.bounds[-1])

    @property
    def width(self) -> int:
        """The length of a node's list: `n_neighbors`, unless there are too few nodes."""
        return min(self.n_neighbors, self.n_nodes - 1)

    @property
    def first_nodes(self) -> Blocks:
        return Blocks(self.bounds[:-1].tolist())

    @cached_property
    def counts(self) -> Array:
        """How many rows each node stands for."""
        return np.bincount(self.node_of_row, minlength=self.n_nodes).astype(np.int32)

    def first_rows(self) -> Array:
        """Return the first row of each node."""
        first = np.full(self.n_nodes, len(self.node_of_row), np.int32)
        np.minimum.at(first, self.node_of_row, np.arange(len(self.node_of_row), dtype=np.int32))
        return first

    @property
    def indices(self) -> Any:
        """int32, (rows, n_neighbors): nearest first, the row itself left out."""
        return self._row_lists[0]

    @property
    def distances(self) -> Any:
        """float32, (rows, n_neighbors)."""
        return self._row_lists[1]

    def to_scipy(self) -> sparse.csr_array:
        """Return the directed graph of distances. Copies of a row are stored zeros."""
        indices, distances = np.asarray(self.indices), np.asarray(self.distances)
        indptr = np.arange(len(indices) + 1) * indices.shape[1]
        indptr = indptr.astype(sparse.get_index_dtype(maxval=indices.size))
        parts = (distances.ravel(), indices.ravel(), indptr)
        return sparse.csr_array(parts, shape=(len(indices),) * 2, copy=True)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the graph as a Zarr group, whole or not at all."""
        keep_apart(Location.parse(path), self.inputs)
        described = self.describe()
        attributes = {
            "kind": "graph",
            "graph": described,
            "n_rows": len(self.node_of_row),
            "parameters": self.parameters
            | {key: described[key] for key in ("n_neighbors", "metric")},
            "seed": self.parameters["random_state"],
            "fingerprint": self.fingerprint,
            "diagnostics": {"graph": self.diagnostics},
            "timings": self.timings,
            "in_memory": self.in_memory,
        }
        with Runtime.start("graph") as runtime:
            per_row = ("graph_node_of_row",)
            save_result(
                runtime,
                path,
                attributes,
                self.arrays(),
                per_row,
                restrictions=self.restrictions,
                overwrite=overwrite,
            )

    def describe(self) -> dict[str, Any]:
        """Return what `load` needs of a result's attributes, under "graph"."""
        return {
            "n_neighbors": self.n_neighbors,
            "metric": self.metric,
            "scale": self.space.scale,
            "parameters": self.parameters,
        }

    def arrays(self) -> dict[str, Any]:
        def part(index: int, dtype: type) -> BlockArray:
            return BlockArray(
                self.lists.apply(itemgetter(index)), self.bounds, dtype, (self.width,)
            )

        return {
            "graph_nodes": part(0, np.int32),
            "graph_distances": part(1, np.float32),
            "graph_node_of_row": self.node_of_row,
            "graph_centre": self.space.centre,
        }

    @classmethod
    def load(cls, result: StoredResult) -> "NeighborGraph":
        """Open the graph of a result. Large lists are read when they are needed."""
        attributes = result.attributes
        if not (described := attributes.get("graph")):
            raise InputError(
                f"{result.location} holds no graph. Build one with `scaleclust graph`."
            )
        nodes, distances = (stored_blocks(result, f"graph_{name}") for name in Lists._fields)
        centre = stored_values(result, "graph_centre")
        lists = nodes.blocks.apply(Lists, distances.blocks)
        return cls(
            lists=Blocks(lists) if 2 * nodes.nbytes <= _READ_AT_ONCE_BYTES else lists,
            bounds=nodes.bounds,
            node_of_row=stored_values(result, "graph_node_of_row"),
            n_neighbors=described["n_neighbors"],
            space=Space(described["metric"], centre, described["scale"]),
            fingerprint=attributes["fingerprint"],
            parameters=described["parameters"],
            diagnostics=attributes["diagnostics"]["graph"],
            timings=attributes["timings"],
            in_memory=attributes["in_memory"],
            restrictions=restrictions_of([result.location]),
        )

    def narrowed(self, n_neighbors: int) -> "NeighborGraph":
        if n_neighbors > self.n_neighbors and self.width < self.n_nodes - 1:
            raise ParameterError(
                f"{n_neighbors} neighbours are needed, but the graph has {self.n_neighbors}. "
                "Build a wider graph."
            )
        if n_neighbors == self.n_neighbors:
            return self
        return replace(self, lists=self.lists.apply(_narrow, n_neighbors), n_neighbors=n_neighbors)

    def some_distances(self, runtime: Runtime, count: int) -> Array:
        """Return the listed distances of about `count` evenly spaced nodes."""
        return stack(runtime.map(_every, self.lists, max(self.n_nodes // count, 1)))

    def localised(self, runtime: Runtime) -> tuple[Blocks, Blocks]:
        """Return lists that number a block's own nodes first, and the node behind each number.

        A task can then be sent the values of just the nodes that it needs.
        """
        pairs = self.lists.apply(_localised, self.first_nodes)
        halos = Blocks(runtime.map(same, pairs.apply(itemgetter(1))))
        return pairs.apply(itemgetter(0)), Blocks.on_driver(
            _followed_by, Blocks(spans(self.bounds)), halos
        )

    def settled(self, runtime: Runtime) -> "NeighborGraph":
        """Return the graph in a place that outlives the Dask client."""
        return replace(self, lists=runtime.settle(self.lists, self.n_nodes * self.width * 8))

    def __getstate__(self) -> dict[str, Any]:
        # The cached lazy arrays may read scratch space that only this object keeps alive.
        return {name: value for name, value in vars(self).items() if name != "_row_lists"}

    def __repr__(self) -> str:
        return (
            f"NeighborGraph({len(self.node_of_row):,} rows, n_neighbors={self.n_neighbors}, "
            f"metric={self.metric!r}, recall={self.recall:.3f})"
        )

    @cached_property
    def _row_lists(self) -> tuple[Any, Any]:
        n_rows = len(self.node_of_row)
        width = min(self.n_neighbors, n_rows - 1)
        bounds, nbytes = block_bounds(n_rows, 2 * width), n_rows * (8 * width + 4)
        if self.n_nodes == n_rows:
            members = (np.arange(n_rows + 1), self.first_rows())
        else:
            rows = np.argsort(self.node_of_row, kind="stable").astype(np.int32)
            members = (bounds_of(self.counts), rows)
        with Runtime.start("graph") as runtime, runtime.stage("row order"):
            local, nodes = self.localised(runtime)
            own_sizes = Blocks(np.diff(self.bounds).tolist())
            rows = Blocks.on_driver(_rows_of_nodes, nodes, own_sizes, members, width)
            pieces = runtime.shuffle(
                _send_to_rows,
                *(local, rows, bounds, width),
                n_parts=len(bounds) - 1,
                nbytes=nbytes,
            )
            sizes = Blocks(np.diff(bounds).tolist())
            lists = runtime.keep(_place_rows, pieces, sizes, width, nbytes=nbytes)
            indices, distances = (
                BlockArray(lists.apply(itemgetter(index)), bounds, dtype, (width,))
                for index, dtype in enumerate((np.int32, np.float32))
            )
            return (
                deliver(runtime, indices, in_memory=self.in_memory),
                deliver(runtime, distances, in_memory=self.in_memory),
            )


def _every(lists: Lists, step: int) -> Array:
    return lists.distances[::step].copy()


def _narrow(lists: Lists, width: int) -> Lists:
    return Lists(*(np.ascontiguousarray(part[:, :width]) for part in lists))


def _localised(lists: Lists, first_node: int) -> tuple[Lists, Array]:
    nodes = lists.nodes.copy()
    return Lists(nodes, lists.distances), localise(nodes.ravel(), first_node, len(nodes))


def _followed_by(own: slice, halo: Array) -> Array:
    return np.concatenate([np.arange(own.start, own.stop, dtype=np.int32), halo])


def _rows_of_nodes(
    nodes: Array, n_own: int, members: tuple[Array, Array], width: int
) -> tuple[Array, Array]:
    """Return, as CSR, every row of a block's own nodes, and enough rows of the others."""
    starts, rows = members
    counts = starts[nodes + 1] - starts[nodes]
    np.minimum(counts[n_own:], width, out=counts[n_own:])
    local = bounds_of(counts)
    return local, rows[np.repeat(starts[nodes] - local[:-1], counts) + np.arange(local[-1])]


def _send_to_rows(lists: Lists, members: tuple[Array, Array], bounds: Array, width: int) -> Mail:
    spelled = kernels.empty_lists(members[0][len(lists.nodes)], width)
    rows = kernels.lists_of_rows(lists, 0, members, spelled)
    return Mail(rows // bounds[1], (rows % bounds[1], *spelled))


def _place_rows(pieces: Iterable[tuple[Array, Array, Array]], n_rows: int, width: int) -> Lists:
    lists = kernels.empty_lists(n_rows, width)
    for rows, nodes, distances in pieces:
        lists.nodes[rows], lists.distances[rows] = nodes, distances
    return lists
