"""The parameters of mixtures, and the statistics that they are estimated from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import get_lapack_funcs

from scaleclust.core.arrays import Array, bounds_of, spans
from scaleclust.engines.mixture.models import Model

TINY = 1e-100
_MOST_BATCHED_COLUMNS = 16
"""With more, a call for each triangle costs less than one that takes them for full matrices."""


@dataclass(frozen=True)
class Mixtures:
    """One or more mixtures of one model, with their components end to end.

    A search fits hundreds of small mixtures. Side by side, they share every NumPy call.
    """

    model: Model
    sizes: Array
    """Each mixture's number of components."""
    weights: Array
    means: Array
    covariances: Array
    """(components, columns, columns), or (components, columns) for a diagonal model."""
    noise_weights: Array
    """Each mixture's share of uniform noise."""
    axes: Array
    """For EVE and VVE, each mixture's common axes as rows. Otherwise (mixtures, 0, 0)."""

    @cached_property
    def bounds(self) -> Array:
        return bounds_of(self.sizes)

    @property
    def variances(self) -> Array:
        return diagonals(self.covariances)

    @cached_property
    def whiteners(self) -> Array:
        """Lower-triangular U with U'U the inverse covariance, or its diagonal."""
        if self.model.is_diagonal:
            return self.covariances**-0.5
        if not self.model.is_proportional:
            return _whiteners(self.covariances)
        return (
            _whiteners(self.covariances[self.bounds[:-1]]).repeat(self.sizes, axis=0)
            * (self.narrowings[:, None, None])
        )

    @cached_property
    def narrowings(self) -> Array:
        """For a proportional model, each whitener over that of its mixture's first component."""
        firsts = self.variances[self.bounds[:-1], 0].repeat(self.sizes)
        return np.sqrt(firsts / self.variances[:, 0])

    @cached_property
    def precision_diagonals(self) -> Array:
        if self.model.is_diagonal:
            return self.precisions
        return np.einsum("kij,kij->kj", self.whiteners, self.whiteners)

    @cached_property
    def precisions(self) -> Array:
        whiteners = self.whiteners
        return whiteners**2 if self.model.is_diagonal else whiteners.mT @ whiteners

    @property
    def log_peaks(self) -> Array:
        """The logarithm of each component's weight times its density at its mean."""
        log_scales = np.log(diagonals(self.whiteners) / np.sqrt(2 * np.pi))
        return np.log(self.weights) + log_scales.sum(axis=1)

    @classmethod
    def join(cls, parts: list["Mixtures"]) -> "Mixtures":
        names = ("sizes", "weights", "means", "covariances", "noise_weights", "axes")
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls(parts[0].model, *arrays)

    def split(self) -> list["Mixtures"]:
        return [self.take(index, span) for index, span in enumerate(spans(self.bounds))]

    def take(self, index: int, components: slice | Array) -> "Mixtures":
        """Return one mixture, made of these components. It keeps no other's arrays alive."""
        own = (self.weights, self.means, self.covariances)
        shared = (self.noise_weights, self.axes)
        return Mixtures(
            self.model,
            self.sizes[[index]],
            *(values[components].copy() for values in own),
            *(values[[index]] for values in shared),
        )


@dataclass(frozen=True)
class Moments:
    """Each component's weighted count, mean, and scatter about that mean (or its diagonal)."""

    counts: Array
    means: Array
    scatters: Array

    @classmethod
    def about(cls, origins: Array | float, counts: Array, sums: Array, squares: Array) -> "Moments":
        """Convert sums of powers of (row - origin)."""
        shifts = sums / np.maximum(counts, TINY)[:, None]
        return cls(counts, origins + shifts, squares - _products(sums, shifts, squares.ndim))

    def __add__(self, other: "Moments") -> "Moments":
        """Pool by Chan's formula, which never subtracts large sums."""
        counts, gaps = self.counts + other.counts, other.means - self.means
        shifts = gaps * (other.counts / np.maximum(counts, TINY))[:, None]
        between = _products(gaps, self.counts[:, None] * shifts, self.scatters.ndim)
        return Moments(counts, self.means + shifts, self.scatters + other.scatters + between)

    @classmethod
    def join(cls, parts: list["Moments"]) -> "Moments":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def diagonal(self) -> "Moments":
        return replace(self, scatters=diagonals(self.scatters))


def _whiteners(covariances: Array) -> Array:
    # Pivoting must not depend on the columns' units.
    scales = diagonals(covariances) ** -0.5
    factors = np.linalg.cholesky(covariances * outer(scales, scales))
    if scales.shape[1] <= _MOST_BATCHED_COLUMNS:
        return np.linalg.inv(factors) * scales[:, None]
    (invert,) = get_lapack_funcs(("trtri",), (factors,))
    return np.stack([invert(factor.T)[0].T for factor in factors]) * scales[:, None]


def diagonals(matrices: Array) -> Array:
    """Return the diagonal of each matrix, unless that is all there is."""
    return matrices if matrices.ndim == 2 else matrices.diagonal(axis1=1, axis2=2)


def outer(left: Array, right: Array) -> Array:
    return left[:, :, None] * right[:, None, :]


def _products(left: Array, right: Array, ndim: int) -> Array:
    return left * right if ndim == 2 else outer(left, right)
