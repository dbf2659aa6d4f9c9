"""What a user must be told about a finished fit."""

from collections.abc import Iterator

from scaleclust.core.arrays import Array
from scaleclust.engines.mixture.em import Fit, Flaw, Problem, has_converged
from scaleclust.engines.mixture.maximisation import STRAY_SHARE
from scaleclust.engines.mixture.table import is_too_large

_STRAY_ROWS = 3.5


def shortfalls(
    fit: Fit, problem: Problem, max_clusters: int, strays: Array, spare: int
) -> Iterator[str]:
    """`spare` more components are for the rows that are `strays`."""
    if spare and problem.has_fixed_count:
        yield (
            f"{spare} of the {fit.cell[1] + spare} clusters went to only {len(strays)} stray "
            f"row(s), far from all others. The first: {', '.join(map(str, strays[:5]))}. Drop "
            "them, or set noise=True to put them aside."
        )
    if problem.tol and not has_converged(fit.objectives, problem.tol):
        yield (
            f"EM did not converge in {problem.max_iter} iteration(s): the last gained "
            f"{fit.gain:.2g} per row, and tol is {problem.tol:g}. Raise max_iter or tol."
        )
    if fit.flaw == Flaw.COLLAPSED:
        yield (
            "A component collapsed: it is empty, or flat in some direction, so its likelihood is "
            "set by `regularization`, and BIC means little. Ask for fewer clusters, or allow a "
            "model with a shared or spherical covariance."
        )
    elif problem.has_fixed_count:
        yield from _of_a_given_count(fit)
    else:
        yield from _of_a_chosen_count(fit, max_clusters)


def _of_a_given_count(fit: Fit) -> Iterator[str]:
    count, fewest = fit.cell[1], fit.mixture.weights.min() * fit.weight
    if fit.flaw == Flaw.IDLE:
        yield (
            "A component is the most probable for no row, so its cluster holds only the rows "
            f"that it comes closest to winning. Ask for fewer than {count} clusters."
        )
    elif fewest < min(_STRAY_ROWS, STRAY_SHARE * fit.weight / count):
        yield (
            f"One of the {count} clusters holds only {fewest:.0f} stray row(s). "
            "Set noise=True to put outliers aside, or ask for more clusters."
        )


def _of_a_chosen_count(fit: Fit, max_clusters: int) -> Iterator[str]:
    model, count = fit.cell
    if count == max_clusters > 1:
        yield (
            f"The best fit has {count} clusters, the most that max_clusters allows. "
            "Raise it, or give n_clusters."
        )
    elif is_too_large(model, count + 1, fit.mixture.means.shape[1]):
        yield (
            f"The search had no room for more than {count} cluster(s) with {model.code} "
            "covariances. Reduce the columns, or give n_clusters and one covariance_type."
        )
