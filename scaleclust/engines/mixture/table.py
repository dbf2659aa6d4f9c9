"""The BIC table: what became of each pair of a model and a cluster count."""

from typing import Any

import numpy as np

from scaleclust.engines.mixture.em import Fit, Flaw, Problem, has_converged
from scaleclust.engines.mixture.models import CODES, Model

_MOST_SEARCHED_VALUES = 2**20
_DEVIATIONS = 5
_PASSED_OVER = "the best of a fresh search, passed over to keep the previous run's clusters"
_FLAWS = {
    Flaw.IDLE: "a component is the most probable for no row",
    Flaw.COLLAPSED: "a component collapsed: it is empty, or flat in some direction",
}


def full_log_likelihood(fit: Fit, problem: Problem) -> float:
    """Estimate the maximum on all rows. On its own rows, a fit gains 1/2 per parameter (Akaike)."""
    optimism = problem.n_parameters(*fit.cell) / 2
    return (fit.log_likelihood - optimism) * problem.total_weight / fit.weight + optimism


def full_criterion(fit: Fit, problem: Problem) -> float:
    ambiguity = problem.uses_icl * fit.ambiguity * problem.total_weight / fit.weight
    penalty = problem.penalty(*fit.cell, problem.total_weight)
    return 2 * (full_log_likelihood(fit, problem) - ambiguity) - penalty


def is_hopeless(fit: Fit, leader: Fit, problem: Problem) -> bool:
    """Return whether the luck of the sample cannot explain how far a fit trails on all rows."""
    deficit = (full_criterion(leader, problem) - full_criterion(fit, problem)) / 2
    # The variance of a log-likelihood ratio: a part from real differences, and a part from noise.
    extra = problem.n_parameters(*fit.cell) - problem.n_parameters(*leader.cell)
    variance = 2 * abs(fit.log_likelihood - leader.log_likelihood) + abs(extra) / 2 + 1
    return deficit * fit.weight / problem.total_weight > _DEVIATIONS * np.sqrt(variance)


def is_too_large(model: Model, n_clusters: int, n_columns: int) -> bool:
    """The limit is fixed, so that the result does not depend on the workers' memory."""
    return not model.is_diagonal and model.n_values(n_clusters, n_columns) > _MOST_SEARCHED_VALUES


class Table:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.entries: dict[tuple[Model, int], dict[str, Any]] = {}

    def admits(self, model: Model, n_clusters: int, n_rows: int, room_for: int = 0) -> bool:
        """Return whether a candidate suits a search on `n_rows`. If not, note the reason.

        Its model must also have room for `room_for` clusters.
        """
        d = len(self.problem.frame.columns)
        if is_too_large(model, most := max(n_clusters, room_for), d):
            reason = (
                f"too large for the memory of a search: {most} such covariances hold "
                f"{model.n_values(most, d):,} numbers, and the limit is {_MOST_SEARCHED_VALUES:,}"
            )
        elif (needed := model.rows_needed(n_clusters, d)) > n_rows:
            reason = f"too large for the data: it needs {needed:,} distinct rows, not {n_rows:,}"
        elif d == 1 and model.shape != "I":
            reason = f"in one column it is the same as {model.volume}II"
        else:
            return True
        self.entries.setdefault((model, n_clusters), {"status": "left out", "reason": reason})
        return False

    def record(self, fit: Fit, *, is_chosen: bool = False) -> None:
        problem = self.problem
        status = "converged" if has_converged(fit.objectives, problem.tol) else "dropped"
        entry: dict[str, Any] = {"status": "chosen" if is_chosen else status}
        if is_chosen:
            self._unchoose()
        if fit.flaw:
            entry["reason"] = _FLAWS[fit.flaw]
        if fit.flaw == Flaw.COLLAPSED and not is_chosen:
            entry["status"] = "collapsed"
        else:
            entry |= {
                "log_likelihood": full_log_likelihood(fit, problem),
                "ambiguity": fit.ambiguity * problem.total_weight / fit.weight,
                "is_estimate": not np.isclose(fit.weight, problem.total_weight, rtol=1e-9, atol=0),
            }
        self.entries[fit.cell] = entry

    def inherit(self, rows: list[dict[str, Any]]) -> None:
        """Take in the `rows` of another search on the same data."""
        for row in rows:
            entry = dict(row)
            if row["bic"] is not None:
                entry["ambiguity"] = (row["bic"] - row["icl"]) / 2
            self.entries[Model(*row["covariance_type"]), row["n_clusters"]] = entry

    def _unchoose(self) -> None:
        for entry in self.entries.values():
            if entry["status"] == "chosen" and entry.get("reason") == _FLAWS[Flaw.COLLAPSED]:
                entry |= {"status": "collapsed", "log_likelihood": None}
            elif entry["status"] == "chosen":
                entry |= {"status": "converged", "reason": _PASSED_OVER}

    def rebase(self, before: Fit, after: Fit) -> None:
        """Correct the estimates by what one fit showed on more rows: they shared its sample."""
        if before.flaw != Flaw.COLLAPSED != after.flaw:
            new, old = (full_log_likelihood(fit, self.problem) for fit in (after, before))
            for entry in self.entries.values():
                if entry.get("is_estimate"):
                    entry["log_likelihood"] += new - old

    def rows(self) -> list[dict[str, Any]]:
        cells = sorted(self.entries, key=lambda cell: (cell[1], CODES.index(cell[0].code)))
        return [self._row(*cell) for cell in cells]

    def _row(self, model: Model, n_clusters: int) -> dict[str, Any]:
        entry, count = (
            self.entries[model, n_clusters],
            self.problem.n_parameters(model, n_clusters),
        )
        bic = icl = None
        if (log_likelihood := entry.get("log_likelihood")) is not None:
            penalty = self.problem.penalty(model, n_clusters, self.problem.total_weight)
            bic = float(2 * log_likelihood - penalty)
            icl = bic - 2 * entry["ambiguity"]
        return {
            "covariance_type": model.code,
            "n_clusters": n_clusters,
            "n_parameters": count,
            "log_likelihood": log_likelihood,
            "bic": bic,
            "icl": icl,
            "is_estimate": entry.get("is_estimate", False),
            "status": entry["status"],
            "reason": entry.get("reason", ""),
        }
