"""A fitted mixture as it is stored, and what it says about rows."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, even_bounds, generator, group_by, spans
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.densities import Densities, prepare
from scaleclust.engines.mixture.frame import Frame
from scaleclust.engines.mixture.mixtures import Mixtures
from scaleclust.engines.mixture.models import Model
from scaleclust.kernels.kmeans import lowest_scores
from scaleclust.neighbors.familiarity import Familiarity

_PIECE_VALUES = 2**21


@dataclass(frozen=True, kw_only=True)
class FittedMixture:
    code: str
    noise_weight: float
    weights: Array
    means: Array
    """(clusters, all columns)"""
    covariances: Array
    """Over the fitted columns: (clusters, fitted, fitted), or (clusters, fitted) if diagonal."""
    fitted_columns: Array
    blur: Array
    """See `Frame.blur`."""
    dependent_columns: Array
    loadings: Array
    """(fitted, dependent): how the dependent columns move with the fitted ones."""
    box: Array
    """(2, all columns): where the noise lies, if there is any."""
    head_starts: Array
    """Added to the log-densities for labelling. Zero but for a component that would win no row."""

    @classmethod
    def of(cls, mixture: Mixtures, frame: Frame) -> "FittedMixture":
        means = np.tile(frame.origin, (len(mixture.weights), 1))
        means[:, frame.columns] += mixture.means
        loadings = frame.loadings.reshape(1 + len(frame.columns), len(frame.dependent))
        means[:, frame.dependent] += loadings[0] + mixture.means @ loadings[1:]
        return cls(
            code=mixture.model.code,
            noise_weight=float(mixture.noise_weights[0]),
            weights=mixture.weights,
            means=means,
            covariances=mixture.covariances,
            fitted_columns=frame.columns,
            blur=frame.blur,
            dependent_columns=frame.dependent,
            loadings=loadings[1:],
            box=frame.box,
            head_starts=np.zeros(len(means)),
        )

    def arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in values.items() if isinstance(array, np.ndarray)}

    @property
    def n_outcomes(self) -> int:
        return len(self.weights) + (self.noise_weight > 0)

    def full_covariances(self) -> Array:
        """Return (clusters, all columns, all columns)."""
        count, d = self.means.shape
        full, fitted = np.zeros((count, d, d)), self.fitted_columns
        if self.covariances.ndim == 2:
            full[:, fitted, fitted] = self.covariances
        else:
            full[:, fitted[:, None], fitted] = self.covariances
        if len(dependent := self.dependent_columns):
            full[:, :, dependent] = full[:, :, fitted] @ self.loadings
            full[:, dependent] = self.loadings.T @ full[:, fitted]
        return full

    @cached_property
    def frame(self) -> Frame:
        origin = np.median(self.means, axis=0)
        return Frame(self.fitted_columns, origin, np.empty(0), self.blur, self.box)

    @cached_property
    def densities(self) -> Densities:
        mixture = Mixtures(
            Model(*self.code),
            np.array([len(self.weights)]),
            self.weights,
            self.means[:, self.fitted_columns] - self.frame.centre,
            self.covariances,
            np.array([self.noise_weight]),
            np.empty((1, 0, 0)),
        )
        return prepare(mixture, self.frame)

    def departures(self, block: Matrix) -> Array:
        """Return each row's squared distance from what the left-out columns held in training.

        Each is measured in a typical column's spread, or in its own if that is greater.
        """
        fitted, dependent = self.fitted_columns, self.dependent_columns
        squares, mean = np.zeros(block.shape[0]), self.means[0]
        if len(fitted) == len(mean):
            return squares
        pooled = np.average(self.covariances, axis=0, weights=self.weights)
        variances = pooled if pooled.ndim == 1 else pooled.diagonal()
        units = np.full(len(mean), np.median(variances))
        units[dependent] = np.maximum(units[dependent], variances @ self.loadings**2)
        units[fitted] = np.inf
        if sparse.issparse(block):
            # Columns that were always zero may be too many to make dense.
            is_unused = np.isfinite(units) & (mean == 0)
            is_unused[dependent] = False
            squares = sparse.csr_array(block, dtype=np.float64).power(2) @ (is_unused / units)
            units[is_unused] = np.inf
        (others,) = np.nonzero(np.isfinite(units))
        height = max(_PIECE_VALUES // (len(others) + len(fitted)), 1)
        for span in spans(even_bounds(len(squares), height)):
            offsets = block[span][:, others] - mean[others]
            if len(dependent):
                explained = (block[span][:, fitted] - mean[fitted]) @ self.loadings
                offsets[:, np.searchsorted(others, dependent)] -= explained
            squares[span] += offsets**2 @ (1 / units[others])
        return squares

    def scores(self, block: Matrix) -> Iterator[Array]:
        """Yield log(weight x density) as (outcomes, a few rows). Any noise is the last outcome."""
        for _, piece in self.frame.pieces(block):
            for _, scores in self.densities.tiles(piece):
                if self.noise_weight:
                    noise = np.full(scores.shape[1], self.densities.backgrounds[0])
                    scores = np.vstack([scores, noise])
                yield scores


def nearest_components(scores: Array, fitted: FittedMixture) -> tuple[Array, Array]:
    """Return each row's most probable Gaussian, and its squared Mahalanobis distance from it."""
    components, least = lowest_scores(-scores[: len(fitted.weights)])
    return components, 2 * np.maximum(fitted.densities.log_peaks[components] + least, 0)


def label_rows(
    block: Matrix, fitted: FittedMixture, threshold: float, familiarity: Familiarity | None = None
) -> tuple[Array, Array]:
    """Return each row's most probable component, or -1, and its probability times familiarity."""
    count, labels, confidence, squares = len(fitted.weights), [], [], []
    handicaps = -np.append(fitted.head_starts, 0)[: fitted.n_outcomes, None]
    for scores in fitted.scores(block):
        labels.append(lowest_scores(handicaps - scores)[0])
        if familiarity:
            squares.append(nearest_components(scores, fitted)[1])
        _normalise(scores)
        confidence.append(scores[labels[-1], np.arange(scores.shape[1])])
    best, probability = np.concatenate(labels), np.concatenate(confidence).astype(np.float32)
    best[(best == count) | (probability < threshold)] = -1
    if familiarity:
        # A row so far out that its distance overflows has no probability either.
        with np.errstate(over="ignore"):
            strangeness = np.log1p(np.concatenate(squares) + fitted.departures(block))
        probability = np.nan_to_num(probability * familiarity(strangeness))
    return best, probability


def probabilities(block: Matrix, fitted: FittedMixture) -> Array:
    result, start = np.empty((block.shape[0], fitted.n_outcomes)), 0
    for scores in fitted.scores(block):
        _normalise(scores)
        result[start : start + scores.shape[1]] = scores.T
        start += scores.shape[1]
    return result


def log_densities(block: Matrix, fitted: FittedMixture) -> Array:
    works = map(_normalise, fitted.scores(block))
    return np.concatenate([work[0] + np.log(work[1]) for work in works])


def _normalise(scores: Array) -> Array:
    """Turn scores into probabilities in place, and return the work array of `share_out`."""
    count, n_rows = scores.shape
    work, wins, sums = np.empty((4, n_rows)), np.zeros(count, np.int64), np.zeros(kernels.N_SUMS)
    kernels.share_out(scores, -np.inf, np.ones(n_rows), work, wins, sums)
    return work


def draw_labels(span: slice, fitted: FittedMixture, seed: int) -> Array:
    shares = np.append(fitted.noise_weight, fitted.weights)
    rng = generator(seed, "labels", span.start)
    return rng.choice(len(shares), span.stop - span.start, p=shares).astype(np.int32) - 1


def draw_rows(span: slice, fitted: FittedMixture, seed: int) -> Array:
    labels, rng = draw_labels(span, fitted, seed), generator(seed, "rows", span.start)
    columns = fitted.fitted_columns
    offsets = rng.standard_normal((len(labels), len(columns)))
    noise, *clusters = group_by(labels + 1, len(fitted.weights) + 1)
    for members, covariance in zip(clusters, fitted.covariances, strict=True):
        if covariance.ndim == 1:
            offsets[members] *= np.sqrt(covariance)
        else:
            offsets[members] = offsets[members] @ np.linalg.cholesky(covariance).T
    rows = fitted.means[labels]
    anywhere = rng.uniform(*fitted.box[:, columns], (len(noise), len(columns)))
    offsets[noise] = anywhere - fitted.means[-1, columns]
    rows[:, columns] += offsets
    rows[:, fitted.dependent_columns] += offsets @ fitted.loadings
    return rows
