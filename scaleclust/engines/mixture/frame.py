"""The columns that a mixture is fitted to, their origin, and the least variance of each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
from scipy import linalg

from scaleclust.core.arrays import Array, Matrix, even_bounds, spans
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.engines.mixture.samples import Sample
from scaleclust.runtime import Blocks, Rows, Runtime

_PIECE_VALUES = 2**21
_MOST_LEVELS = 20
_LEAST_REPEATS = 10
_FLAT_FLOORS = 4
_WIDEST_RANK_TEST = 1500
_LEAST_RELATIVE_WIDTH = 1e-6
_WIDTH_RANGE = (1e-60, 1e60)
_FLOAT32_WIDTH_RANGE = (1e-7, 1e12)
_FLOAT32_LEAST_ROWS = 4096


@dataclass(frozen=True)
class Frame:
    """Constant columns, and columns that the others determine, are left out of the fit.

    Along them every component would have no variance and an unbounded likelihood.
    """

    columns: Array
    origin: Array
    """A point amid the rows, in all columns. The mixtures' means are relative to it."""
    floor: Array
    """For each fitted column, a variance that is negligible. It is added to every estimate."""
    blur: Array
    """For each fitted column of few distinct values, a sixth of its squared step; else 0.

    The fit is that to values spread in a triangle up to their neighbours. Otherwise a component
    could gain without bound by sitting on one value. An even spread over one step is too narrow:
    two components would still fit an independent binary column better than one.
    """
    box: Array
    """The least and the greatest value of every column. Noise is uniform in between."""
    allows_float32: bool = False
    dependent: Array = field(default_factory=lambda: np.empty(0, np.int64))
    loadings: Array = field(default_factory=lambda: np.empty(0))
    """Relative to the origin, the `dependent` columns are (1, fitted columns) @ loadings."""

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diff(self.box[:, self.columns], axis=0)).sum())

    @property
    def added_variance(self) -> Array:
        return self.floor + self.blur

    @property
    def centre(self) -> Array:
        return self.origin[self.columns]

    def select(self, block: Matrix) -> Array:
        """Return the fitted columns, dense."""
        if len(self.columns) < block.shape[1]:
            block = block[:, self.columns]
        return np.ascontiguousarray(block if isinstance(block, np.ndarray) else block.toarray())

    def pieces(self, block: Matrix) -> Iterator[tuple[slice, Array]]:
        """Yield the fitted columns of a block, a few megabytes at a time."""
        height = max(_PIECE_VALUES // len(self.columns), 1)
        for span in spans(even_bounds(block.shape[0], height)):
            yield span, self.select(block[span])
            advance(rows=span.stop - span.start)


def survey(
    runtime: Runtime,
    rows: Rows,
    weights: Blocks,
    sample: Sample,
    regularization: float,
    *,
    with_box: bool,
) -> Frame:
    """Find the origin, the floor and the columns that vary. A sample mostly settles them."""
    ordered = np.sort(sample.rows, axis=0).astype(np.float64)
    origin, low, high = ordered[len(ordered) // 2], ordered[0], ordered[-1]
    if with_box or (low == high).any():
        for least, most in runtime.stream(_extremes, rows.blocks, weights):
            low, high = np.minimum(low, least), np.maximum(high, most)
    (columns,) = np.nonzero(low < high)
    if not len(columns):
        # All rows are the same. One column of nominal width stands in.
        columns, high = np.arange(1), low + np.maximum(np.abs(low), 1)
    widths, steps = _spacing(ordered[:, columns], (high - low)[columns], sample.weight)
    # Embeddings have dead columns, which hold only rounding errors but for a few rows.
    # Those count as rounded to a step, so that a cluster that lies flat there has not collapsed.
    least = _LEAST_RELATIVE_WIDTH * np.minimum((high - low)[columns], np.median(widths))
    widths, steps = np.maximum(widths, least), np.maximum(steps, least * (widths < least))
    if widths.min() < _WIDTH_RANGE[0] or (high - low).max() > _WIDTH_RANGE[1]:
        raise InputError(
            f"The columns vary by {widths.min():.1g} to {(high - low).max():.1g}, which is too "
            "extreme for their variances to be computed. Rescale them."
        )
    rounding = np.spacing(origin[columns].astype(rows.dtype)).astype(np.float64) ** 2 / 12
    is_moderate = _FLOAT32_WIDTH_RANGE[0] < widths.min() and widths.max() < _FLOAT32_WIDTH_RANGE[1]
    return Frame(
        columns,
        origin,
        regularization * widths**2 + rounding,
        steps**2 / 6,
        np.stack([low, high]),
        bool(is_moderate and rows.dtype == np.float32 and rows.n_rows > _FLOAT32_LEAST_ROWS),
    )


def _spacing(ordered: Array, ranges: Array, n_rows: float) -> tuple[Array, Array]:
    """Return each column's local width, and its least step if it has few distinct values.

    The local width is what a column would span if all gaps between its values were typical. For
    one Gaussian that is about its standard deviation. Unlike that, it ignores outliers and
    the distance between clusters, so the floor stays far below the width of a tight cluster.
    """
    gaps = np.sort(np.diff(ordered, axis=0, prepend=ordered[:1]), axis=0)
    n_gaps = np.count_nonzero(gaps, axis=0)
    typical = gaps[len(gaps) - 1 - n_gaps // 2, np.arange(gaps.shape[1])]
    least = np.where(gaps > 0, gaps, ranges).min(axis=0)
    is_coarse = n_gaps + 1 <= min(_MOST_LEVELS, n_rows / _LEAST_REPEATS)
    return np.where(n_gaps > 0, typical * n_gaps, ranges) / 2, least * is_coarse


def _extremes(block: Matrix, weights: Array | None) -> tuple[Array | float, Array | float]:
    advance(rows=block.shape[0])
    block = block if weights is None else block[weights > 0]
    if not block.shape[0]:
        return np.inf, -np.inf
    if isinstance(block, np.ndarray):
        return block.min(axis=0), block.max(axis=0)
    return block.min(axis=0).toarray().ravel(), block.max(axis=0).toarray().ravel()


def without_dependent_columns(
    runtime: Runtime, rows: Rows, weights: Blocks, sample: Array, frame: Frame
) -> Frame:
    """Leave out as many columns as there are directions in which the rows are flat."""
    n_columns = len(frame.columns)
    if not 1 < n_columns <= min(len(sample) - 1, _WIDEST_RANK_TEST):
        return frame
    factor = _factor(sample, None, frame)
    if _rank(factor) < n_columns:
        factors = runtime.stream(_factor, rows.blocks, weights, frame)
        factor = reduce(_stacked_factor, factors)
    if (rank := max(_rank(factor), 1)) == n_columns:
        return frame
    order = linalg.qr(factor[1:, 1:], mode="r", pivoting=True)[1]
    kept, dropped = np.sort(order[:rank]), np.sort(order[rank:])
    factor = factor * np.append(1, np.sqrt(frame.floor))
    basis, triangle = np.linalg.qr(factor[:, np.append(0, kept + 1)])
    return replace(
        frame,
        columns=frame.columns[kept],
        floor=frame.floor[kept],
        blur=frame.blur[kept],
        dependent=frame.columns[dropped],
        loadings=linalg.solve_triangular(triangle, basis.T @ factor[:, dropped + 1]),
    )


def _factor(block: Matrix, weights: Array | None, frame: Frame) -> Array:
    """Return R of the QR decomposition of (1, rows), in units of the floor.

    A covariance would square the condition, and lose a thin direction beside a far outlier.
    """
    factor = np.empty((0, len(frame.columns) + 1))
    for _, piece in frame.pieces(block if weights is None else block[weights > 0]):
        scaled = (piece - frame.centre) / np.sqrt(frame.floor)
        factor = _stacked_factor(factor, np.c_[np.ones(len(scaled)), scaled])
    return factor


def _stacked_factor(upper: Array, lower: Array) -> Array:
    return np.asarray(np.linalg.qr(np.concatenate([upper, lower]), mode="r"))


def _rank(factor: Array) -> int:
    deviations = linalg.svdvals(factor[1:, 1:] / factor[0, 0])
    return int(np.count_nonzero(deviations**2 > _FLAT_FLOORS))
