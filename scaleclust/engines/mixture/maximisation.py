"""The M-step of all 14 models (Celeux and Govaert 1995), from the components' moments alone.

VEI, VEE, VEV, EVE and VVE have no closed form. They alternate between volumes, shapes and axes,
starting from the previous estimate, so the likelihood rises however early the loop stops.
"""

import numpy as np

from scaleclust.core.arrays import Array, bounds_of
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.mixtures import TINY, Mixtures, Moments, diagonals, outer
from scaleclust.engines.mixture.models import Model

STRAY_SHARE = 0.01
"""A component too small for a covariance is of stray rows if they are under this share of all."""
_INNER_STEPS = 50
_INNER_TOLERANCE = 1e-6
_RELATIVE_RIDGE = 1e-13


class _Groups:
    """Which mixture each component belongs to."""

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.bounds = sizes, bounds_of(sizes)

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.bounds[:-1])

    def spread(self, values: Array) -> Array:
        return values.repeat(self.sizes, axis=0)

    def pool(self, values: Array) -> Array:
        """Return, for each component, the total over its mixture."""
        return self.spread(self.total(values))


def first_estimate(
    model: Model,
    sizes: Array,
    moments: Moments,
    noise_counts: Array,
    floor: Array,
    inner_steps: int = _INNER_STEPS,
) -> Mixtures:
    """Estimate mixtures from the moments of partitions."""
    n_axes = len(floor) if model.shape + model.orientation == "VE" else 0
    axes = np.empty((len(sizes), 0, 0))
    if n_axes:
        axes = np.linalg.eigh(_Groups(sizes).total(moments.scatters))[1].mT.copy()
    unit = np.ones_like(moments.means) if model.is_diagonal else np.eye(len(floor))
    unit = np.broadcast_to(unit, moments.scatters.shape)
    blank = Mixtures(model, sizes, moments.counts, moments.means, unit, noise_counts, axes)
    return maximise(blank, moments, noise_counts, floor, inner_steps)


def maximise(
    previous: Mixtures,
    moments: Moments,
    noise_counts: Array,
    floor: Array,
    inner_steps: int = _INNER_STEPS,
) -> Mixtures:
    """Return the next estimate. `floor` is added to the variance of each column."""
    model, groups = previous.model, _Groups(previous.sizes)
    counts = np.maximum(moments.counts, TINY)
    scatters, degrees = _topped_up(model, groups, moments.scatters, counts)
    scatters = _regularised(scatters, degrees, floor)
    # The previous volumes start the loops. Only their ratios within a mixture matter.
    volumes = _geometric_means(diagonals(previous.whiteners)) ** -2
    step = _Covariances(model, groups, degrees, volumes, inner_steps)
    axes = previous.axes
    if model.is_diagonal:
        covariances = step.along_fixed_axes(scatters)
    elif axes.size:
        covariances, axes = step.along_common_axes(scatters, axes)
    elif model.shape != model.orientation:
        covariances = step.along_own_axes(scatters)
    else:
        covariances = step.proportional(scatters)
    totals = groups.total(counts) + noise_counts
    weights = counts / groups.spread(totals)
    return Mixtures(
        model, groups.sizes, weights, moments.means, covariances, noise_counts / totals, axes
    )


class _Covariances:
    """Each method maximises over the covariances for one way of orienting them."""

    def __init__(
        self, model: Model, groups: _Groups, counts: Array, volumes: Array, steps: int
    ) -> None:
        self.model, self.groups, self.counts = model, groups, counts
        self.volumes, self.steps = volumes, steps
        self.volume_steps = steps if model.volume + model.shape == "VE" else 1

    def along_fixed_axes(self, spreads: Array) -> Array:
        """Return the variances along given axes, from each component's scatter along them."""
        shapes = np.ones_like(spreads) if self.model.shape == "I" else spreads
        for _ in range(self.volume_steps):
            if self.model.shape == "E":
                shapes = self.groups.pool(spreads / self.volumes[:, None])
            shapes = shapes / _geometric_means(shapes)[:, None]
            if self._update_volumes((spreads / shapes).mean(axis=1)):
                break
        return self.volumes[:, None] * shapes

    def along_own_axes(self, scatters: Array) -> Array:
        """EEV and VEV: each component keeps the principal axes of its scatter."""
        # With the widest columns first, small eigenvalues survive columns of unlike units.
        order = np.argsort(-diagonals(scatters).sum(axis=0))
        spreads, axes = np.linalg.eigh(scatters[:, order[:, None], order])
        axes = axes[:, np.argsort(order)].mT
        least = diagonals(scatters).min(axis=1, keepdims=True) * _RELATIVE_RIDGE
        return _compose(axes, self.along_fixed_axes(np.maximum(np.abs(spreads), least)))

    def along_common_axes(self, scatters: Array, axes: Array) -> tuple[Array, Array]:
        """EVE and VVE: alternate with sweeps of plane rotations (Flury and Gautschi 1986)."""

        def estimate() -> Array:
            spreads = np.einsum("kij,kij->ki", images, self.groups.spread(axes))
            return self.along_fixed_axes(np.abs(spreads))

        axes, images = axes.copy(), self.groups.spread(axes) @ scatters
        variances = estimate()
        for _ in range(self.steps):
            kernels.rotate_axes(images, 1 / variances, self.groups.bounds, axes)
            before, variances = variances, estimate()
            if _has_settled(before, variances):
                break
        return _compose(self.groups.spread(axes), variances), axes

    def proportional(self, scatters: Array) -> Array:
        """EEE, VEE, EVV and VVV: shape and orientation go together, as one matrix."""
        if self.model.code == "VVV":
            return scatters / self.counts[:, None, None]
        if self.model.code == "EEE":
            return self.groups.pool(scatters) / self.groups.pool(self.counts)[:, None, None]
        if self.model.code == "EVV":
            sizes = _determinant_roots(scatters)
            self._update_volumes(sizes)
            return scatters * (self.volumes / sizes)[:, None, None]
        for _ in range(self.volume_steps):
            shapes = self.groups.total(scatters / self.volumes[:, None, None])
            shapes /= _determinant_roots(shapes)[:, None, None]
            traces = np.einsum("kij,kij->k", scatters, self.groups.spread(np.linalg.inv(shapes)))
            if self._update_volumes(traces / scatters.shape[1]):
                break
        return self.volumes[:, None, None] * self.groups.spread(shapes)

    def _update_volumes(self, sizes: Array) -> bool:
        """Take each scatter's size, measured by its shape, and return whether little changed."""
        before, pool = self.volumes, self.groups.pool
        is_shared = self.model.volume == "E"
        self.volumes = pool(sizes) / pool(self.counts) if is_shared else sizes / self.counts
        return self.volume_steps == 1 or _has_settled(before, self.volumes)


def _topped_up(
    model: Model, groups: _Groups, scatters: Array, counts: Array
) -> tuple[Array, Array]:
    """Lend a component of stray rows what it lacks for a covariance, from the pooled scatter.

    Otherwise one outlier would collapse every model with unequal covariances.
    """
    needed, totals = model.rows_per_component(scatters.shape[1]), groups.pool(counts)
    lent = np.maximum(needed - counts, 0) * (needed <= STRAY_SHARE * totals)
    if not lent.any():
        return scatters, counts
    return scatters + (groups.pool(scatters).T * (lent / totals)).T, counts + lent


def _regularised(scatters: Array, counts: Array, floor: Array) -> Array:
    """Return positive definite scatters."""
    ridges = counts[:, None] * floor + _RELATIVE_RIDGE * np.abs(diagonals(scatters))
    if scatters.ndim == 2:
        return np.abs(scatters) + ridges
    ridge_matrices = ridges[:, :, None] * np.eye(len(floor))
    ridged = (scatters + scatters.mT) / 2 + ridge_matrices
    try:
        np.linalg.cholesky(ridged - ridge_matrices / 2)
    except np.linalg.LinAlgError:
        # A component shrank too fast for the precision of this pass. The next will use more.
        widths = np.sqrt(np.abs(diagonals(scatters)) + ridges)
        units = outer(widths, widths)
        spreads, axes = np.linalg.eigh(scatters / units)
        return _compose(axes.mT, np.abs(spreads)) * units + ridge_matrices
    return ridged


def _compose(axes: Array, variances: Array) -> Array:
    """Return the covariances that have these axes, as rows, and these variances along them."""
    factors = axes * np.sqrt(variances)[:, :, None]
    covariances = factors.mT @ factors
    return covariances * (1 + _RELATIVE_RIDGE * np.eye(axes.shape[1]))


def _geometric_means(values: Array) -> Array:
    return np.exp(np.log(values).mean(axis=1))


def _determinant_roots(matrices: Array) -> Array:
    return _geometric_means(diagonals(np.linalg.cholesky(matrices))) ** 2


def _has_settled(before: Array, after: Array) -> bool:
    return bool(np.abs(after / before - 1).max() < _INNER_TOLERANCE)
