"""The search for the best fit with a given number of clusters, over several starts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

from scaleclust.core.arrays import Array, take_rows
from scaleclust.engines.csbm import shares as share
from scaleclust.engines.csbm.choices import Init
from scaleclust.engines.csbm.merging import merged_ids
from scaleclust.engines.csbm.model import signal_to_noise
from scaleclust.engines.csbm.passes import Partition
from scaleclust.engines.csbm.rounds import Fit, Refiner
from scaleclust.engines.csbm.starts import Starts

_COMPARED_NODES = 4096
_SAME_PARTITION = 0.98
# Cutting one true cluster in two shows a ratio of up to 1.1 in the graph and 0.4 in the features.
_NOISE_SNR = 1.5
_PARTS_PER_CLUSTER, _MOST_PARTS = 3, 512


def best_fit(
    refiner: Refiner, n_clusters: int, init: Init, seed: int
) -> tuple[Fit, dict[str, float]]:
    """Return the fit with the highest objective, and the objective that each start reached.

    The search ends early once two starts lead to the same, well-separated clusters.
    """
    starts = Starts(refiner.runtime, refiner.network, n_clusters, seed)
    saved, save = refiner.runtime.progress(f"starts for {n_clusters}")
    race = _Race(refiner, *saved[0]) if saved else _Race(refiner)
    for name in starts.names(init):
        if name in race.reached or race.is_over:
            continue
        confirmed = race.enter(
            refiner.rounds(name, partial(starts.labels, name, n_clusters), n_clusters)
        )
        race.is_over = confirmed and _separation(race.leader) > 2 * _NOISE_SNR
        save((race.reached, race.is_over, race.leader))
    n_parts = min(_PARTS_PER_CLUSTER * n_clusters, _MOST_PARTS, refiner.network.n_nodes)
    if init == "auto" and 1 < n_clusters < n_parts and _separation(race.leader) < _NOISE_SNR:
        # k-means tends to halve a large cluster and to miss a small one. Finer parts do neither.
        name = race.leader.start
        merged = partial(_merged, refiner, starts, name, n_parts)
        race.enter(refiner.rounds(f"{name}, merged", merged, n_clusters))
    return race.leader, race.reached


def first_look(refiner: Refiner, n_clusters: int, seed: int) -> Fit:
    """Return the cheapest start with no rounds, whose objective a full search would exceed."""
    starts = Starts(refiner.runtime, refiner.network, n_clusters, seed)
    name = starts.names("auto")[0]
    return next(
        refiner.rounds(f"{name} look", partial(starts.labels, name, n_clusters), n_clusters)
    )


def _merged(refiner: Refiner, starts: Starts, name: str, n_parts: int) -> Array:
    parts = starts.labels(name, n_parts)
    with refiner.runtime.stage("merge"):
        partition = Partition.of_labels(refiner.runtime, refiner.network, parts, n_parts)
        return merged_ids(partition.statistics(refiner.cuts), starts.n_clusters)[parts]


def _separation(fit: Fit) -> float:
    return sum(signal_to_noise(fit.statistics, with_graph=True))


@dataclass
class _Race:
    refiner: Refiner
    reached: dict[str, float] = field(default_factory=dict)
    is_over: bool = False
    _leader: Fit | None = None

    @property
    def leader(self) -> Fit:
        assert self._leader is not None
        return self._leader

    def enter(self, rounds: Iterator[Fit]) -> bool:
        """Run until the fit ends, cannot catch up, or joins the leader; say if it joined."""
        leader = self._leader
        with self.refiner.runtime.stage("rounds"):
            for fit in rounds:
                self.reached[fit.start] = fit.objective
                if leader and leader.converged and self._is_same(fit, leader):
                    return True
                if leader and self._best_hope(fit) < leader.objective:
                    break
        if leader is None or fit.objective > leader.objective:
            self._leader = fit
        return False

    def _best_hope(self, fit: Fit) -> float:
        """Return the objective if every round left were to gain as much as a recent one."""
        if (done := len(fit.objectives) - 1) < 3:
            return math.inf
        gain = max(np.diff(fit.objectives[-3:]).max(), 0)
        return fit.objective + gain * (self.refiner.max_iter - done)

    def _is_same(self, first: Fit, second: Fit) -> bool:
        nodes = slice(None, None, self.refiner.network.n_nodes // _COMPARED_NODES + 1)
        labels = (share.labels_of(take_rows(fit.shares, nodes)) for fit in (first, second))
        return adjusted_rand_score(*labels) >= _SAME_PARTITION
