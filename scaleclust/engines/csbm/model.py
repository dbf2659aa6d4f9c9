"""The model's parameters from a partition's statistics, and the scores that they give a node."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.csbm.choices import Method
from scaleclust.engines.csbm.network import Weights

# Features have unit variance overall, and float32 resolves nothing smaller beside that.
_LEAST_VARIANCE = 1e-6
_NEVER = -1e30


class Statistics(NamedTuple):
    """Sums over the nodes, for responsibilities Q."""

    sizes: Array
    links: Any
    """M = Q'AQ with every weight 1, for each layer side by side: (clusters, layers x clusters)."""
    weights: Any
    """Q'AQ with the true weights, where that was asked for."""
    sums: Array
    """Q'X"""
    squares: float
    entropy: float

    @property
    def layered_links(self) -> Array:
        """M, with shape (clusters, layers, clusters)."""
        return self.links.reshape(len(self.sizes), -1, len(self.sizes))

    @property
    def means(self) -> Array:
        return self.sums / np.maximum(self.sizes, 1e-9)[:, None]

    @property
    def variance(self) -> float:
        """The variance of one coordinate about its cluster's mean, pooled over all of both."""
        within = self.squares - np.vdot(self.means, self.sums)
        return max(float(within / max(self.sizes.sum() * self.sums.shape[1], 1)), _LEAST_VARIANCE)

    @property
    def connectivity(self) -> Array:
        """Pi = W'AW: the mean weight between a node of one cluster and a node of another."""
        sizes = np.maximum(self.sizes, 1)
        return self.weights / np.outer(sizes, sizes)


class Rule(NamedTuple):
    """The score of each cluster, as a function of a node's features x and neighbour sums e = AQ.

    score = linear e + quadratic e^2 + slopes x + bias: a log-probability, up to a constant.
    """

    linear: Array
    quadratic: Array | None
    slopes: Array
    bias: Array
    cuts: Array | None
    """The layers in which e counts edges, or None if it adds their true weights."""


class Model(NamedTuple):
    """The degree-corrected model."""

    proportions: Array
    affinity: Array
    """omega, (clusters, layers, clusters): the edges seen over those that the degrees predict."""
    means: Array
    variance: float

    @classmethod
    def estimate(cls, statistics: Statistics) -> "Model":
        # One imagined edge for each cluster keeps an empty block or cluster finite.
        links = statistics.layered_links + 1 / statistics.links.shape[1]
        degrees, sizes = links.sum(axis=(1, 2)), statistics.sizes
        affinity = links * (degrees.sum() / np.outer(degrees, degrees))[:, None]
        proportions = (sizes + 1) / (sizes.sum() + len(sizes))
        return cls(proportions, affinity, statistics.means, statistics.variance)

    def rule(self, cuts: Array) -> Rule:
        """The term in the node's degree is left out: it is the same for every cluster."""
        linear = np.log(self.affinity).reshape(len(self.proportions), -1)
        slopes, bias = _gaussian_terms(self.means, self.variance)
        return _rule(linear, None, slopes, bias + np.log(self.proportions), cuts)

    def objective(self, statistics: Statistics) -> float:
        """Return F, the variational bound on the log-likelihood, up to a constant."""
        links = statistics.layered_links
        degrees = links.sum(axis=(1, 2))
        if not (total := degrees.sum()):
            return self.feature_objective(statistics)
        # This is 1 on the graph that the model was estimated from.
        expected = degrees @ self.affinity.sum(axis=1) @ degrees / total**2
        graph = np.vdot(links, np.log(self.affinity)) - total * np.log(expected)
        return float(graph) / 2 + self.feature_objective(statistics)

    def feature_objective(self, statistics: Statistics) -> float:
        """Return F as if there were no graph."""
        sizes, means = statistics.sizes, self.means
        residual = statistics.squares + np.vdot(means, sizes[:, None] * means - 2 * statistics.sums)
        gaussian = max(residual, 0) / self.variance
        gaussian += sizes.sum() * means.shape[1] * np.log(self.variance)
        return float(sizes @ np.log(self.proportions) + statistics.entropy - gaussian / 2)


def least_squares_rule(method: Method, statistics: Statistics, weights: Weights) -> Rule:
    """Return minus half of sum_l S_kl (a_l - Pi_kl)^2 + |x - mu_k|^2 / sigma^2, for a = e / n."""
    sizes, connectivity = np.maximum(statistics.sizes, 1), statistics.connectivity
    if method == "ir-lss":
        connectivity = _pooled(connectivity, sizes)
    variances = _entry_variances(connectivity, statistics, weights)
    if method == "ir-ls":
        precision = sizes / variances
    elif method == "sir-ls":
        precision = np.full_like(variances, sizes.min() / variances.max())
    else:
        slope = _log_odds_slope(variances[0, 0], variances[0, -1], binary=not len(weights.cuts))
        precision = np.full_like(variances, sizes.mean() * slope)
    slopes, bias = _gaussian_terms(statistics.means, statistics.variance)
    bias -= (precision * connectivity**2).sum(axis=1) / 2
    bias[statistics.sizes == 0] = _NEVER
    return _rule(precision * connectivity / sizes, -precision / sizes**2 / 2, slopes, bias, None)


def _pooled(connectivity: Array, sizes: Array) -> Array:
    """Return the matrix with one value p on its diagonal, and one value q off it."""
    pairs, inside = np.outer(sizes, sizes), np.eye(len(sizes), dtype=bool)
    p, q = ((connectivity * pairs)[at].sum() / max(pairs[at].sum(), 1) for at in (inside, ~inside))
    return np.where(inside, p, q)


def _entry_variances(connectivity: Array, statistics: Statistics, weights: Weights) -> Array:
    """Return the variance of an entry of A in each block. With no weights, that is Pi."""
    sizes = np.maximum(statistics.sizes, 1)
    if (weights.cuts <= 0).any() or connectivity.min() < 0:
        # Signed weights cancel in the mean, which then says nothing of their spread.
        density = np.full_like(connectivity, statistics.links.sum() / sizes.sum() ** 2)
    else:
        density = connectivity / weights.mean_size
    return weights.mean_square * np.where(density > 0, density, 1 / sizes.sum() ** 2)


def _log_odds_slope(p: float, q: float, *, binary: bool) -> float:
    """Return log(p(1-q) / (q(1-p))) / (p-q), or its limit, or its Poisson form for weights."""
    if binary and max(p, q) < 1:
        return _log_odds_slope(p, q, binary=False) + _log_odds_slope(1 - p, 1 - q, binary=False)
    return 1 / p if abs(p - q) < 1e-9 * p else float(np.log(p / q) / (p - q))


def _gaussian_terms(means: Array, variance: float) -> tuple[Array, Array]:
    return means / variance, -np.square(means).sum(axis=1) / (2 * variance)


def _rule(
    linear: Array, quadratic: Array | None, slopes: Array, bias: Array, cuts: Array | None
) -> Rule:
    """Return the rule in float32."""
    linear, slopes, bias = (term.astype(np.float32) for term in (linear, slopes, bias))
    return Rule(
        linear, quadratic if quadratic is None else quadratic.astype(np.float32), slopes, bias, cuts
    )


def signal_to_noise(statistics: Statistics, *, with_graph: bool) -> tuple[float, float]:
    """Return the graph's ratio and the features', for the pair of clusters with the least sum.

    For clusters k and j they are sum_l n_l (sqrt Pi_kl - sqrt Pi_jl)^2 / 2, added over the layers,
    and |mu_k - mu_j|^2 / (8 sigma^2).
    """
    if len(statistics.sizes) == 1:
        return 0.0, 0.0
    graph = _squared_gaps(np.sqrt(statistics.links / np.maximum(statistics.sizes, 1)[:, None])) / 2
    graph *= with_graph
    features = _squared_gaps(statistics.means) / (8 * statistics.variance)
    total = graph + features
    np.fill_diagonal(total, np.inf)
    hardest = total.argmin()
    return float(graph.flat[hardest]), float(features.flat[hardest])


def _squared_gaps(points: Array) -> Array:
    products = points @ points.T
    return np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0)
