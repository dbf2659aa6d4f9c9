"""EM on all rows. Each iteration is one pass, which every remaining candidate shares."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, even_bounds, spans
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.densities import Densities, Tally
from scaleclust.engines.mixture.em import (
    Expectation,
    Fit,
    Problem,
    assess,
    has_converged,
    objectives_of,
    partition_moments,
)
from scaleclust.engines.mixture.maximisation import first_estimate, maximise
from scaleclust.engines.mixture.mixtures import Moments
from scaleclust.engines.mixture.models import Model
from scaleclust.engines.mixture.table import Table
from scaleclust.runtime import Blocks, Rows, Runtime

_WAITING_BYTES = 150e6


class Data(NamedTuple):
    rows: Rows
    weights: Blocks
    """An array for each block of rows, or None for weights of 1."""


def fits_from_labels(
    runtime: Runtime, data: Data, labels: Array, count: int, models: list[Model], problem: Problem
) -> list[Fit]:
    """Run the first M-step from a partition of all rows, in which -1 marks noise."""
    is_diagonal = all(model.is_diagonal for model in models)
    nbytes = 8 * max(model.n_values(count, len(problem.frame.columns)) for model in models)
    blocks = (data.rows.blocks, data.weights, data.rows.split(labels))
    moments = _total(runtime, _partition, blocks, (count, is_diagonal, problem), nbytes)
    unlabelled = problem.total_weight - moments.counts.sum()
    noise = np.array([problem.first_noise_count(moments.counts, unlabelled)])
    return [
        Fit(first_estimate(model, np.array([count]), own, noise, problem.frame.added_variance))
        for model in models
        for own in [moments.diagonal() if model.is_diagonal else moments]
    ]


def run_em(runtime: Runtime, data: Data, finalists: list[Fit], table: Table) -> tuple[Fit, Array]:
    """Return the best fit, and the number of rows that each of its components wins."""
    problem = table.problem
    running = {fit.cell: Fit(fit.mixture) for fit in finalists}
    fits, wins = {}, {}
    while running:
        mixtures = [fit.mixture for fit in running.values()]
        found = _expect(runtime, data, [problem.densities(m) for m in mixtures], problem)
        for (cell, fit), (_, tally) in zip(running.items(), found, strict=True):
            history = [
                *fit.objectives,
                *objectives_of(tally, problem.total_weight, problem).tolist(),
            ]
            (fits[cell],) = assess(fit.mixture, tally, [history], problem.total_weight, problem)
            wins[cell] = tally.wins
        leader = min(fits.values(), key=lambda fit: fit.rank(problem))
        running = {
            cell: _stepped(fits[cell], expectation, problem)
            for cell, expectation in zip(running, found, strict=True)
            if not _has_ended(fits[cell], problem) and fits[cell].can_reach(leader, problem)
        }
        leader = min(fits.values(), key=lambda fit: fit.rank(problem))
        if not running and not _has_ended(leader, problem):
            # It was dropped behind a fit that has since collapsed. Its last E-step is redone.
            running = {leader.cell: Fit(leader.mixture, objectives=leader.objectives[:-1])}
    if finalists[0].weight:
        table.rebase(finalists[0], fits[finalists[0].cell])
    for fit in fits.values():
        table.record(fit, is_chosen=fit is leader)
    return leader, wins[leader.cell]


def _has_ended(fit: Fit, problem: Problem) -> bool:
    return len(fit.objectives) > problem.max_iter or has_converged(fit.objectives, problem.tol)


def _stepped(fit: Fit, expectation: Expectation, problem: Problem) -> Fit:
    noise = expectation.tally.sums[:, kernels.NOISE]
    mixture = maximise(fit.mixture, expectation.moments, noise, problem.frame.added_variance)
    return Fit(mixture, objectives=fit.objectives)


def _expect(
    runtime: Runtime, data: Data, candidates: list[Densities], problem: Problem
) -> list[Expectation]:
    nbytes = sum(densities.mixtures.covariances.nbytes for densities in candidates)
    blocks = (data.rows.blocks, data.weights)
    return _total(runtime, _expect_block, blocks, (candidates, problem), nbytes)


def _total(
    runtime: Runtime,
    function: Callable[..., Any],
    blocks: tuple[Blocks, ...],
    arguments: tuple[Any, ...],
    nbytes: float,
) -> Any:
    """Add up the blocks' results, of `nbytes` each. Large ones are computed a few at a time."""
    n_blocks = len(blocks[0])
    wave = max(int(_WAITING_BYTES / nbytes), runtime.scheduler.n_threads)
    waves = [blocks]
    if wave < n_blocks:
        members = (range(span.start, span.stop) for span in spans(even_bounds(n_blocks, wave)))
        waves = [[each.select(some) for each in blocks] for some in members]
    results = (result for some in waves for result in runtime.stream(function, *some, *arguments))
    return reduce(_add, results)


def _add(total: Any, term: Any) -> Any:
    if isinstance(total, Moments):
        return total + term
    return [
        Expectation(a.moments + b.moments, Tally(*map(np.add, a.tally, b.tally)))
        for a, b in zip(total, term, strict=True)
    ]


def _expect_block(
    block: Matrix, weights: Array | None, candidates: list[Densities], problem: Problem
) -> list[Expectation]:
    results = (
        [problem.expect(piece, _weights(weights, span), densities) for densities in candidates]
        for span, piece in problem.frame.pieces(block)
    )
    return reduce(_add, results)


def _partition(
    block: Matrix,
    weights: Array | None,
    labels: Array,
    count: int,
    is_diagonal: bool,
    problem: Problem,
) -> Moments:
    centre = problem.frame.centre
    results = (
        partition_moments(piece, _weights(weights, span), labels[span], centre, count, is_diagonal)
        for span, piece in problem.frame.pieces(block)
    )
    return reduce(_add, results)


def _weights(weights: Array | None, span: slice) -> Array:
    return np.ones(span.stop - span.start) if weights is None else weights[span]
