"""The E-step on a block of rows, and the record of a candidate's progress."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, group_by, spans
from scaleclust.core.errors import InputError
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.densities import Densities, Tally, prepare
from scaleclust.engines.mixture.frame import Frame
from scaleclust.engines.mixture.maximisation import STRAY_SHARE
from scaleclust.engines.mixture.mixtures import TINY, Mixtures, Moments, diagonals
from scaleclust.engines.mixture.models import CODES, Model

_EMPTY_WEIGHT = 1e-30
_SLOWEST_RATE = 0.9
_HORIZON = 20
_CHEAP_HORIZON, _CHEAP_STEP = 60, 1e7
"""Where a step takes few multiplications, patience with a slow fit costs little."""
_MOST_FLOORS = 1e34
_TIE = 1e-3
_FIRST_NOISE_SHARE = 0.05


class Flaw(IntEnum):
    """A fit with a lesser flaw beats one with a greater, whatever their scores."""

    NONE = 0
    IDLE = 1
    """A cluster count was asked for, and some component is the most probable for no row."""
    COLLAPSED = 2
    """Some component is empty, or so flat that only the floor bounds the likelihood."""


class Expectation(NamedTuple):
    moments: Moments
    tally: Tally

    def plus(self, other: "Expectation") -> "Expectation":
        return Expectation(
            self.moments + other.moments, Tally(*map(np.add, self.tally, other.tally))
        )


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What all candidates of one search have in common."""

    frame: Frame
    n_rows: int
    total_weight: float
    is_hard: bool
    has_noise: bool
    uses_icl: bool
    has_fixed_count: bool
    tol: float
    max_iter: int
    copies: float = 1.0
    """How many times a row occurs, on average over the rows."""

    def densities(self, mixtures: Mixtures, *, precise: bool = False) -> Densities:
        return prepare(mixtures, self.frame, precise=precise)

    def expect(self, rows: Array, weights: Array, densities: Densities) -> Expectation:
        """Run the E-step, and run it again in float64 if a far row overflowed float32."""
        with np.errstate(over="ignore", invalid="ignore"):
            moments, tally = densities.moments(rows, weights, self.is_hard)
            is_finite = np.isfinite(tally.sums.sum() + moments.scatters.sum())
            squares = diagonals(moments.scatters) + moments.counts[:, None] * moments.means**2
        mean_weight = max(self.total_weight / self.n_rows, 1)
        if not is_finite and densities.dtype == np.float32:
            return self.expect(rows, weights, self.densities(densities.mixtures, precise=True))
        if not is_finite or (squares > _MOST_FLOORS * self.frame.floor * mean_weight).any():
            raise InputError(
                f"A value of size {np.abs(rows).max():.1g} lies so far from the rest of its column "
                "that rounding would hide the clusters. If it marks missing data, drop such rows."
            )
        if self.is_hard and self.has_noise:
            assigned = np.add.reduceat(moments.counts, densities.bounds[:-1])
            tally.sums[:, kernels.NOISE] = np.maximum(weights.sum() - assigned, 0)
        # A noise weight of zero would stay zero, even once a larger sample holds outliers.
        tally.sums[:, kernels.NOISE] += self.has_noise * _EMPTY_WEIGHT
        return Expectation(moments, tally)

    def first_noise_count(self, counts: Array, unlabelled: float) -> float:
        """Return the weight of the noise in a start, which must not be zero."""
        return max(unlabelled, _FIRST_NOISE_SHARE * counts.sum()) if self.has_noise else 0.0

    def n_parameters(self, model: Model, n_clusters: int) -> int:
        # As in mclust, noise counts for its weight and its volume.
        return model.n_parameters(n_clusters, len(self.frame.columns)) + 2 * self.has_noise

    def penalty(self, model: Model, n_clusters: int, weight: float) -> float:
        """Return BIC's penalty on rows of this weight, among which copies are one observation."""
        copies = 1 + (self.copies - 1) * weight / self.total_weight
        return self.n_parameters(model, n_clusters) * copies * np.log(weight / copies)


@dataclass(frozen=True)
class Fit:
    """One candidate mixture, and how it did on rows of total weight `weight`."""

    mixture: Mixtures
    weight: float = 0.0
    log_likelihood: float = -np.inf
    ambiguity: float = 0.0
    """Minus the summed log-probability of each row's best component."""
    objectives: tuple[float, ...] = ()
    """What EM has raised, per unit of weight, at each E-step on these rows."""
    flaw: Flaw = Flaw.NONE

    @property
    def cell(self) -> tuple[Model, int]:
        """Its place in the BIC table."""
        return self.mixture.model, len(self.mixture.weights)

    @property
    def gain(self) -> float:
        """The last step's rise in the objective."""
        return self.objectives[-1] - self.objectives[-2] if len(self.objectives) > 1 else np.inf

    def criterion(self, problem: Problem) -> float:
        """BIC or ICL on the rows that it was fitted to."""
        penalty = problem.penalty(*self.cell, self.weight)
        return 2 * (self.log_likelihood - problem.uses_icl * self.ambiguity) - penalty

    def rank(self, problem: Problem) -> tuple[Flaw, float]:
        """The best fit sorts first. Of models that coincide, as for one cluster, the simplest."""
        return self.flaw, _TIE * CODES.index(self.mixture.model.code) - self.criterion(problem)

    def can_reach(self, leader: "Fit", problem: Problem) -> bool:
        """Return whether it would overtake the leader by keeping up its pace for a long while."""
        if self.flaw == Flaw.COLLAPSED and leader.flaw != Flaw.COLLAPSED:
            return False
        is_cheap = self.mixture.covariances.size * self.weight < _CHEAP_STEP
        hope = 2 * self.weight * max(self.gain, 0) * (_CHEAP_HORIZON if is_cheap else _HORIZON)
        return self.flaw < leader.flaw or self.criterion(problem) + hope >= leader.criterion(
            problem
        )


def has_converged(objectives: Sequence[float], tol: float) -> bool:
    """Return whether the last gain and those to come, by Aitken's estimate, are below `tol`."""
    if len(objectives) < 2 or tol == 0:
        return False
    gain, rate = objectives[-1] - objectives[-2], _SLOWEST_RATE
    if len(objectives) > 2 and (before := objectives[-2] - objectives[-3]) > 0:
        rate = min(gain / before, rate)
    return gain < tol * (1 - rate)


def objectives_of(tally: Tally, weight: float, problem: Problem) -> Array:
    """Hard EM raises the classification likelihood, and soft EM the likelihood."""
    peaks, ambiguities = tally.sums[:, kernels.PEAK], tally.sums[:, kernels.AMBIGUITY]
    return (peaks if problem.is_hard else peaks + ambiguities) / weight


def assess(
    mixtures: Mixtures, tally: Tally, histories: list[list[float]], weight: float, problem: Problem
) -> list[Fit]:
    """Return a record of each mixture, given the tally of its last E-step."""
    # 1 / precision is a column's variance given the others. The floor alone would make it 1 floor.
    flatness = (mixtures.precision_diagonals * problem.frame.floor).sum(axis=1)
    is_collapsed = (flatness > 0.5) | (mixtures.weights < _EMPTY_WEIGHT)
    if (
        needed := mixtures.model.rows_per_component(len(problem.frame.columns))
    ) > STRAY_SHARE * weight:
        # Fewer rows always lie in a plane, though EM may take thousands of steps to find it.
        is_collapsed |= mixtures.weights * weight < needed - 0.5
    is_idle = (tally.wins == 0) & problem.has_fixed_count
    flaws = np.maximum(is_collapsed * Flaw.COLLAPSED, is_idle * Flaw.IDLE)
    return [
        Fit(
            mixture,
            weight,
            float(sums[kernels.PEAK] + sums[kernels.AMBIGUITY]),
            float(sums[kernels.AMBIGUITY]),
            tuple(history),
            Flaw(flaws[own].max()),
        )
        for mixture, sums, history, own in zip(
            mixtures.split(), tally.sums, histories, spans(mixtures.bounds), strict=True
        )
    ]


def partition_moments(
    rows: Array, weights: Array, labels: Array, centre: Array, count: int, is_diagonal: bool
) -> Moments:
    """Return the moments of the rows with each label from 0 to count - 1."""
    d = len(centre)
    counts, means = np.zeros(count), np.zeros((count, d))
    scatters = np.zeros((count, d) if is_diagonal else (count, d, d))
    for label, members in enumerate(group_by(labels + 1, count + 1)[1:]):
        own, shares = rows.take(members, axis=0) - centre, weights[members]
        counts[label] = shares.sum()
        means[label] = shares @ own / max(counts[label], TINY)
        own -= means[label]
        own *= np.sqrt(shares)[:, None]
        scatters[label] = np.einsum("ij,ij->j", own, own) if is_diagonal else own.T @ own
    return Moments(counts, means, scatters)
