"""Fitting the preprocessing, in a few passes over all rows."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from scaleclust.core.arrays import Array, Matrix, generator, stack
from scaleclust.core.errors import ParameterError
from scaleclust.core.events import advance
from scaleclust.preprocessing.fence import Fence
from scaleclust.preprocessing.parameters import PreprocessingParameters
from scaleclust.preprocessing.transform import Transform, centred_product
from scaleclust.runtime import Blocks, Rows, Runtime

_EXACT_COLUMNS = 1024
"""Up to here, one pass for the whole covariance is cheaper than several for a few directions."""
_POWER_PASSES, _SPARE_AXES = 6, 16
_WORKING_COPIES = 5
_SAMPLE_ROWS, _SAMPLE_VALUES = (256, 2048), 2**20


class _Columns(NamedTuple):
    count: int
    mean: Array
    squares: Array
    """The sum of squared deviations from the mean."""

    def __or__(self, other: "_Columns") -> "_Columns":
        """Chan's update, which loses no digits far from the origin."""
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap**2 * (self.count * other.count / count)
        return _Columns(
            count, self.mean + gap * (other.count / count), self.squares + other.squares + between
        )


def fit_transform(runtime: Runtime, rows: Rows, asked: PreprocessingParameters) -> Transform:
    first = Transform([{"step": "normalize"}] * asked.normalize)
    if not (asked.standardize or asked.pca):
        return first
    if asked.pca and asked.pca > min(rows.n_columns, rows.n_rows):
        raise ParameterError(
            f"pca is {asked.pca}, but X has {rows.n_rows} sample(s) and {rows.n_columns} "
            "feature(s). Ask for fewer components."
        )
    return runtime.checkpoint("preprocessing", partial(_fit, runtime, rows, first, asked))


def _fit(
    runtime: Runtime, rows: Rows, first: Transform, asked: PreprocessingParameters
) -> Transform:
    blocks, steps, scale = rows.blocks.apply(first), list(first.steps), np.empty(0)
    with runtime.stage("column scales", rows.n_rows):
        columns, sample, extremes = _surveyed(runtime, blocks, rows)
    fence = Fence.fit(sample, by_column=asked.standardize)
    if fence.is_far(extremes).any():
        # One far row would flatten its columns, or take an axis and the others' digits.
        blocks = blocks.apply(fence.inside)
        with runtime.stage("column scales", rows.n_rows):
            parts = runtime.stream(_columns, blocks, each_bytes=16 * rows.n_columns)
            columns = reduce(_Columns.__or__, (part for part in parts if part.count))
    variances = columns.squares / columns.count
    if asked.standardize:
        # A column that varies by no more than rounding is constant.
        varies = np.sqrt(variances) > 4 * np.finfo(rows.dtype).eps * abs(columns.mean)
        scale = np.where(varies, variances, 1) ** -0.5
        steps.append({"step": "standardize"})
        variances = variances * scale**2
    if not asked.pca:
        return Transform(steps, np.empty(0) if rows.is_sparse else columns.mean, scale)
    with runtime.stage("principal axes"):
        axes, explained = _principal_axes(runtime, blocks, rows, (columns.mean, scale), asked)
    share = float(explained.sum() / columns.count / (variances.sum() or 1))
    steps.append({"step": "pca", "components": asked.pca, "explained_variance": share})
    return Transform(steps, columns.mean, scale, axes)


def _surveyed(runtime: Runtime, blocks: Blocks, rows: Rows) -> tuple[_Columns, Matrix, Matrix]:
    """Return the columns' moments, a sample, and rows that are far if any of their block's are."""
    size = np.clip(_SAMPLE_VALUES // max(rows.values_per_row, 1), *_SAMPLE_ROWS)
    step = max(int(rows.n_rows // size), 1)
    found = runtime.stream(_survey, blocks, rows.starts, step, each_bytes=40 * rows.n_columns)
    total, samples, extremes = None, [], []
    for columns, sample, extreme in found:
        total = columns if total is None else total | columns
        samples.append(sample)
        extremes.append(extreme)
    assert total is not None
    return total, stack(samples), stack(extremes)


def _survey(block: Any, start: int, step: int) -> tuple[_Columns, Matrix, Matrix]:
    if sparse.issparse(block):
        extremes = block[[block.astype(np.float64).power(2).sum(axis=1).argmax()]]
    else:
        extremes = np.stack([block.min(axis=0), block.max(axis=0)])
    return _columns(block), block[np.arange(-start % step, block.shape[0], step)], extremes


def _columns(block: Any) -> _Columns:
    count, width = block.shape
    advance(rows=count)
    if not count:
        return _Columns(0, np.zeros(width), np.zeros(width))
    if not sparse.issparse(block):
        mean = block.mean(axis=0, dtype=np.float64)
        deviations = block - mean
        return _Columns(count, mean, np.einsum("ij,ij->j", deviations, deviations))
    mean = np.bincount(block.indices, block.data, width) / count
    zeros = count - np.bincount(block.indices, minlength=width)
    stored = np.bincount(block.indices, (block.data - mean[block.indices]) ** 2, width)
    return _Columns(count, mean, stored + zeros * mean**2)


def _principal_axes(
    runtime: Runtime,
    blocks: Blocks,
    rows: Rows,
    frame: tuple[Array, Array],
    asked: PreprocessingParameters,
) -> tuple[Array, Array]:
    """Return the leading eigenvectors and eigenvalues of the scatter matrix."""
    (centre, scale), n_columns, wanted = frame, rows.n_columns, asked.pca or 1
    scale = (scale if len(scale) else np.ones(n_columns))[:, None]
    width = n_columns if n_columns <= _EXACT_COLUMNS else min(2 * wanted + _SPARE_AXES, n_columns)
    nbytes = 8 * n_columns * width
    runtime.require(_WORKING_COPIES * nbytes, f"PCA of {n_columns:,} columns", "Keep fewer.")

    def scatter_times(directions: Array | None) -> Array:
        return runtime.sum(_scatter, blocks, centre, directions, each_bytes=nbytes)

    if width == n_columns and not rows.is_sparse:
        values, axes = linalg.eigh(scatter_times(None) * scale * scale.T)
    else:
        # Subspace iteration, which one pass settles if the subspace is all there is.
        image = generator(asked.seed, "pca").standard_normal((n_columns, width))
        for _ in range(1 if width == n_columns else _POWER_PASSES):
            basis = linalg.qr(image, mode="economic")[0]
            image = scale * scatter_times(scale * basis)
        values, rotation = linalg.eigh(basis.T @ image)
        axes = basis @ rotation
    axes = axes[:, ::-1][:, :wanted]
    return axes * np.sign(axes[abs(axes).argmax(axis=0), np.arange(wanted)]), values[::-1][:wanted]


def _scatter(block: Any, centre: Array, directions: Array | None) -> Array:
    advance(rows=block.shape[0])
    if sparse.issparse(block) and directions is not None:
        along = centred_product(block, centre, directions).astype(np.float64)
        return block.T @ along - np.outer(centre, along.sum(axis=0))
    centred = block - centre
    return centred.T @ (centred if directions is None else centred @ directions)
