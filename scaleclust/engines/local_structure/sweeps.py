"""Sum-product sweeps over blocks. Tables and messages stay put, and only halos move.

A sweep is two passes. In the first, each block updates its messages and sends the evidence that
they hold about its halo to the owners. In the second, the owners reply with their new beliefs.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, block_of, stack_rows
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.kernels import Coupling, softmax
from scaleclust.engines.local_structure.layout import Footprint, Layout, Patch
from scaleclust.engines.local_structure.propagation import (
    Convergence,
    Prior,
    Schedule,
    sweep,
    total_variation,
)
from scaleclust.kernels.kmeans import label_sums
from scaleclust.runtime import Blocks, Gather, Keep, Mail, Runtime, Shuffle

CHECKPOINT_SWEEPS = 4
"""The state goes to scratch this often, which bounds what a lost worker or driver replays."""


class Factors(NamedTuple):
    """The factor graph, block by block."""

    layout: Layout
    tables: Blocks
    priors: Blocks
    n_classes: int
    footprint: Footprint


class _Home(NamedTuple):
    """What a block has learnt about its own nodes."""

    evidence: Array
    previous: Array
    """The beliefs that went into the sweep."""


def run_sweeps(
    runtime: Runtime, factors: Factors, schedule: Schedule
) -> tuple[Blocks, Convergence]:
    """Return the beliefs of each block's nodes, with shape (nodes, classes)."""
    layout, footprint, n_blocks = factors.layout, factors.footprint, len(factors.tables)
    belief_bytes = layout.n_nodes * footprint.beliefs
    halo_bytes = layout.n_halo_nodes * (footprint.beliefs + 8)
    route = (layout.patches, layout.numbers, layout.bounds)

    def gather_evidence(home: Blocks, visiting: Blocks) -> list[Any]:
        into = (Keep(belief_bytes), Shuffle(n_blocks, halo_bytes), Gather())
        return runtime.run(_believe, home, visiting, factors.priors, into=into)

    saved, save = runtime.progress("sweeps")
    if saved:
        messages, beliefs, halos, residuals = saved[0]
    else:
        into = (Keep(2 * belief_bytes), Shuffle(n_blocks, halo_bytes))
        beliefs, halos, _ = gather_evidence(
            *runtime.run(_begin, *route, factors.n_classes, into=into)
        )
        messages, residuals = None, []
    del saved
    while schedule.goes_on(residuals):
        is_due = (len(residuals) + 1) % CHECKPOINT_SWEEPS == 0
        # Blocks in scratch depend on no task, so Dask's lineage ends there.
        spill = np.inf if is_due and runtime.scheduler.is_remote else 0
        messages, home, visiting = runtime.run(
            _update,
            *(factors.tables, messages, beliefs, halos, schedule.coupling),
            layout.patches.apply(_Route, *route[1:]),
            into=(
                Keep(spill + layout.n_nodes * footprint.messages),
                Keep(spill + 2 * belief_bytes),
                Shuffle(n_blocks, spill + halo_bytes),
            ),
        )
        del beliefs, halos
        beliefs, halos, changes = gather_evidence(home, visiting)
        del home, visiting
        residuals.append(sum(changes) / layout.n_nodes)
        if is_due and schedule.goes_on(residuals):
            save((messages, beliefs, halos.apply(list), residuals))
    return beliefs, Convergence(residuals, schedule.is_met(residuals))


class _Route(NamedTuple):
    patch: Patch
    block: int
    bounds: Array

    def split(self, evidence: Array, beliefs: Array) -> tuple[_Home, Mail]:
        """Keep the evidence about the block's own nodes, and address the rest to its owners."""
        n_own, halo = len(self.patch.members), self.patch.halo
        owners, senders = block_of(self.bounds, halo), np.full(len(halo), self.block, np.int32)
        nodes = (halo - self.bounds[owners]).astype(np.int32)
        mail = Mail(owners, (senders, nodes, evidence[n_own:].copy()))
        return _Home(evidence[:n_own].copy(), beliefs[:n_own].copy()), mail


def _begin(patch: Patch, block: int, bounds: Array, n_classes: int) -> tuple[_Home, Mail]:
    """Report no evidence, so that the first exchange spreads the priors."""
    nothing = np.zeros((len(patch.members) + len(patch.halo), n_classes), np.float32)
    return _Route(patch, block, bounds).split(nothing, nothing)


def _update(
    table: Array,
    messages: Array | None,
    own: Array,
    halo: Iterable[Array],
    coupling: Coupling,
    route: _Route,
) -> tuple[Array, _Home, Mail]:
    beliefs = np.concatenate([own, *halo])
    messages, evidence = sweep(route.patch.members, table, beliefs, messages, coupling)
    advance(rows=len(own))
    return messages, *route.split(evidence, beliefs)


def _believe(
    home: _Home, visiting: Iterable[tuple[Array, Array, Array]], prior: Prior
) -> tuple[Array, Mail | None, float]:
    scores, replies = home.evidence + prior.logs(home.evidence.shape[1]), None
    if arrived := list(visiting):
        askers, nodes, evidence = stack_rows(arrived)
        scores += label_sums(evidence, nodes, len(scores))
    beliefs = softmax(scores)
    if arrived:
        replies = Mail(askers, beliefs, nodes)
    return beliefs, replies, total_variation(beliefs, home.previous)
