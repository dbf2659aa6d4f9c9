"""A symmetric sparse matrix in blocks of rows, built from edges on the workers."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from scaleclust.core.arrays import (
    Array,
    block_of,
    even_bounds,
    nbytes_of,
    spans,
    stack,
    stack_rows,
    take_rows,
)
from scaleclust.core.events import advance
from scaleclust.graphs import kernels
from scaleclust.graphs.kernels import Csr, Edges
from scaleclust.runtime import Blocks, Gather, Keep, Mail, Runtime
from scaleclust.runtime.blocks import leases_of
from scaleclust.runtime.refs import Call, Reused
from scaleclust.runtime.sinks import same

_EDGE_BYTES, _ENTRY_BYTES = 12, 8
# Most edges of a graph in cell order stay within their block.
_CROSSING_SHARE = 0.3
_SENT_WITH_TASKS_BYTES = 4e6
_PIECE_NODES = 2**21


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


@dataclass(frozen=True)
class GlobalAdjacency:
    """For a graph with no locality, whose halos would be nearly as large as its edges.

    Columns are nodes of the whole graph, so a task needs every node's values: keep those small.
    """

    blocks: Blocks
    bounds: Array
    n_entries: int
    weight_range: tuple[float, float]
    """The least and the greatest weight."""

    @property
    def n_nodes(self) -> int:
        return int(self.bounds[-1])

    @property
    def spans(self) -> Blocks:
        """Give each block the slice of its own nodes."""
        return Blocks(spans(self.bounds))

    def own(self, values: Array) -> Blocks:
        """Give each block the values of its own nodes."""
        return Blocks.split(values, self.bounds)

    def everywhere(self, runtime: Runtime, values: Any) -> Blocks:
        """Give each block all of `values`: an array with a row per node, or a named tuple of such.

        They go to a cluster once, and not with each task.
        """
        if not runtime.scheduler.is_remote or nbytes_of(values) < _SENT_WITH_TASKS_BYTES:
            return Blocks([values] * len(self.blocks))
        # Sending makes several passing copies on the driver, so it is done a piece at a time.
        pieces = (
            take_rows(values, span) for span in spans(even_bounds(self.n_nodes, _PIECE_NODES))
        )
        copies = runtime.scheduler.n_workers
        kept = [runtime.keep(same, Blocks([p]), nbytes=copies * nbytes_of(p)) for p in pieces]
        whole = Reused(uuid.uuid4().hex, 0, Call(_joined, tuple(piece.refs[0] for piece in kept)))
        return Blocks([whole] * len(self.blocks), None, leases_of(kept))


def localise(columns: Array, first_node: int, n_own: int, n_all_nodes: int = 2**31) -> Array:
    """Renumber nodes in place, a block's own first, and return the others as they are first met."""
    outside = np.count_nonzero((columns < first_node) | (columns >= first_node + n_own))
    table = np.full(2 ** int(1.5 * min(outside, n_all_nodes) + 1).bit_length(), -1, np.int32)
    return kernels.localise(columns, first_node, n_own, table).copy()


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
    if aligned:
        nbytes = n_edges * _EDGE_BYTES * _CROSSING_SHARE
        pieces = runtime.shuffle(_send_out, edges, bounds, n_parts=len(bounds) - 1, nbytes=nbytes)
        parts = pieces.apply(_prepend, edges)
    else:
        parts = both_ways(runtime, edges, bounds, n_edges)
    return assemble(runtime, parts, bounds, 2 * n_edges, mirror=aligned, add=repeats == "add")


def symmetrised(edges: Edges, n_nodes: int) -> Csr:
    """Return the undirected graph, in one process. Of repeated edges, the largest counts."""
    return _merged_rows([edges], slice(0, n_nodes), mirror=True, add=False)


def both_ways(runtime: Runtime, edges: Blocks, bounds: Array, n_edges: int) -> Blocks:
    """Send each direction of each edge to the block that it leaves."""
    nbytes = 2 * n_edges * _EDGE_BYTES
    return runtime.shuffle(_send_both, edges, bounds, n_parts=len(bounds) - 1, nbytes=nbytes)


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


def assemble_global(
    runtime: Runtime, parts: Blocks, bounds: Array, n_entries: int
) -> GlobalAdjacency:
    """Build each block from the `Edges` that leave its nodes. Of repeats, the largest counts."""
    blocks, summaries = runtime.run(
        _build_global_block,
        *(parts, Blocks(spans(bounds))),
        into=(Keep(n_entries * _ENTRY_BYTES), Gather()),
    )
    sizes, least, greatest = zip(*summaries, strict=True)
    weight_range = (min(least), max(greatest)) if any(sizes) else (1.0, 1.0)
    return GlobalAdjacency(blocks.apply(_with_every_weight), bounds, sum(sizes), weight_range)


def _joined(*pieces: Any) -> Any:
    return stack_rows(pieces)


def _with_halo(values: Array, own: slice, halo: Array) -> Array:
    return (
        np.concatenate([values[own], np.take(values, halo, axis=0)]) if len(halo) else values[own]
    )


def _multiply(block: Csr, values: Array) -> Array:
    advance(edges=len(block.columns))
    return kernels.multiply(block, values)


def _send_both(edges: Edges, bounds: Array) -> Mail:
    routed, cuts = kernels.route(edges, bounds)
    advance(edges=len(edges.sources))
    return Mail(np.repeat(np.arange(len(cuts) - 1, dtype=np.int32), np.diff(cuts)), routed)


def _send_out(edges: Edges, bounds: Array) -> Mail | None:
    """Send each edge that leaves its block to the block that it enters."""
    if not len(edges.sources):
        return None
    home = np.searchsorted(bounds, edges.sources[0], "right")
    (chosen,) = np.nonzero((edges.targets < bounds[home - 1]) | (edges.targets >= bounds[home]))
    return Mail(block_of(bounds, edges.targets[chosen]), edges, chosen)


def _prepend(pieces: Iterable[Edges], own: Edges) -> list[Edges]:
    return [own, *pieces]


def _merged_rows(parts: Iterable[Edges], nodes: slice, mirror: bool, add: bool) -> Csr:
    none = Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
    edges = stack_rows(list(parts) or [none])
    block = kernels.rows_of_edges(edges, nodes.start, nodes.stop - nodes.start, mirror)
    size = kernels.merge_repeats(block, add)
    advance(rows=nodes.stop - nodes.start, edges=size)
    if size == len(block.columns):
        return block
    return Csr(block.indptr, block.columns[:size].copy(), block.weights[:size].copy())


def _build_block(
    parts: Iterable[Edges], nodes: slice, n_all_nodes: int, mirror: bool, add: bool
) -> tuple[Csr, tuple[Array, int, Array]]:
    block = _merged_rows(parts, nodes, mirror, add)
    halo = localise(block.columns, nodes.start, nodes.stop - nodes.start, n_all_nodes)
    return block, (halo, len(block.columns), kernels.row_sums(block))


def _build_global_block(
    parts: Iterable[Edges], nodes: slice
) -> tuple[Csr, tuple[int, float, float]]:
    block = _merged_rows(parts, nodes, mirror=False, add=False)
    least, greatest = block.weights.min(initial=np.inf), block.weights.max(initial=-np.inf)
    if least == greatest:
        # One weight stands for all, which halves what each pass reads from scratch.
        block = block._replace(weights=block.weights[:1].copy())
    return block, (len(block.columns), float(least), float(greatest))


def _with_every_weight(block: Csr) -> Csr:
    if len(block.weights) == len(block.columns):
        return block
    return block._replace(weights=np.full(len(block.columns), block.weights[0]))
