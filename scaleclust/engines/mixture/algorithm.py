"""A fit from start to end: survey the rows, search on a sample, run EM on all rows, label them."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ScaleclustWarning
from scaleclust.engines.base import label_blocks
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.mixture.em import Fit, Flaw, Problem, has_converged
from scaleclust.engines.mixture.fitted import FittedMixture, label_rows
from scaleclust.engines.mixture.frame import Frame, survey, without_dependent_columns
from scaleclust.engines.mixture.inputs import read_partition, read_weights
from scaleclust.engines.mixture.models import models_named
from scaleclust.engines.mixture.passes import Data, fits_from_labels, run_em
from scaleclust.engines.mixture.samples import Sample, draw_pool, pool_size
from scaleclust.engines.mixture.search import Choices, find_finalists
from scaleclust.engines.mixture.shortfalls import shortfalls
from scaleclust.engines.mixture.table import Table
from scaleclust.runtime import Blocks, Rows, Runtime

if TYPE_CHECKING:
    from scaleclust.engines.mixture.estimator import GaussianMixture

_SURVEY_ROWS = 4096
_SINGLE_POOL = (2**15, 1 / 16)
"""With one candidate the search only finds a start: it gets these rows, or this share if more."""
_COVARIANCE_COPIES = 12


def fit_mixture(
    runtime: Runtime, rows: Rows, asked: "GaussianMixture", init_labels: Any, sample_weight: Any
) -> Clustering:
    weights, weight_factor = read_weights(sample_weight, rows.n_rows)
    labels, n_clusters = read_partition(init_labels, rows.n_rows, asked.n_clusters)
    choices = _choices(asked, n_clusters)
    with runtime.stage("survey"):
        size = _pool_rows(runtime, rows, choices, has_start=labels is not None)
        data = Data(rows, _weight_blocks(runtime, rows, weights))
        pool = draw_pool(runtime, rows, weights, size, asked.seed)
        frame = _frame(runtime, data, pool, asked, choices)
    problem = _problem(asked, frame, rows.n_rows, weights, has_fixed_count=n_clusters is not None)
    table = Table(problem)
    with runtime.stage("search"):
        if labels is None:
            fitted_pool = Sample(frame.select(pool.rows), pool.weights)
            finalists = find_finalists(runtime, fitted_pool, choices, table)
        else:
            finalists = _given_start(runtime, data, labels, choices, table)
    with runtime.stage("em"):
        fit, wins = run_em(runtime, data, finalists, table)
    for message in shortfalls(fit, problem, asked.max_clusters):
        warnings.warn(message, ScaleclustWarning, stacklevel=5)
    with runtime.stage("label", rows.n_rows):
        fitted = _finished(fit, wins, pool, problem, keep_order=labels is not None)
        per_row = label_blocks(runtime, rows, label_rows, fitted, asked.min_confidence)
    return _clustering(per_row, fitted, fit, table, weight_factor)


def _choices(asked: "GaussianMixture", n_clusters: int | None) -> Choices:
    return Choices(
        models=models_named(asked.covariance_type),
        n_clusters=n_clusters,
        max_clusters=asked.max_clusters,
        n_init=asked.n_init,
        seed=asked.seed,
    )


def _problem(
    asked: "GaussianMixture",
    frame: Frame,
    n_rows: int,
    weights: Array | None,
    *,
    has_fixed_count: bool,
) -> Problem:
    return Problem(
        frame=frame,
        n_rows=n_rows,
        total_weight=float(n_rows if weights is None else weights.sum()),
        is_hard=asked.assignment == "hard",
        has_noise=asked.noise,
        uses_icl=asked.criterion == "icl",
        has_fixed_count=has_fixed_count,
        tol=asked.tol,
        max_iter=asked.max_iter,
    )


def _pool_rows(runtime: Runtime, rows: Rows, choices: Choices, *, has_start: bool) -> int:
    """Return the size of the sample, and refuse a job that cannot fit."""
    count, d = choices.first_counts[-1], rows.n_columns
    size = pool_size(rows, count)
    if has_start:
        size = min(size, _SURVEY_ROWS)
    elif choices.is_single:
        needed = 4 * choices.models[0].rows_needed(count, d) + 16 * count
        size = min(size, int(max(_SINGLE_POOL[0], _SINGLE_POOL[1] * rows.n_rows, needed)))
    simplest = choices.models[0]
    runtime.require(
        8 * (_COVARIANCE_COPIES * simplest.n_values(min(count, rows.n_rows), d)),
        f"A {simplest.code} mixture of {count:,} clusters in {d:,} columns",
        "Reduce the columns, choose a diagonal model such as VVI, or give the workers more.",
    )
    runtime.require(
        8 * min(size, rows.n_rows) * d,
        f"A dense sample of {min(size, rows.n_rows):,} rows of {d:,} columns",
        "Reduce the columns, or give the workers more.",
    )
    return size


def _weight_blocks(runtime: Runtime, rows: Rows, weights: Array | None) -> Blocks:
    if weights is None:
        return Blocks([None] * len(rows.blocks))
    if not runtime.scheduler.is_remote:
        return rows.split(weights)
    return runtime.keep(_second, rows.blocks, rows.split(weights), nbytes=weights.nbytes)


def _second(_block: Any, weights: Array) -> Array:
    """Taking the block too leaves the weights on the worker that holds it."""
    return weights


def _frame(
    runtime: Runtime, data: Data, pool: Sample, asked: "GaussianMixture", choices: Choices
) -> Frame:
    sample = pool.head(_SURVEY_ROWS).distinct()
    frame = survey(runtime, *data, sample, asked.regularization, with_box=asked.noise)
    if all(model.is_diagonal for model in choices.models):
        return frame
    return without_dependent_columns(runtime, *data, sample.rows, frame)


def _given_start(
    runtime: Runtime, data: Data, labels: Array, choices: Choices, table: Table
) -> list[Fit]:
    (count,), models = choices.first_counts, choices.models
    if not choices.is_single:
        models = [m for m in models if table.admits(m, count, data.rows.n_rows)] or models[:1]
    return fits_from_labels(runtime, data, labels, count, models, table.problem)


def _finished(
    fit: Fit, wins: Array, pool: Sample, problem: Problem, *, keep_order: bool
) -> FittedMixture:
    """Number the clusters from the heaviest, and leave no gap in the labels."""
    is_idle = wins == 0
    order = np.arange(len(wins)) if keep_order else np.lexsort((-fit.mixture.weights, is_idle))
    fitted = FittedMixture.of(fit.mixture.take(0, order), problem.frame)
    if not (problem.has_fixed_count and is_idle.any()):
        return fitted
    sample = pool.head(max(_SURVEY_ROWS, 2 * len(wins))).distinct().rows
    return replace(fitted, head_starts=_head_starts(fitted, sample, np.flatnonzero(is_idle[order])))


def _head_starts(fitted: FittedMixture, sample: Array, idle: Array) -> Array:
    """Return just enough for each idle component to win a row that its owner can spare."""
    tiles = [(s.argmax(axis=0), s.max(axis=0), s[idle]) for s in fitted.scores(sample)]
    owners, peaks, idle_scores = (np.concatenate(p, axis=-1) for p in zip(*tiles, strict=True))
    head_starts = np.zeros(len(fitted.weights))
    for component, scores in zip(idle, idle_scores, strict=True):
        deficits = peaks - scores
        can_go = np.bincount(owners)[owners] > 1
        if can_go.any():
            least = deficits[can_go].min()
            head_starts[component] = least + 1e-6 * (1 + least)
            taken = deficits < head_starts[component]
            owners[taken], peaks[taken] = component, scores[taken] + head_starts[component]
    return head_starts


def _clustering(
    per_row: tuple[Any, Any], fitted: FittedMixture, fit: Fit, table: Table, weight_factor: float
) -> Clustering:
    problem, rows = table.problem, table.rows()
    chosen = next(row for row in rows if row["status"] == "chosen")
    left_out = np.setdiff1d(np.arange(fitted.means.shape[1]), fitted.fitted_columns)
    return Clustering(
        labels=per_row[0],
        confidence=per_row[1],
        n_labels=len(fitted.weights),
        arrays=fitted.arrays() | {"objectives": np.array(fit.objectives)},
        model={"code": fitted.code, "noise_weight": fitted.noise_weight, "bic_table": rows},
        diagnostics={
            "covariance_type": fitted.code,
            "log_likelihood": fit.log_likelihood / weight_factor,
            **{name: chosen[name] for name in ("n_parameters", "bic", "icl")},
            "n_iter": len(fit.objectives) - 1,
            "converged": has_converged(fit.objectives, problem.tol),
            "collapsed": fit.flaw == Flaw.COLLAPSED,
            "candidates": len(rows),
            "columns_left_out": left_out.tolist() or None,
        },
    )
