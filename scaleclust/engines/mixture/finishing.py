"""From the best fit to a result: its order, its warnings, the labels and the stored model."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ScaleclustWarning
from scaleclust.engines.base import label_blocks
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.mixture.calibration import calibrated
from scaleclust.engines.mixture.em import Fit, Flaw, has_converged
from scaleclust.engines.mixture.fitted import FittedMixture, label_rows
from scaleclust.engines.mixture.passes import Data
from scaleclust.engines.mixture.samples import SURVEY_ROWS, Sample
from scaleclust.engines.mixture.shortfalls import shortfalls
from scaleclust.engines.mixture.strays import Strays
from scaleclust.engines.mixture.table import Table
from scaleclust.runtime import Rows, Runtime


class Job(NamedTuple):
    """What the stages of one fit share."""

    runtime: Runtime
    rows: Rows
    strays: Strays
    data: Data
    """The rows other than the strays."""
    pool: Sample
    table: Table
    weight_factor: float
    max_clusters: int
    min_confidence: float


def finish(job: Job, fit: Fit, wins: Array, *, keep_order: bool, spare: int = 0) -> Clustering:
    """`spare` is the number of components to add for the strays."""
    runtime, rows, problem = job.runtime, job.rows, job.table.problem
    for message in shortfalls(fit, problem, job.max_clusters, job.strays.numbers, spare):
        warnings.warn(message, ScaleclustWarning, stacklevel=7)
    with runtime.stage("label", rows.n_rows):
        fitted = _numbered(job, fit, wins, keep_order=keep_order)
        familiarity = calibrated(fitted, job.pool.head(SURVEY_ROWS).rows, rows.n_rows)
        if spare:
            fitted = job.strays.added_to(fitted, spare, problem.total_weight)
        per_row = label_blocks(runtime, rows, label_rows, fitted, job.min_confidence)
    clustering = _clustering(per_row, fitted, fit, job.table, job.weight_factor)
    return replace(
        clustering,
        model=clustering.model | {"familiarity": list(familiarity)},
        diagnostics=clustering.diagnostics | {"stray_rows": job.strays.numbers.tolist() or None},
    )


def _numbered(job: Job, fit: Fit, wins: Array, *, keep_order: bool) -> FittedMixture:
    """Number the clusters from the heaviest, and leave no gap in the labels."""
    problem, is_idle = job.table.problem, wins == 0
    order = np.arange(len(wins)) if keep_order else np.lexsort((-fit.mixture.weights, is_idle))
    fitted = FittedMixture.of(fit.mixture.take(0, order), problem.frame)
    if not (problem.has_fixed_count and is_idle.any()):
        return fitted
    sample = job.pool.head(max(SURVEY_ROWS, 2 * len(wins))).distinct().rows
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
