"""The steps of sum-product inference, and their loop for neighbourhoods that fit one process."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.kernels import LANES, Coupling, softmax, updated_messages

CERTAIN = np.float32(1000)
"""The log odds of a given label, which no messages can overturn."""


class Prior(NamedTuple):
    """What is known of each node beforehand: one class is favoured over all the others."""

    labels: Array
    """int32, -1 where none is."""
    log_odds: Array
    """float32"""

    @classmethod
    def given(cls, labels: Array) -> "Prior":
        return cls(labels, np.where(labels >= 0, CERTAIN, np.float32(0)))

    def clamped(self, labels: Array) -> "Prior":
        """Overrule this prior wherever a label is given."""
        known = labels >= 0
        return Prior(np.where(known, labels, self.labels), np.where(known, CERTAIN, self.log_odds))

    def logs(self, n_classes: int) -> Array:
        logs = np.zeros((len(self.labels), n_classes), np.float32)
        (favoured,) = np.nonzero(self.labels >= 0)
        logs[favoured, self.labels[favoured]] = self.log_odds[favoured]
        return logs


class Schedule(NamedTuple):
    coupling: Coupling
    max_sweeps: int
    tolerance: float

    def is_met(self, residuals: list[float]) -> bool:
        return bool(residuals) and residuals[-1] < self.tolerance

    def goes_on(self, residuals: list[float]) -> bool:
        return len(residuals) < self.max_sweeps and not self.is_met(residuals)


class Convergence(NamedTuple):
    residuals: list[float]
    """The mean total-variation change of the beliefs in each sweep."""
    converged: bool

    @property
    def sweeps(self) -> int:
        """Labels that need no inference count as one iteration, as scikit-learn expects."""
        return max(len(self.residuals), 1)

    @property
    def residual(self) -> float:
        return self.residuals[-1] if self.residuals else 0.0

    def diagnostics(self) -> dict[str, Any]:
        return {"sweeps": self.sweeps, "residual": self.residual} | self._asdict()


NO_SWEEPS = Convergence([], True)


def total_variation(beliefs: Array, previous: Array) -> float:
    return float(abs(beliefs - previous).sum(dtype=np.float64)) / 2


def sweep(
    members: Array, table: Array, beliefs: Array, messages: Array | None, coupling: Coupling
) -> tuple[Array, Array]:
    """Update every message at once. Return them, and the sum of their logs at each node."""
    if messages is None:
        shape = (-(-len(members) // LANES), members.shape[1], beliefs.shape[1], LANES)
        messages = np.ones(shape, np.float32)
    advance(edges=members.size)
    return updated_messages(members, table, beliefs, messages, coupling)


def infer(
    members: Array, table: Array, prior: Prior, schedule: Schedule
) -> tuple[Array, Convergence]:
    """Return each node's beliefs, with shape (nodes, classes)."""
    log_prior = prior.logs(table.shape[1])
    beliefs, messages, residuals = softmax(log_prior), None, []
    while schedule.goes_on(residuals):
        messages, evidence = sweep(members, table, beliefs, messages, schedule.coupling)
        previous, beliefs = beliefs, softmax(log_prior + evidence)
        residuals.append(total_variation(beliefs, previous) / len(beliefs))
    return beliefs, Convergence(residuals, schedule.is_met(residuals))
