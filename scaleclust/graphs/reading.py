"""From a user's graph, in any supported form, to checked blocks of rows on the workers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import MAX_ROWS, Array, block_bounds, spans
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.graphs import kernels
from scaleclust.graphs.adjacency import GlobalAdjacency, assemble_global, both_ways
from scaleclust.graphs.kernels import Edges
from scaleclust.runtime import Blocks, Runtime
from scaleclust.storage.edge_sources import EdgeList, EdgeSource, RawEdges, open_edges, snapshot_of
from scaleclust.storage.scratch import digest
from scaleclust.storage.snapshots import Snapshot

_BLOCK_ENTRIES = 2**22
_RUN_BITS = 10
"""Entries are counted by runs of 2^10 nodes, and blocks are cut between runs."""
_BYTES_PER_BUILT_ENTRY = 40


class _Scan(NamedTuple):
    n_edges: int
    highest_node: int
    asymmetry: int
    ends: Array
    digest: str


@dataclass(frozen=True)
class ScannedEdges:
    """Blocks of `Edges` that have been checked and counted, but not yet sorted into rows."""

    blocks: Blocks
    n_nodes: int
    n_edges: int
    entries: Array
    """How many entries each run of nodes has, at most."""
    symmetric_source: EdgeSource | None
    """The source, if it is a symmetric matrix: its rows can be used with no shuffle."""
    snapshot: Snapshot | None = None

    @classmethod
    def read(cls, runtime: Runtime, graph: Any, n_nodes: int | None) -> "ScannedEdges":
        """Check any supported graph. `n_nodes` is the number of feature rows, if there are any."""
        snapshot = snapshot_of(graph)
        source = open_edges(graph)
        if n_nodes is not None and source.n_nodes not in (None, n_nodes):
            raise InputError(
                f"{source.name} has {source.n_nodes:,} nodes, but the features have {n_nodes:,} "
                "rows. Give one row for each node, in the same order."
            )
        n_nodes = n_nodes or source.n_nodes
        scanned = cls.scan(runtime, edge_blocks(source, source.bounds(), n_nodes), n_nodes, source)
        return replace(scanned, snapshot=snapshot)

    @classmethod
    def scan(
        cls, runtime: Runtime, blocks: Blocks, n_nodes: int | None, source: EdgeSource | None = None
    ) -> "ScannedEdges":
        n_edges, highest, asymmetry, ends = 0, -1, 0, np.zeros(0, np.int64)
        for scan in runtime.stream(_scan, blocks):
            n_edges, asymmetry = n_edges + scan.n_edges, asymmetry + scan.asymmetry
            highest = max(highest, scan.highest_node)
            runtime.depend_on(scan.digest, n_nodes)
            ends = np.pad(ends, (0, max(len(scan.ends) - len(ends), 0)))
            ends[: len(scan.ends)] += scan.ends
        if not (n_nodes := n_nodes or highest + 1):
            raise InputError("The graph has no edges and no stated size. Give features or edges.")
        symmetric = asymmetry % 2**64 == 0
        usable = symmetric and not isinstance(source, EdgeList)
        entries = ends // 2 if symmetric else ends
        return cls(blocks, n_nodes, n_edges, entries, source if usable else None)

    def in_rows(self, runtime: Runtime, bounds: Array | None = None) -> GlobalAdjacency:
        """Build the undirected graph, cut at `bounds` and wherever a block would be too large."""
        bounds = block_bounds(self.n_nodes, 1) if bounds is None else bounds
        cuts, largest = [bounds], 0
        for nodes in spans(bounds):
            first = nodes.start >> _RUN_BITS
            runs = self.entries[first : max(nodes.stop >> _RUN_BITS, first + 1)]
            (passed,) = np.nonzero(np.diff(np.cumsum(runs) // _BLOCK_ENTRIES))
            cuts.append((first + passed + 1) << _RUN_BITS)
            largest = max(largest, min(runs.sum(), runs.max(initial=0) + _BLOCK_ENTRIES))
        runtime.require(largest * _BYTES_PER_BUILT_ENTRY, "The densest part of the graph")
        bounds = np.unique(np.concatenate(cuts))
        if self.symmetric_source:
            parts = edge_blocks(self.symmetric_source, bounds, self.n_nodes).apply(_listed)
        else:
            parts = both_ways(runtime, self.blocks, bounds, self.n_edges)
        adjacency = assemble_global(runtime, parts, bounds, int(self.entries.sum()))
        if self.snapshot:
            self.snapshot.require_unchanged()
        return adjacency


def edge_blocks(source: EdgeSource, bounds: Array, n_nodes: int | None) -> Blocks:
    """Return the `Edges` of each part of the source, read and checked whenever they are used."""
    parts = Blocks(spans(bounds))
    raw = Blocks.on_driver(source.read, parts) if source.in_memory else parts.apply(source.read)
    return raw.apply(_checked, source.name, n_nodes or MAX_ROWS)


def _checked(raw: RawEdges, name: str, n_nodes: int) -> Edges:
    sources, targets = (_node_numbers(ends, name, n_nodes) for ends in raw[:2])
    if raw[2] is None:
        return Edges(sources, targets, np.ones(len(sources), np.float32))
    with np.errstate(over="ignore"):
        edges = Edges(sources, targets, np.ascontiguousarray(raw[2], np.float32))
    if not (finite := np.isfinite(edges.weights)).all():
        first = finite.argmin()
        raise InputError(
            f"{name} has the weight {raw[2][first]} on the edge from node {sources[first]} to "
            f"{targets[first]}. Weights must be finite in float32: drop or rescale such edges."
        )
    present = edges.weights != 0
    return edges if present.all() else Edges(*(part[present] for part in edges))


def _node_numbers(ends: Array, name: str, n_nodes: int) -> Array:
    if ends.dtype.kind == "f" and not (whole := ends == np.floor(ends)).all():
        raise InputError(f"{name} names the node {ends[whole.argmin()]}. Give whole numbers.")
    ends = np.ascontiguousarray(ends)
    for node in (ends.min(initial=0).item(), ends.max(initial=0).item()):
        if not 0 <= node < n_nodes:
            raise InputError(
                f"{name} names the node {node:.0f}, which is out of range: nodes are numbered "
                f"from 0 to {n_nodes - 1}, like the rows of the features. Renumber them."
            )
    return ends.astype(np.int32, copy=False)


def _scan(edges: Edges) -> _Scan:
    highest = int(max(edges.sources.max(initial=-1), edges.targets.max(initial=-1)))
    ends = np.zeros((highest >> _RUN_BITS) + 1, np.int64)
    kernels.count_ends(edges, _RUN_BITS, ends)
    advance(edges=len(edges.sources))
    return _Scan(
        len(edges.sources), highest, int(kernels.asymmetry(edges)), ends, digest(edges).hex()
    )


def _listed(edges: Edges) -> list[Edges]:
    return [edges]
