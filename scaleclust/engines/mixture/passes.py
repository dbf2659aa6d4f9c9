"""EM on all rows. Each iteration is one pass, which every remaining candidate shares."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.densities import Densities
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


class Data(NamedTuple):
    rows: Rows
    weights: Blocks
    """An array for each block of rows, or None for weights of 1."""


class _State(NamedTuple):
    """By model and count: the next estimates, the latest records, and each component's wins."""

    running: dict[tuple[Model, int], Fit]
    fits: dict[tuple[Model, int], Fit]
    wins: dict[tuple[Model, int], Array]


def fits_from_labels(
    runtime: Runtime, data: Data, labels: Array, count: int, models: list[Model], problem: Problem
) -> list[Fit]:
    """Run the first M-step from a partition of all rows, in which -1 marks noise."""
    is_diagonal = all(model.is_diagonal for model in models)
    nbytes = 8 * max(model.n_values(count, len(problem.frame.columns)) for model in models)
    blocks = (data.rows.blocks, data.weights, data.rows.split(labels))
    moments = runtime.sum(_partition, *blocks, count, is_diagonal, problem, each_bytes=nbytes)
    unlabelled = problem.total_weight - moments.counts.sum()
    noise = np.array([problem.first_noise_count(moments.counts, unlabelled)])
    return [
        Fit(first_estimate(model, np.array([count]), own, noise, problem.frame.added_variance))
        for model in models
        for own in [moments.diagonal() if model.is_diagonal else moments]
    ]


def run_em(runtime: Runtime, data: Data, finalists: list[Fit], table: Table) -> tuple[Fit, Array]:
    """Return the best fit, and the number of rows that each of its components wins."""
    problem, (saved, save) = table.problem, runtime.progress("em")
    state = saved[0] if saved else _State({fit.cell: Fit(fit.mixture) for fit in finalists}, {}, {})
    with runtime.stage("em"):
        while state.running:
            save(state := _iterated(runtime, data, state, problem))
    _, fits, wins = state
    leader = min(fits.values(), key=lambda fit: fit.rank(problem))
    if finalists[0].weight:
        table.rebase(finalists[0], fits[finalists[0].cell])
    for fit in fits.values():
        table.record(fit, is_chosen=fit is leader)
    return leader, wins[leader.cell]


def _iterated(runtime: Runtime, data: Data, state: _State, problem: Problem) -> _State:
    running, fits, wins = state.running, dict(state.fits), dict(state.wins)
    candidates = [problem.densities(fit.mixture) for fit in running.values()]
    nbytes = sum(fit.mixture.covariances.nbytes for fit in running.values())
    blocks = (data.rows.blocks, data.weights)
    found = runtime.sum(_expect_block, *blocks, candidates, problem, each_bytes=nbytes)
    for (cell, fit), (_, tally) in zip(running.items(), found, strict=True):
        history = [*fit.objectives, *objectives_of(tally, problem.total_weight, problem).tolist()]
        (fits[cell],) = assess(fit.mixture, tally, [history], problem.total_weight, problem)
        wins[cell] = tally.wins
    leader = min(fits.values(), key=lambda fit: fit.rank(problem))
    running = {
        cell: _stepped(fits[cell], expectation, problem)
        for cell, expectation in zip(running, found, strict=True)
        if not _has_ended(fits[cell], problem) and fits[cell].can_reach(leader, problem)
    }
    if not running and not _has_ended(leader, problem):
        # It was dropped behind a fit that has since collapsed. Its last E-step is redone.
        running = {leader.cell: Fit(leader.mixture, objectives=leader.objectives[:-1])}
    return _State(running, fits, wins)


def _has_ended(fit: Fit, problem: Problem) -> bool:
    return len(fit.objectives) > problem.max_iter or has_converged(fit.objectives, problem.tol)


def _stepped(fit: Fit, expectation: Expectation, problem: Problem) -> Fit:
    noise = expectation.tally.sums[:, kernels.NOISE]
    mixture = maximise(fit.mixture, expectation.moments, noise, problem.frame.added_variance)
    return Fit(mixture, objectives=fit.objectives)


def _expect_block(
    block: Matrix, weights: Array | None, candidates: list[Densities], problem: Problem
) -> list[Expectation]:
    results = (
        [problem.expect(piece, _weights(weights, span), densities) for densities in candidates]
        for span, piece in problem.frame.pieces(block)
    )
    return [reduce(Expectation.plus, parts) for parts in zip(*results, strict=True)]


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
    return reduce(add, results)


def _weights(weights: Array | None, span: slice) -> Array:
    return np.ones(span.stop - span.start) if weights is None else weights[span]
