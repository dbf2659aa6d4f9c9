"""A fit from start to end: survey the rows, search on a sample, run EM on all rows, label them."""

from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.mixture.copies import mean_copies
from scaleclust.engines.mixture.em import Fit, Flaw, Problem
from scaleclust.engines.mixture.finishing import Job, finish
from scaleclust.engines.mixture.frame import Frame, survey, without_dependent_columns
from scaleclust.engines.mixture.inputs import read_partition, read_weights
from scaleclust.engines.mixture.models import Model, models_named
from scaleclust.engines.mixture.passes import Data, fits_from_labels, run_em
from scaleclust.engines.mixture.samples import SURVEY_ROWS, Sample, draw_pool, pool_size
from scaleclust.engines.mixture.search import Choices, find_finalists
from scaleclust.engines.mixture.strays import Strays
from scaleclust.engines.mixture.table import Table, full_criterion
from scaleclust.engines.sequel import Start
from scaleclust.preprocessing.fence import spare_clusters
from scaleclust.quality.agreement import Overlaps
from scaleclust.runtime import Blocks, Rows, Runtime
from scaleclust.runtime.outputs import gathered

if TYPE_CHECKING:
    from scaleclust.engines.mixture.estimator import GaussianMixture

_SINGLE_POOL = (2**15, 1 / 16)
"""With one candidate the search only finds a start: it gets these rows, or this share if more."""
_COVARIANCE_COPIES = 12


def fit_mixture(
    runtime: Runtime, rows: Rows, asked: "GaussianMixture", init_labels: Any, sample_weight: Any
) -> Clustering:
    labels, n_clusters = read_partition(init_labels, rows.n_rows, asked.n_clusters)
    choices = _choices(asked, n_clusters)
    job = _surveyed(
        runtime, rows, asked, choices, sample_weight, labels, has_start=labels is not None
    )
    n_groups = len(job.strays.groups()[1]) if len(job.strays.numbers) and labels is None else 0
    spare = 0
    if n_groups and n_clusters:
        spare = runtime.checkpoint("spare", partial(_spare, job, choices, n_clusters, n_groups))
        choices = replace(choices, n_clusters=n_clusters - spare)
    finalists, job.table.entries = runtime.checkpoint(
        "finalists", partial(_finalists, job, choices, labels)
    )
    fit, wins = run_em(runtime, job.data, finalists, job.table)
    if not n_clusters:
        spare = min(n_groups, asked.max_clusters - fit.cell[1])
    return finish(job, fit, wins, keep_order=labels is not None, spare=spare)


def _spare(job: Job, choices: Choices, n_clusters: int, n_groups: int) -> int:
    """Return how many of the clusters go to strays: one, and any that the others do not need."""

    @cache
    def score(count: int) -> float:
        trial = job._replace(table=Table(job.table.problem))
        leader = _finalists(trial, replace(choices, n_clusters=count), None)[0][0]
        return full_criterion(leader, job.table.problem)

    return 1 + spare_clusters(score, n_clusters - 1, n_groups - 1) if n_clusters > 1 else 0


def continue_mixture(
    runtime: Runtime, rows: Rows, asked: "GaussianMixture", start: Start, sample_weight: Any
) -> Clustering:
    """Run EM from the carried clusters. The fresh fit stands if it is the same, or sounder."""
    fresh, count = start.fresh, int(start.labels.max()) + 1
    if asked.n_clusters not in (None, count) or _are_same(start.labels, gathered(fresh.labels)):
        return fresh
    # The fresh fit's own survey, so that the scores in its table compare with this fit's.
    choices = _choices(asked, asked.n_clusters)
    job = _surveyed(runtime, rows, asked, choices, sample_weight, start.labels, has_start=False)
    job.table.inherit(fresh.model["bic_table"])
    codes = [start.earlier.model["code"], fresh.model["code"]]
    usual = models_named(codes)
    # A cluster too small for a covariance of its own can still stand in a simpler model.
    for models in (usual, [model for model in choices.models if model not in usual]):
        if not choices.is_single:
            models = [model for model in models if job.table.admits(model, count, rows.n_rows)]
        if models:
            fits = _from_labels(job, start.labels, count, models)
            fit, wins = run_em(runtime, job.data, fits, job.table)
            if fit.flaw != Flaw.COLLAPSED or fresh.diagnostics["collapsed"]:
                return finish(job, fit, wins, keep_order=True)
    return fresh


def _are_same(labels: Array, others: Array) -> bool:
    """Return whether two labellings differ only in the numbers of their clusters."""
    left, right, _ = Overlaps.of(labels, others)
    is_one_to_one = len(left) == len(np.unique(left)) == len(np.unique(right))
    return is_one_to_one and np.array_equal(left < 0, right < 0)


def _surveyed(
    runtime: Runtime,
    rows: Rows,
    asked: "GaussianMixture",
    choices: Choices,
    sample_weight: Any,
    labels: Array | None,
    *,
    has_start: bool,
) -> Job:
    """`labels` are those that EM will start from, if any."""

    def draw() -> tuple[Sample, Strays]:
        pool, extremes = draw_pool(runtime, rows, weights, size, asked.seed)
        if asked.noise:
            return pool, Strays.none()
        strays = Strays.find(runtime, rows, pool.rows, extremes)
        if weights is not None:
            strays = strays.only(weights[strays.numbers] > 0)
        if labels is not None and len(strays.numbers):
            strays = strays.among_others(labels)
        if len(strays.numbers):
            others = strays.other_rows(rows)
            pool, _ = draw_pool(runtime, others, strays.drop(weights), size, asked.seed)
        return pool, strays

    weights, factor = read_weights(sample_weight, rows.n_rows)
    size = _pool_rows(runtime, rows, choices, has_start=has_start)
    with runtime.stage("survey"):
        pool, strays = runtime.checkpoint("sample", draw)
        others, weights = strays.other_rows(rows), strays.drop(weights)
        data = Data(others, _weight_blocks(runtime, others, weights))
        frame = runtime.checkpoint("survey", partial(_frame, runtime, data, pool, asked, choices))
    is_fixed = choices.n_clusters is not None
    problem = _problem(asked, frame, others.n_rows, weights, has_fixed_count=is_fixed)
    if not is_fixed:
        sample = frame.select(pool.head(SURVEY_ROWS).rows)
        problem = replace(problem, copies=mean_copies(sample, others.n_rows))
    return Job(
        runtime=runtime,
        rows=rows,
        strays=strays,
        data=data,
        pool=pool,
        table=Table(problem),
        weight_factor=factor,
        max_clusters=asked.max_clusters,
        min_confidence=asked.min_confidence,
    )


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
        size = min(size, SURVEY_ROWS)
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
    sample = pool.head(SURVEY_ROWS).distinct()
    frame = survey(runtime, *data, sample, asked.regularization, with_box=asked.noise)
    if all(model.is_diagonal for model in choices.models):
        return frame
    return without_dependent_columns(runtime, *data, sample.rows, frame)


def _finalists(job: Job, choices: Choices, labels: Array | None) -> tuple[list[Fit], Any]:
    """Return the fits to run on all rows, and what the table holds by then."""
    table = job.table
    if labels is None:
        with job.runtime.stage("search"):
            pool = Sample(table.problem.frame.select(job.pool.rows), job.pool.weights)
            return find_finalists(job.runtime, pool, choices, table), table.entries
    (count,), models = choices.first_counts, choices.models
    if not choices.is_single:
        models = [m for m in models if table.admits(m, count, job.data.rows.n_rows)] or models[:1]
    return _from_labels(job, labels, count, models), table.entries


def _from_labels(job: Job, labels: Array, count: int, models: list[Model]) -> list[Fit]:
    with job.runtime.stage("search"):
        labels = job.strays.drop(labels)
        return fits_from_labels(job.runtime, job.data, labels, count, models, job.table.problem)
