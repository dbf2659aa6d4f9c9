"""A symmetric sparse matrix in blocks of rows, built from edges on the workers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from scaleclust.core.arrays import Array, group_by, spans, stack
from scaleclust.core.events import advance
from scaleclust.graphs import kernels
from scaleclust.graphs.kernels import Csr, Edges
from scaleclust.runtime import Blocks, Gather, Keep, Runtime

_EDGE_BYTES, _ENTRY_BYTES = 12, 8
# Most edges of a graph in cell order stay within their block.
_CROSSING_SHARE = 0.3


@dataclass(frozen=True)
class Adjacency:
    """The edges stay with the workers. Values on nodes are arrays on the driver."""

    blocks: Blocks
    """One `Csr` for the nodes between each pair of bounds."""
    bounds: Array
    halos: list[Array]
    """For each block, the outside nodes that its columns refer to."""
    entries: Array
    """How many entries each block has. An edge is two entries."""
    degrees: Array

    @property
    def n_nodes(self) -> int:
        return int(self.bounds[-1])

    def own(self, values: Array) -> Blocks:
        """Give each block the values of its own nodes."""
        return Blocks.split(values, self.bounds)

    def local(self, values: Array) -> Blocks:
        """Give each block the values of its columns: its own nodes, then its halo."""
        return with_halos(values, self.bounds, self.halos)

    def multiply(self, runtime: Runtime, values: Array) -> Array:
        """Return the matrix times `values`, which has shape (nodes, k)."""
        return stack(runtime.map(_multiply, self.blocks, self.local(values)))


def with_halos(values: Array, bounds: Array, halos: list[Array]) -> Blocks:
    """Give each block the values of its own nodes, followed by those of its halo."""
    return Blocks.on_driver(_with_halo, values, Blocks(spans(bounds)), Blocks(halos))


def symmetrise(
    runtime: Runtime,
    edges: Blocks,
    bounds: Array,
    n_edges: int,
    *,
    repeats: Literal["add", "largest"],
    aligned: bool = False,
) -> Adjacency:
    """Turn blocks of `Edges`, in any order and direction, into an undirected graph without loops.

    `aligned` promises that block i of `edges` leaves only the nodes of block i. Then only the
    edges between blocks travel.
    """
    nbytes = n_edges * _EDGE_BYTES * (_CROSSING_SHARE if aligned else 2)
    pieces = runtime.shuffle(_send, edges, bounds, aligned, n_parts=len(bounds) - 1, nbytes=nbytes)
    parts = pieces.apply(_prepend, edges) if aligned else pieces
    return assemble(runtime, parts, bounds, 2 * n_edges, mirror=True, add=repeats == "add")


def assemble(
    runtime: Runtime, parts: Blocks, bounds: Array, n_entries: int, *, mirror: bool, add: bool
) -> Adjacency:
    """Build each block from an iterable of the `Edges` at its nodes."""
    blocks, summaries = runtime.run(
        _build_block,
        *(parts, Blocks(spans(bounds)), int(bounds[-1]), mirror, add),
        into=(Keep(n_entries * _ENTRY_BYTES), Gather()),
    )
    halos, entries, degrees = zip(*summaries, strict=True)
    return Adjacency(blocks, bounds, list(halos), np.array(entries), stack(degrees))


def _with_halo(values: Array, own: slice, halo: Array) -> Array:
    return (
        np.concatenate([values[own], np.take(values, halo, axis=0)]) if len(halo) else values[own]
    )


def _multiply(block: Csr, values: Array) -> Array:
    advance(edges=len(block.columns))
    return kernels.multiply(block, values)


def _send(edges: Edges, bounds: Array, aligned: bool) -> list[Edges | None]:
    """Send each edge to the block of each of its ends."""
    if aligned and len(edges.sources):
        home = np.searchsorted(bounds, edges.sources[0], "right")
        (chosen,) = np.nonzero((edges.targets < bounds[home - 1]) | (edges.targets >= bounds[home]))
        receivers = np.searchsorted(bounds, edges.targets[chosen], "right") - 1
    else:
        left, right = (np.searchsorted(bounds, ends, "right") - 1 for ends in edges[:2])
        (crossing,) = np.nonzero(left != right)
        chosen = np.append(np.arange(len(left)), crossing)
        receivers = np.append(left, right[crossing])
    groups = (chosen[group] for group in group_by(receivers, len(bounds) - 1))
    return [Edges(*(part[group] for part in edges)) if len(group) else None for group in groups]


def _prepend(pieces: Iterable[Edges], own: Edges) -> list[Edges]:
    return [own, *pieces]


def _build_block(
    parts: Iterable[Edges], nodes: slice, n_all_nodes: int, mirror: bool, add: bool
) -> tuple[Csr, tuple[Array, int, Array]]:
    none = Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
    edges = Edges(*map(stack, zip(*(list(parts) or [none]), strict=True)))
    n_nodes = nodes.stop - nodes.start
    block = kernels.rows_of_edges(edges, nodes.start, n_nodes, mirror)
    outside = np.count_nonzero((block.columns < nodes.start) | (block.columns >= nodes.stop))
    table = np.full(2 ** int(1.5 * min(outside, n_all_nodes) + 1).bit_length(), -1, np.int32)
    halo = kernels.localise(block.columns, nodes.start, n_nodes, table).copy()
    size = kernels.merge_repeats(block, n_nodes + len(halo), add)
    block = Csr(block.indptr, block.columns[:size].copy(), block.weights[:size].copy())
    advance(rows=n_nodes, edges=size)
    return block, (halo, size, kernels.row_sums(block))
