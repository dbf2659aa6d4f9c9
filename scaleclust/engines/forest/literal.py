"""The model exactly as the paper states it, on all pairs of a small data set."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.linalg import solve_triangular
from scipy.special import logsumexp
from sklearn.metrics import pairwise_distances

from scaleclust.core.arrays import Array, stack
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.core.parameters import checked_arguments
from scaleclust.engines.forest.draws import PartitionDraws, draw_partitions
from scaleclust.engines.forest.posterior_kernels import eliminate
from scaleclust.graphs.kernels import Csr
from scaleclust.runtime import Blocks, Runtime, load_rows
from scaleclust.runtime.inputs import open_rows
from scaleclust.storage.columns import read_labels

MOST_ROWS = 2000


class SpanningForestPosterior:
    """The posterior of the partition, with edges and roots summed out.

    A forest weighs the product of f(y_i | y_j) = zeta exp(-d_ij^2 / (2 sigma^2)) over its edges
    and of lambda r(y_i) over its roots. Time is cubic in the rows, of which there may be 2,000.

    Parameters
    ----------
    X
        The rows, or their distance matrix.
    sigma
        The kernel's bandwidth.
    log_lambda
        log(lambda): a logarithm, because the theory takes lambda exponentially small in n.
    log_root_density
        log r(y_i): one number, one for each row, or a function of the rows.
    metric
        "precomputed", or anything that scikit-learn's `pairwise_distances` takes.
    log_normaliser
        log(zeta). By default the Gaussian density's for Euclidean distance, and otherwise 0.
    """

    @checked_arguments
    def __init__(
        self,
        X: Any,
        *,
        sigma: Annotated[float, Field(gt=0)],
        log_lambda: Annotated[float, Field()] = 0.0,
        log_root_density: float | Array | Callable[[Any], Array] = 0.0,
        metric: str | Callable[[Array, Array], float] = "euclidean",
        log_normaliser: Annotated[float, Field()] | None = None,
    ) -> None:
        rows = _small_rows(X)
        if log_normaliser is None:
            gaussian = -rows.shape[1] * np.log(np.sqrt(2 * np.pi) * sigma)
            log_normaliser = gaussian if metric == "euclidean" else 0.0
        self.log_weights = log_normaliser - (_distances(rows, metric) / sigma) ** 2 / 2
        np.fill_diagonal(self.log_weights, -np.inf)
        density = np.asarray(
            log_root_density(rows) if callable(log_root_density) else log_root_density, float
        )
        if density.shape not in ((), rows.shape[:1]) or not np.isfinite(density).all():
            raise ParameterError(
                "log_root_density must give one finite number, or one for each row."
            )
        self.log_root_weights = np.full(rows.shape[0], log_lambda) + density

    def log_posterior(self, labels: Any) -> float:
        """Return the log probability of the partition that `labels` describes.

        It is sum_k [log tau(V_k) + log sum_{i in V_k} q_i] - log det(L + Q), with tau the
        weighted count of spanning trees.
        """
        labels = read_labels(labels, len(self.log_weights))
        total = -self._eliminated[1].sum()
        for label in np.unique(labels):
            (members,) = np.nonzero(labels == label)
            total += eliminate(self.log_weights[np.ix_(members, members)]).sum()
            total += logsumexp(self.log_root_weights[members])
        return float(total)

    def root_probabilities(self) -> Array:
        """Return (L + Q)^-1 Q, whose entry (i, j) is the probability that row i's root is row j."""
        eliminated, pivots = self._eliminated
        size = len(pivots)
        is_later = np.triu(np.ones((size, size), bool), 1)
        steps = np.exp(np.where(is_later, eliminated[:size, :size] - pivots[:, None], -np.inf))
        visits = solve_triangular(-steps, np.eye(size), unit_diagonal=True)
        with np.errstate(divide="ignore"):
            endings = np.exp(np.log(visits.T) + self.log_root_weights - pivots[:, None])
        return visits @ endings

    def law_of_k(self) -> Array:
        """Return the probability of 0, 1, ..., n clusters.

        K is a sum of independent coins, whose chances are the eigenvalues of (L + Q)^-1 Q.
        """
        probabilities = self.root_probabilities()
        law = np.ones(1)
        for chance in np.linalg.eigvalsh(np.sqrt(probabilities * probabilities.T)).clip(0, 1):
            law = np.convolve(law, [1 - chance, chance])
        return law

    @checked_arguments
    def sample_partitions(
        self, n_draws: Annotated[int, Field(ge=1)], *, random_state: Annotated[int, Field(ge=0)] = 0
    ) -> PartitionDraws:
        """Draw exact partitions by Wilson's algorithm, which slows as root weights shrink."""
        size = len(self.log_weights)
        # A walk needs only the proportions within a row, so no row underflows as a whole.
        largest = np.maximum(self.log_weights.max(axis=1), self.log_root_weights)
        nodes = np.arange(size, dtype=np.int32)
        weights = np.exp(self.log_weights - largest[:, None]).ravel()
        graph = Blocks([Csr(np.arange(size + 1) * size, np.tile(nodes, size), weights)])
        root_weights = np.exp(self.log_root_weights - largest)
        with Runtime.start("forest") as runtime:
            return draw_partitions(runtime, graph, root_weights, nodes, n_draws, random_state)

    @cached_property
    def _eliminated(self) -> tuple[Array, Array]:
        """Rooted forests are the spanning trees of the graph with one more node, joined by Q."""
        extended = np.pad(self.log_weights, (0, 1))
        extended[:-1, -1] = self.log_root_weights
        return extended, eliminate(extended)


def _small_rows(X: Any) -> Any:
    source = open_rows(X)
    if source.shape[0] > MOST_ROWS:
        raise InputError(
            f"The literal model takes up to {MOST_ROWS:,} rows, not {source.shape[0]:,}. "
            "Use BayesianSpanningForest."
        )
    with Runtime.start("forest") as runtime:
        return stack(load_rows(runtime, source).blocks).astype(np.float64)


def _distances(rows: Any, metric: Any) -> Array:
    if metric == "euclidean" and isinstance(rows, np.ndarray):
        rows = rows - rows.mean(axis=0)  # scikit-learn takes these distances from products
    try:
        distances = pairwise_distances(rows, metric=metric)
    except (ValueError, TypeError) as cause:
        raise InputError(f"Cannot take {metric} distances: {cause}") from cause
    if not np.allclose(distances, distances.T, rtol=1e-5, atol=0):
        raise InputError("The distances are not symmetric, or not all numbers.")
    return (distances + distances.T) / 2
