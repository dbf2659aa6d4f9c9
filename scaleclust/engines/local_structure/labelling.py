"""Labelling a whole point set, block by block."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, block_bounds, spans, stack
from scaleclust.core.errors import ScaleclustWarning
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.descriptor import Descriptor
from scaleclust.engines.local_structure.familiarity import Usual
from scaleclust.engines.local_structure.kernels import Coupling
from scaleclust.engines.local_structure.layout import (
    MOST_CLASSES,
    Footprint,
    Layout,
    Patch,
    block_size,
    fetch,
)
from scaleclust.engines.local_structure.parameters import StructureParameters
from scaleclust.engines.local_structure.position import Votes
from scaleclust.engines.local_structure.propagation import CERTAIN, NO_SWEEPS, Prior, Schedule
from scaleclust.engines.local_structure.structure import (
    MISMATCH,
    Calibration,
    Structure,
    flat_table,
)
from scaleclust.engines.local_structure.sweeps import Factors, run_sweeps
from scaleclust.graphs.adjacency import with_halos
from scaleclust.kernels.tally import largest_shares
from scaleclust.neighbors.build import graph_for
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.metrics import Space
from scaleclust.runtime import Blocks, Gather, Keep, Rows, Runtime
from scaleclust.runtime.outputs import BlockArray

FEW = 5
"""How many of each row's class probabilities a result stores."""
_NULL_WEIGHT = 1e-3
"""The weight of the null state, for each subset."""


class PointSet(NamedTuple):
    runtime: Runtime
    rows: Rows
    graph: NeighborGraph
    descriptor: Descriptor
    schedule: Schedule


class Model(NamedTuple):
    """All that decides the labels of a point set."""

    n_classes: int
    structure: Structure | None
    """None stands for a weight of 0."""
    calibration: Calibration
    prior: Prior | None = None
    usual: Usual | None = None
    """If set, each point's neighbourhood is compared with those of the training set."""


@dataclass(frozen=True)
class Posterior:
    """Class probabilities, in blocks that stay with the workers."""

    blocks: Blocks
    bounds: Array
    n_classes: int
    node_of_row: Array | None = None
    """None if the blocks hold rows, in input order."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    familiarity: Array | None = None
    """For each row of a new point set: from 1, down to 0 if it is unlike anything seen."""

    def winners(self, runtime: Runtime) -> tuple[Array, Array]:
        """Return each row's likeliest class, and its probability."""
        codes, confidence = map(stack, zip(*runtime.map(_winners, self.blocks), strict=True))
        if self.node_of_row is None:
            return codes, confidence
        return codes[self.node_of_row], confidence[self.node_of_row]

    def probabilities(self, runtime: Runtime) -> BlockArray:
        return self._per_row(runtime, self.blocks, self.n_classes, np.float32)

    def top_few(self, runtime: Runtime, ids: Array) -> dict[str, BlockArray]:
        """Return the ids of each row's likeliest classes and their probabilities, best first."""
        few = min(FEW, self.n_classes)
        both = self._per_row(runtime, self.blocks.apply(_top_few, ids, few), 2 * few, np.int32)
        halves = {"top_labels": (0, np.int32), "top_probabilities": (1, np.float32)}
        return {
            name: BlockArray(both.blocks.apply(_half, index, dtype), both.bounds, dtype, (few,))
            for name, (index, dtype) in halves.items()
        }

    def _per_row(self, runtime: Runtime, values: Blocks, width: int, dtype: type) -> BlockArray:
        bounds = self.bounds
        if self.node_of_row is not None:
            bounds, nbytes = block_bounds(len(self.node_of_row), width), len(self.node_of_row) * 4
            wanted = Blocks.split(self.node_of_row, bounds)
            values = fetch(runtime, values, self.bounds, wanted, nbytes * (width + 1))
        kept = runtime.keep(np.asarray, values, nbytes=4 * width * bounds[-1])
        return BlockArray(kept, bounds, dtype, (width,))


def point_set(runtime: Runtime, rows: Rows, settings: StructureParameters, graph: Any) -> PointSet:
    """Find the neighbourhoods, unless `graph` already has them."""
    graph = graph_for(runtime, rows, settings, graph)
    descriptor = settings.descriptor(graph.n_nodes, rows.n_columns)
    left_out = descriptor.left_out
    coupling = Coupling(left_out, MISMATCH, _NULL_WEIGHT * len(left_out))
    schedule = Schedule(coupling, settings.max_iter, settings.tol)
    return PointSet(runtime, rows, graph, descriptor, schedule)


def label(points: PointSet, model: Model) -> Posterior:
    """Run belief propagation over every neighbourhood of the point set."""
    if model.prior is not None and model.n_classes > MOST_CLASSES:
        return _prior_alone(points.graph, model.prior, model.n_classes)
    posterior = points.runtime.checkpoint("posterior", partial(_inferred, points, model))
    if not (report := posterior.diagnostics)["converged"]:
        warnings.warn(
            f"The beliefs still changed by {report['residual']:.2g} after {report['sweeps']} "
            "sweeps. Raise max_iter or tol.",
            ScaleclustWarning,
            stacklevel=2,
        )
    return posterior


def _inferred(points: PointSet, model: Model) -> Posterior:
    runtime, rows, graph, descriptor, schedule = points
    footprint, familiarity = Footprint.of(descriptor, model.n_classes), None
    with runtime.stage("likelihood", graph.n_nodes):
        row_bytes = 4 * rows.values_per_row if model.structure else 0
        size = block_size(runtime, descriptor, model.n_classes, row_bytes)
        layout = Layout.build(runtime, graph, size)
        parts = Blocks(spans(layout.bounds))
        if model.structure is None:
            tables = Blocks([descriptor] * len(parts)).apply(flat_table, model.n_classes)
        else:
            schedule = model.structure.adjust(schedule)
            computing = partial(_tables, points, layout, model)
            tables, familiarity = runtime.checkpoint("likelihood", computing)
    priors = Blocks.on_driver(_part_of, model.prior, parts) if model.prior else parts.apply(_flat)
    with runtime.stage("sweeps"):
        factors = Factors(layout, tables, priors, model.n_classes, footprint)
        beliefs, convergence = run_sweeps(runtime, factors, schedule)
    state = footprint.table * bool(model.structure) + 2 * footprint.messages
    summary = convergence.diagnostics() | {
        "blocks": len(parts),
        "halo_share": layout.n_halo_nodes / graph.n_nodes,
        "state_bytes": graph.n_nodes * (state + 3 * footprint.beliefs),
    }
    blocks = beliefs.apply(_calibrated, model.calibration, priors)
    return Posterior(
        blocks, layout.bounds, model.n_classes, graph.node_of_row, summary, familiarity
    )


def _prior_alone(graph: NeighborGraph, prior: Prior, n_classes: int) -> Posterior:
    bounds = block_bounds(graph.n_nodes, n_classes)
    blocks = Blocks.on_driver(_part_of, prior, Blocks(spans(bounds))).apply(_as_votes, n_classes)
    return Posterior(blocks, bounds, n_classes, graph.node_of_row, NO_SWEEPS.diagnostics())


def _as_votes(prior: Prior, n_classes: int) -> Array:
    advance(rows=len(prior.labels))
    return Votes(prior.labels, np.tanh(prior.log_odds / 2)).probabilities(n_classes)


def _tables(points: PointSet, layout: Layout, model: Model) -> tuple[Blocks, Array | None]:
    """Return each block's likelihoods and, if the model asks for it, each row's familiarity."""
    runtime, rows, graph, descriptor, _ = points
    wanted = with_halos(graph.first_rows(), layout.bounds, layout.halos)
    nbytes = (graph.n_nodes + layout.n_halo_nodes) * 4 * (rows.values_per_row + 1)
    prepared = rows.blocks.apply(_prepared, graph.space)
    tables, familiarity = runtime.run(
        _table,
        *(layout.patches, fetch(runtime, prepared, rows.bounds, wanted, nbytes)),
        *(model.structure, model.usual, 1 / graph.space.scale),
        into=(Keep(graph.n_nodes * Footprint.of(descriptor, model.n_classes).table), Gather()),
    )
    return tables, model.usual and stack(familiarity)[graph.node_of_row]


def _prepared(block: Any, space: Space) -> Any:
    return space.prepare(block)


def _table(
    patch: Patch, rows: Any, structure: Structure, usual: Usual | None, unit: float
) -> tuple[Array, Array | None]:
    squared = structure.descriptor.squared_distances(rows, patch.members)
    table = structure.table(squared, unit)
    advance(rows=len(patch.members))
    return table, usual and usual(structure.descriptor, squared, unit)


def _part_of(prior: Prior, part: slice) -> Prior:
    return Prior(prior.labels[part], prior.log_odds[part])


def _flat(part: slice) -> Prior:
    return Prior.given(np.full(part.stop - part.start, -1, np.int32))


def _calibrated(beliefs: Array, calibration: Calibration, prior: Prior) -> Array:
    probabilities = calibration(beliefs)
    (given,) = np.nonzero(prior.log_odds >= CERTAIN)
    probabilities[given] = 0
    probabilities[given, prior.labels[given]] = 1
    return probabilities


def _winners(probabilities: Array) -> tuple[Array, Array]:
    codes, shares = largest_shares(probabilities, 1, 0.0)
    return codes[:, 0], shares[:, 0]


def _top_few(probabilities: Array, ids: Array, few: int) -> Array:
    """Return the ids and, bit for bit, the probabilities, so that they travel as one array."""
    codes, shares = largest_shares(probabilities, few, 0.0)
    # A class with no probability at all is not listed: its code of -1 stays.
    return np.hstack([np.append(ids, np.int32(-1))[codes], shares.view(np.int32)])


def _half(both: Array, index: int, dtype: type) -> Array:
    return np.ascontiguousarray(np.hsplit(both, 2)[index]).view(dtype)
