"""Iterative refinement: estimate the model, move every node, and repeat."""

import math
from collections import deque
from collections.abc import Iterator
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
            return deque(self.rounds(name, labels, n_clusters), maxlen=1).pop()

    def rounds(self, name: str, labels: Array, n_clusters: int) -> Iterator[Fit]:
        """Yield the start, and then the state after each round."""
        partition = Partition.of_labels(self.runtime, self.network, labels, n_clusters)
        step = 1.0 if self.method == "soft" else None
        objectives, change = [], math.inf
        while True:
            statistics = partition.statistics(self.cuts, with_weights=self.method != "soft")
            objectives = [*objectives, self._model(statistics).objective(statistics)]
            converged = change <= self.tol
            yield Fit(name, partition.shares, statistics, objectives, converged)
            if converged or len(objectives) > self.max_iter:
                return
            previous, (partition, change) = change, partition.moved(self.rule(statistics), step)
            # Damping can at best halve the change, so it starts once whole steps do worse.
            if step and change > previous * _DAMPED_STEP:
                step = _DAMPED_STEP

    def rule(self, statistics: Statistics) -> Rule:
        if self.method == "soft":
            return self._model(statistics).rule(self.cuts)
        return least_squares_rule(self.method, statistics, self.network.weights)

    def labelled(self, fit: Fit) -> tuple[Array, Array]:
        partition = Partition(self.runtime, self.network, fit.shares, fit.n_clusters)
        return partition.labelled(self.rule(fit.statistics))

    def _model(self, statistics: Statistics) -> Model:
        return self.model or Model.estimate(statistics)
