"""The class-conditioned likelihood of a subset's features.

Each class has a mixture of two Gaussians, and one more describes subsets of mixed classes. Bayes'
rule turns them into P(all of class l | features), which can be compared between subsets.
"""

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.local_structure.shape_kernels import Densities, fill_products
from scaleclust.kernels.transcendental import LEAST_LOG

_LEAST_VARIANCE = 1e-6
_RIDGE = 1e-3
_PRIOR_SUBSETS = 10
_NEGLIGIBLE_WEIGHT = 1e-4
_EM_STEPS = 6
_ADAM_STEPS, _ADAM_BATCH, _ADAM_RATE = 600, 1024, 0.01


def whitening_of(features: Array) -> tuple[Array, Array]:
    """Return the centre and the symmetric matrix that give features a unit covariance."""
    variances, axes = np.linalg.eigh(np.cov(features, bias=True))
    whitening = axes / np.sqrt(np.maximum(variances, 0) + _LEAST_VARIANCE) @ axes.T
    return features.mean(axis=1, dtype=np.float64).astype(np.float32), whitening.astype(np.float32)


def fit_likelihood(features: Array, weights: Array) -> Densities:
    """Fit a mixture for each row of `weights`: each class, then the mixed subsets."""
    centre, whitening = whitening_of(features)
    terms, mixtures = _quadratic_terms(features, centre, whitening), []
    for weight in weights:
        (used,) = np.nonzero(weight > _NEGLIGIBLE_WEIGHT)
        mixtures.append(_fit_mixture(terms[:, used], weight[used], len(features)))
    return Densities(centre, whitening, np.stack(mixtures, axis=1))


def refined(
    likelihood: Densities, features: Array, tags: Array, rng: np.random.Generator
) -> Densities:
    """Raise the conditional likelihood of the tags by Adam, which costs nothing at inference."""
    terms = np.ascontiguousarray(_quadratic_terms(features, *likelihood[:2]).T)
    coefficients = likelihood.coefficients.copy()
    mean, power = np.zeros_like(coefficients), np.zeros_like(coefficients)
    columns = np.arange(min(_ADAM_BATCH, len(tags)))
    # A small example gets as many passes over its subsets as a large one, and so fewer steps.
    n_steps = min(_ADAM_STEPS, len(tags) // 100)
    for step in range(1, n_steps + 1):
        batch = rng.integers(len(tags), size=len(columns))
        chosen = np.take(terms, batch, axis=0)
        densities = _relative_densities(coefficients, chosen.T)
        own = densities[:, tags[batch], columns]
        densities /= -densities.sum(axis=(0, 1))
        densities[:, tags[batch], columns] += own / own.sum(axis=0)
        gradient = densities @ chosen
        mean += 0.1 * (gradient - mean)
        power += 0.001 * (gradient**2 - power)
        rate = _ADAM_RATE * (1 - step / n_steps) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        coefficients += rate * mean / (np.sqrt(power) + 1e-3)
    return likelihood._replace(coefficients=coefficients)


def log_densities(likelihood: Densities, features: Array) -> Array:
    """Return (Gaussians, subsets), up to a shared constant. `refined` spoils them as densities."""
    terms = _quadratic_terms(features, likelihood.centre, likelihood.whitening)
    return likelihood.coefficients.reshape(-1, len(terms)) @ terms


def _quadratic_terms(features: Array, centre: Array, whitening: Array) -> Array:
    """Return 1, each whitened feature, and each product of two, as rows."""
    size, count = features.shape
    terms = np.ones(((size + 1) * (size + 2) // 2, count), np.float32)
    terms[1 : 1 + size] = whitening @ (features - centre[:, None])
    fill_products(terms, size)
    return terms


def _relative_densities(coefficients: Array, terms: Array) -> Array:
    """Return each Gaussian's density over the largest, floored to keep clear of denormals."""
    logs = coefficients.reshape(-1, len(terms)) @ terms
    logs -= logs.max(axis=0)
    np.exp(np.maximum(logs, LEAST_LOG, out=logs), out=logs)
    return logs.reshape(*coefficients.shape[:-1], terms.shape[1])


def _fit_mixture(terms: Array, weight: Array, size: int) -> Array:
    """Split one Gaussian across its longest axis, and run EM on the halves. Nothing is random."""
    _, (mean,), (covariance,) = _moments(terms, weight[None], size)
    axis = np.linalg.eigh(covariance)[1][:, -1]
    side = np.tanh(axis @ terms[1 : 1 + size] - axis @ mean)
    shares = np.stack([weight * (1 + side), weight * (1 - side)], dtype=np.float32) / 2
    for _ in range(_EM_STEPS):
        shares = _relative_densities(_coefficients(*_moments(terms, shares, size)), terms)
        shares *= weight / shares.sum(axis=0)
    return _coefficients(*_moments(terms, shares, size))


def _moments(terms: Array, shares: Array, size: int) -> tuple[Array, Array, Array]:
    """Return each Gaussian's count, mean and covariance, drawn a little towards the whole's."""
    sums, (a, b) = (shares @ terms.T).astype(np.float64), np.triu_indices(size)
    counts = sums[:, 0] + 1e-3
    means, second = sums[:, 1 : 1 + size] / counts[:, None], np.empty((len(sums), size, size))
    second[:, a, b] = second[:, b, a] = sums[:, 1 + size :]
    scatter = second - counts[:, None, None] * means[:, :, None] * means[:, None, :]
    pooled = (scatter + _PRIOR_SUBSETS * np.eye(size)) / (counts + _PRIOR_SUBSETS)[:, None, None]
    return counts, means, pooled + _RIDGE * np.eye(size)


def _coefficients(counts: Array, means: Array, covariances: Array) -> Array:
    """Write log(count x Gaussian density), up to a shared constant, in the quadratic terms."""
    precisions, (a, b) = np.linalg.inv(covariances), np.triu_indices(means.shape[1])
    linear = np.einsum("gab,gb->ga", precisions, means)
    spread = np.linalg.slogdet(covariances)[1] + (linear * means).sum(axis=1)
    quadratic = -precisions[:, a, b] * np.where(a == b, 0.5, 1)
    return np.column_stack([np.log(counts) - spread / 2, linear, quadratic]).astype(np.float32)
