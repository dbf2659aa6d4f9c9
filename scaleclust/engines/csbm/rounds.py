"""Iterative refinement: estimate the model, move every node, and repeat from several starts."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from scaleclust.core.arrays import Array
from scaleclust.engines.csbm import shares as share
from scaleclust.engines.csbm.choices import Method
from scaleclust.engines.csbm.model import (
    Model,
    Rule,
    Statistics,
    least_squares_rule,
    signal_to_noise,
)
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.passes import Partition
from scaleclust.engines.csbm.shares import Shares
from scaleclust.runtime import Runtime

_DAMPED_STEP = 0.5
_COMPARED_NODES = 4096
_SAME_PARTITION = 0.98
_SETTLED_ERROR = 0.05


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

    def best_of(
        self, starts: Iterable[tuple[str, Array]], n_clusters: int
    ) -> tuple[Fit, dict[str, float]]:
        """Return the fit with the highest objective, and the objective that each start reached.

        The search ends early once two starts lead to the same, well-separated clusters.
        """
        best, reached = None, {}
        for name, labels in starts:
            fit, same = self._race(self.rounds(name, labels, n_clusters), best)
            reached[name] = fit.objective
            if best is None or (fit.objective > best.objective and not same):
                best = fit
            del fit
            if same and math.exp(-sum(signal_to_noise(best.statistics))) < _SETTLED_ERROR:
                break
        assert best is not None
        return best, reached

    def refined(self, name: str, labels: Array, n_clusters: int) -> Fit:
        return self._race(self.rounds(name, labels, n_clusters), None)[0]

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

    def _race(self, rounds: Iterator[Fit], rival: Fit | None) -> tuple[Fit, bool]:
        """Run until the fit ends, cannot catch its rival, or joins it; and say if it did join."""
        with self.runtime.stage("rounds"):
            for fit in rounds:
                if rival and rival.converged and self._same_partition(fit, rival):
                    return fit, True
                if rival and len(fit.objectives) > 3:
                    gain = max(np.diff(fit.objectives[-3:]).max(), 0)
                    if (
                        fit.objective + gain * (self.max_iter + 1 - len(fit.objectives))
                        < rival.objective
                    ):
                        break
        return fit, False

    def _same_partition(self, first: Fit, second: Fit) -> bool:
        nodes = slice(None, None, self.network.n_nodes // _COMPARED_NODES + 1)
        labels = (share.labels_of(share.of_nodes(fit.shares, nodes)) for fit in (first, second))
        return adjusted_rand_score(*labels) >= _SAME_PARTITION
