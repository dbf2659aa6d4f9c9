"""Iterative refinement: estimate the model, move every node, and repeat."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scaleclust.core.arrays import Array
from scaleclust.engines.csbm.choices import Method
from scaleclust.engines.csbm.model import (
    Model,
    Rule,
    Statistics,
    least_squares_rule,
)
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.passes import Partition
from scaleclust.engines.csbm.shares import Shares
from scaleclust.runtime import Runtime

_DAMPED_STEP = 0.5


class Fit(NamedTuple):
    """Where the rounds have brought one start."""

    start: str
    shares: Shares
    statistics: Statistics
    objectives: list[float]
    """F at the start, and after each round."""
    converged: bool

    @property
    def objective(self) -> float:
        return self.objectives[-1]

    @property
    def n_clusters(self) -> int:
        return len(self.statistics.sizes)


class _Progress(NamedTuple):
    fit: Fit
    step: float | None
    change: float


@dataclass(frozen=True)
class Refiner:
    runtime: Runtime
    network: Network
    method: Method
    max_iter: int
    tol: float
    cuts: Array
    model: Model | None = None
    """If given, the rounds keep to this model rather than estimate one."""

    def refined(self, name: str, labels: Array, n_clusters: int) -> Fit:
        with self.runtime.stage("rounds"):
            return deque(self.rounds(name, lambda: labels, n_clusters), maxlen=1).pop()

    def rounds(self, name: str, start: Callable[[], Array], n_clusters: int) -> Iterator[Fit]:
        """Yield the start, and then the state after each round.

        A job that is run again goes on from the last state saved, with no call of `start`.
        """
        saved, save = self.runtime.progress(f"{name} rounds for {n_clusters}")
        if saved:
            fit, step, change = saved[0]
            return self._rounds_from(self.partition(fit), fit, step, change, save)
        partition = Partition.of_labels(self.runtime, self.network, start(), n_clusters)
        with self.runtime.stage("rounds"):
            fit = self._measured(name, partition, [], math.inf)
        step = 1.0 if self.method == "soft" else None
        return self._rounds_from(partition, fit, step, math.inf, save)

    def _rounds_from(
        self,
        partition: Partition,
        fit: Fit,
        step: float | None,
        change: float,
        save: Callable[[_Progress], None],
    ) -> Iterator[Fit]:
        while True:
            save(_Progress(fit, step, change))
            yield fit
            if fit.converged or len(fit.objectives) > self.max_iter:
                return
            previous, (partition, change) = change, partition.moved(self.rule(fit.statistics), step)
            # Damping can at best halve the change, so it starts once whole steps do worse.
            if step and change > previous * _DAMPED_STEP:
                step = _DAMPED_STEP
            fit = self._measured(fit.start, partition, fit.objectives, change)

    def _measured(self, name: str, partition: Partition, before: list[float], change: float) -> Fit:
        statistics = partition.statistics(self.cuts, with_weights=self.method != "soft")
        objectives = [*before, self._model(statistics).objective(statistics)]
        return Fit(name, partition.shares, statistics, objectives, change <= self.tol)

    def rule(self, statistics: Statistics) -> Rule:
        if self.method == "soft":
            return self._model(statistics).rule(self.cuts)
        return least_squares_rule(self.method, statistics, self.network.weights)

    def partition(self, fit: Fit) -> Partition:
        return Partition(self.runtime, self.network, fit.shares, fit.n_clusters)

    def labelled(self, fit: Fit, given: Array | None = None) -> tuple[Array, Array]:
        return self.partition(fit).labelled(self.rule(fit.statistics), given)

    def _model(self, statistics: Statistics) -> Model:
        return self.model or Model.estimate(statistics)
