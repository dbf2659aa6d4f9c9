"""A point set's neighbourhoods in blocks of bounded size, and how values move between blocks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import (
    Array,
    block_of,
    bounds_of,
    spans,
    stack_rows,
    take_rows,
)
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.descriptor import Descriptor
from scaleclust.engines.local_structure.kernels import LANES
from scaleclust.graphs.adjacency import localise
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.runtime import Blocks, Gather, Keep, Mail, Runtime
from scaleclust.runtime.space import TASK_BYTES

MOST_CLASSES = 256
"""Beyond this a pilot holds too few points of each class to learn from, and no sweeps are run."""


class Footprint(NamedTuple):
    """The bytes of inference, for each neighbourhood."""

    table: int
    messages: int
    beliefs: int

    @classmethod
    def of(cls, descriptor: Descriptor, n_classes: int) -> "Footprint":
        n_subsets = math.comb(descriptor.size, descriptor.n_outliers)
        return cls(2 * n_classes * n_subsets, 4 * n_classes * descriptor.size, 4 * n_classes)

    @property
    def sweep(self) -> int:
        """The table; old, new and log messages; and beliefs and sums for the largest halo."""
        return self.table + 5 * self.messages


def block_size(runtime: Runtime, descriptor: Descriptor, n_classes: int, row_bytes: float) -> int:
    """Return how many neighbourhoods one task can take, or refuse if even a tile is too much."""
    footprint, size = Footprint.of(descriptor, n_classes), descriptor.size
    describing = footprint.table + 2 * size * row_bytes + 2 * size**2
    each = max(footprint.sweep + footprint.table / 2, describing)
    n_subsets, n_simplices = math.comb(size, descriptor.n_outliers), math.comb(size, 4)
    fixed = 8 * n_subsets * n_simplices + 4 * LANES * n_subsets * (80 + 4 * n_classes)
    runtime.require(
        fixed + LANES * each,
        f"Inference with {n_classes:,} classes and {n_subsets:,} subsets of a neighbourhood",
        "Lower n_outliers or n_neighbors, or give the workers more.",
    )
    return max(int((TASK_BYTES - fixed) / each), LANES)


class Patch(NamedTuple):
    """A block's neighbourhoods, one around each of its nodes."""

    members: Array
    """int32, (nodes, size). Numbers count the block's own nodes first, and then its halo."""
    halo: Array
    """The outside nodes that are members, in rising order."""


@dataclass(frozen=True)
class Layout:
    patches: Blocks
    bounds: Array
    halos: list[Array]

    @classmethod
    def build(cls, runtime: Runtime, graph: NeighborGraph, largest: int) -> "Layout":
        """Follow the graph's shards, and cut any that is too large into runs of its cell order."""
        shards, parts = [], []
        for shard, size in enumerate(np.diff(graph.bounds)):
            cuts = np.linspace(0, size, math.ceil(size / largest) + 1).astype(int)
            shards += [shard] * (len(cuts) - 1)
            parts += spans(cuts)
        bounds = bounds_of(part.stop - part.start for part in parts)
        lists = graph.lists if len(shards) == len(graph.lists) else graph.lists.select(shards)
        patches, halos = runtime.run(
            _make_patch,
            *(lists, Blocks(parts), Blocks(bounds[:-1].tolist())),
            into=(Keep(4 * graph.n_nodes * (graph.width + 2)), Gather()),
        )
        return cls(patches, bounds, halos)

    @property
    def n_nodes(self) -> int:
        return int(self.bounds[-1])

    @property
    def n_halo_nodes(self) -> int:
        return sum(map(len, self.halos))

    @property
    def numbers(self) -> Blocks:
        return Blocks(range(len(self.patches)))


def _make_patch(lists: Lists, part: slice, first_node: int) -> tuple[Patch, Array]:
    n_nodes = part.stop - part.start
    members = np.column_stack(
        [np.arange(first_node, first_node + n_nodes, dtype=np.int32), lists.nodes[part]]
    )
    entries = members.ravel()
    halo = localise(entries, first_node, n_nodes)
    (outside,) = np.nonzero(entries >= n_nodes)
    # In rising order, each other block's share of the halo is one run.
    order = np.argsort(halo)
    entries[outside] = n_nodes + np.argsort(order)[entries[outside] - n_nodes]
    advance(edges=members.size)
    return Patch(members, halo[order]), halo[order]


def fetch(runtime: Runtime, values: Blocks, bounds: Array, wanted: Blocks, nbytes: float) -> Blocks:
    """Give each block of `wanted` the rows that it lists, from `values`, which is cut at `bounds`.

    `nbytes` is the size of all the rows wanted.
    """
    requests = runtime.shuffle(
        _request, wanted, Blocks(range(len(wanted))), bounds, n_parts=len(values), nbytes=nbytes
    )
    replies = runtime.shuffle(_reply, values, requests, n_parts=len(wanted), nbytes=nbytes)
    return replies.apply(_arrange)


def _request(numbers: Array, asker: int, bounds: Array) -> Mail:
    owners, places = block_of(bounds, numbers), np.arange(len(numbers), dtype=np.int32)
    offsets = (numbers - bounds[owners]).astype(np.int32)
    return Mail(owners, (np.full_like(places, asker), places, offsets))


def _reply(values: Any, requests: Iterable[tuple[Array, Array, Array]]) -> Mail | None:
    if not (arrived := list(requests)):
        return None
    askers, places, offsets = stack_rows(arrived)
    return Mail(askers, (places, take_rows(values, offsets)))


def _arrange(replies: Iterable[tuple[Array, Any]]) -> Any:
    places, values = stack_rows(replies)
    order = np.empty_like(places)
    order[places] = np.arange(len(places))
    return take_rows(values, order)
