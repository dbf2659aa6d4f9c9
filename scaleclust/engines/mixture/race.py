"""EM for many candidates on one sample, in rounds that only those still in reach go on to."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.engines.mixture import em, kernels
from scaleclust.engines.mixture.em import Fit, Problem, has_converged
from scaleclust.engines.mixture.maximisation import first_estimate, maximise
from scaleclust.engines.mixture.mixtures import Mixtures, Moments
from scaleclust.engines.mixture.models import Model
from scaleclust.engines.mixture.samples import Sample
from scaleclust.runtime import Blocks, Runtime

_ROUNDS = (3, 4, 8, 16, 32, 64)
_INNER_STEPS = 2
_BATCH_SCORES = 2**19
_BATCH_VALUES = 2**19
_LEAST_SHARED_WORK = 1e9
_TOLERANCES = (1e-6, 1e-4)


class Start(NamedTuple):
    """A partition of a sample, and the models to fit from it."""

    sample: Sample
    labels: Array
    n_clusters: int
    models: list[Model]


def first_fits(starts: list[Start], problem: Problem) -> list[Fit]:
    """Run the first M-step of every start, one model at a time."""
    entries: dict[Model, list[tuple[Moments, float]]] = {}
    for sample, labels, count, models in starts:
        is_diagonal = all(model.is_diagonal for model in models)
        moments = em.partition_moments(*sample, labels, problem.frame.centre, count, is_diagonal)
        noise = problem.first_noise_count(moments.counts, sample.weights[labels < 0].sum())
        for model in models:
            own = moments.diagonal() if model.is_diagonal else moments
            entries.setdefault(model, []).append((own, noise))
    fits = []
    for model, pairs in entries.items():
        parts, noise = zip(*pairs, strict=True)
        sizes = np.array([len(part.counts) for part in parts])
        moments = Moments.join(list(parts))
        mixtures = first_estimate(
            model, sizes, moments, np.array(noise), problem.frame.added_variance, 2 * _INNER_STEPS
        )
        fits += map(Fit, mixtures.split())
    return fits


class Race:
    def __init__(self, runtime: Runtime, sample: Sample, problem: Problem) -> None:
        self.runtime, self.sample, self.problem = runtime, sample, problem
        self.tol = float(np.clip(2 / sample.weight, *_TOLERANCES))
        """Enough to rank candidates. The finalists go on to the user's tolerance."""
        self.work = 0.0
        """Multiplications so far: a measure of time that is the same on every machine."""

    def run(self, fits: list[Fit], leader: Fit | None) -> list[Fit]:
        """Return the fits in order, each advanced until it converged or fell out of reach."""
        fits, problem = list(fits), self.problem
        running = list(range(len(fits)))
        for round_steps in _ROUNDS:
            steps = min(round_steps, problem.max_iter + 1)
            for index, fit in self._advance(fits, running, steps):
                fits[index] = fit
            best = min([*fits, leader or fits[0]], key=lambda fit: fit.rank(problem))
            running = [
                index
                for index, fit in enumerate(fits)
                if len(fit.objectives) <= problem.max_iter
                and not has_converged(fit.objectives, self.tol)
                and fit.can_reach(best, problem)
            ]
            if not running:
                break
        return fits

    def _advance(self, fits: list[Fit], running: list[int], steps: int) -> list[tuple[int, Fit]]:
        batches = list(self._batches(fits, running))
        values = sum(fits[index].mixture.covariances.size for index in running)
        work = values * len(self.sample.rows) * steps
        self.work += work
        blocks = Blocks([fits[index] for index in batch] for batch in batches)
        arguments = (self.sample, self.problem, steps, self.tol)
        if len(batches) > 1 and work > _LEAST_SHARED_WORK:
            results = self.runtime.stream(_iterate, blocks, *arguments)
        else:
            results = blocks.apply(_iterate, *arguments)
        return [
            pair
            for batch, advanced in zip(batches, results, strict=True)
            for pair in zip(batch, advanced, strict=True)
        ]

    def _batches(self, fits: list[Fit], running: list[int]) -> Iterator[list[int]]:
        """Group the fits by model, few enough at a time to fit the cache and to share out."""
        batch, load = [], 0.0
        for index in sorted(running, key=lambda index: fits[index].cell):
            mixture = fits[index].mixture
            scores = len(mixture.weights) * len(self.sample.rows)
            size = max(scores / _BATCH_SCORES, mixture.covariances.size / _BATCH_VALUES)
            if batch and (load + size > 1 or fits[batch[0]].mixture.model != mixture.model):
                yield batch
                batch, load = [], 0.0
            batch.append(index)
            load += size
        yield batch


def _iterate(
    fits: list[Fit], sample: Sample, problem: Problem, steps: int, tol: float
) -> list[Fit]:
    """Run EM steps. Each record describes the last E-step, and holds the estimate after it."""
    mixtures, weight = Mixtures.join([fit.mixture for fit in fits]), sample.weight
    histories = [list(fit.objectives) for fit in fits]
    for _ in range(steps):
        moments, tally = problem.expect(*sample, problem.densities(mixtures))
        advance(rows=len(sample.rows))
        objectives = em.objectives_of(tally, weight, problem)
        for history, objective in zip(histories, objectives, strict=True):
            history.append(float(objective))
        noise, assessed = tally.sums[:, kernels.NOISE], mixtures
        mixtures = maximise(mixtures, moments, noise, problem.frame.added_variance, _INNER_STEPS)
        if all(has_converged(history, tol) for history in histories):
            break
    records = em.assess(assessed, tally, histories, weight, problem)
    return [replace(fit, mixture=new) for fit, new in zip(records, mixtures.split(), strict=True)]
