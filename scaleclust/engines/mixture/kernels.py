"""The inner loops. A tile holds rows as its columns, so that every loop runs along rows."""

import math

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.kernels.jit import inline_kernel, kernel, vector_kernel
from scaleclust.kernels.transcendental import exp, exp64, log64

PEAK, AMBIGUITY, NOISE, N_SUMS = range(4)
"""What `share_out` adds up: the log-density of each row's best component, minus the log of that
component's probability, and the probability of noise."""

# Shares that are too small to matter become zero, since subnormal products are slow.
_LEAST_LOG_SHARE = np.float32(-41)


@vector_kernel
def _exponentiate(line: Array, peaks: Array, totals: Array) -> None:
    if line.itemsize == 4:
        for row in range(len(line)):
            gap = np.float32(line[row] - peaks[row])
            share = exp(gap) if gap > _LEAST_LOG_SHARE else np.float32(0)
            line[row] = share
            totals[row] += share
    else:
        for row in range(len(line)):
            share = exp64(np.float64(line[row] - peaks[row]))
            line[row] = share
            totals[row] += share


@vector_kernel
def share_out(
    scores: Array, background: float, weights: Array, work: Array, wins: Array, sums: Array
) -> None:
    """Turn one mixture's log-densities (components, rows) into probabilities times weights.

    `background` is the log-density of noise. `wins` counts the rows in which each component is
    best. `work` (4, rows) is left holding each row's peak, then its density over that peak's.
    """
    peaks, totals, noise, scales = work[0], work[1], work[2], work[3]
    n_rows = scores.shape[1]
    for row in range(n_rows):
        peaks[row], noise[row], totals[row] = background, background, 0
    for component in range(len(scores)):
        line = scores[component]
        for row in range(n_rows):
            peaks[row] = line[row] if line[row] > peaks[row] else peaks[row]
    for component in range(len(scores)):
        _exponentiate(scores[component], peaks, totals)
    if background > -np.inf:
        _exponentiate(noise, peaks, totals)
        for row in range(n_rows):
            sums[NOISE] += weights[row] * noise[row] / totals[row]
    peak = ambiguity = 0.0
    for row in range(n_rows):
        scales[row] = weights[row] / totals[row]
        peak += np.float64(weights[row]) * peaks[row]
        ambiguity += weights[row] * log64(np.float64(totals[row]))
    sums[PEAK] += peak
    sums[AMBIGUITY] += ambiguity
    for component in range(len(scores)):
        line, won = scores[component], np.int32(0)
        for row in range(n_rows):
            won = np.int32(won + np.int32((line[row] == 1) & (weights[row] > 0)))
            line[row] *= scales[row]
        wins[component] += won


@kernel
def harden(shares: Array, weights: Array, work: Array) -> None:
    """After `share_out`, give each row wholly to its best component, or to none if noise is."""
    winning = work[3]
    for component in range(len(shares)):
        line = shares[component]
        for row in range(len(line)):
            has_won = line[row] == winning[row]
            line[row] = weights[row] if has_won else 0
            winning[row] = -1 if has_won else winning[row]


@kernel
def load_tile(rows: Array, origin: Array, tile: Array) -> None:
    """Write (rows - origin)' into the first columns of a tile."""
    for column in range(len(origin)):
        line, centre = tile[column], origin[column]
        for row in range(len(rows)):
            line[row] = rows[row, column] - centre


@vector_kernel
def expand(features: Array, n_columns: int) -> None:
    """Fill a tile (1, x, products), given x: with the squares, or with every x_i x_j, j <= i."""
    is_diagonal, slot = len(features) == 2 * n_columns + 1, n_columns + 1
    for first in range(1, n_columns + 1):
        for second in range(first if is_diagonal else 1, first + 1):
            product, left, right = features[slot], features[first], features[second]
            for row in range(len(product)):
                product[row] = left[row] * right[row]
            slot += 1


@kernel
def expanded_pass(
    data: tuple[Array, Array, Array],
    mixtures: tuple[Array, Array, Array],
    width: int,
    is_hard: bool,
    out: tuple[Array, Array, Array],
) -> None:
    """Run the E-step as two matrix products per tile of `width` rows."""
    (rows, weights, origin), (coefficients, bounds, backgrounds) = data, mixtures
    moments, wins, sums = out
    dtype, (n_components, n_features) = coefficients.dtype, coefficients.shape
    features, scores = np.ones((n_features, width), dtype), np.empty((n_components, width), dtype)
    tile_weights, work = np.empty(width, dtype), np.empty((4, width), dtype)
    tile_moments = np.empty((n_components, n_features), dtype)
    for start in range(0, len(rows), width):
        tile_rows = rows[start : start + width]
        for row in range(width):
            tile_weights[row] = weights[start + row] if row < len(tile_rows) else 0
        load_tile(tile_rows, origin, features[1:])
        expand(features, len(origin))
        np.dot(coefficients, features, scores)
        for index in range(len(backgrounds)):
            own = slice(bounds[index], bounds[index + 1])
            share_out(scores[own], backgrounds[index], tile_weights, work, wins[own], sums[index])
            if is_hard:
                harden(scores[own], tile_weights, work)
        np.dot(scores, features.T, tile_moments)
        for component in range(n_components):
            total, term = moments[component], tile_moments[component]
            for feature in range(n_features):
                total[feature] += term[feature]


@vector_kernel
def subtract_half_squares(tile: Array, offsets: Array, scores: Array) -> None:
    """Subtract |column - offsets|^2 / 2 from the score of each of a tile's columns."""
    for column in range(len(tile)):
        line, offset = tile[column], offsets[column]
        for row in range(len(line)):
            gap = line[row] - offset
            scores[row] -= np.float32(0.5) * gap * gap


@vector_kernel
def gather_members(rows: Array, mean: Array, shares: Array, least: float, out: Array) -> int:
    """Write sqrt(share) x (row - mean, 1) for the rows whose share is above `least`."""
    count = 0
    for row in range(len(rows)):
        if shares[row] > least:
            root, source, target = np.sqrt(shares[row]), rows[row], out[count]
            for column in range(len(mean)):
                target[column] = root * (source[column] - mean[column])
            target[len(mean)] = root
            count += 1
    return count


@inline_kernel
def _rotate(rows: Array, i: int, j: int, cos: float, sin: float) -> None:
    first, second = rows[i], rows[j]
    for index in range(len(first)):
        a, b = first[index], second[index]
        first[index], second[index] = cos * a + sin * b, cos * b - sin * a


@vector_kernel
def rotate_axes(images: Array, precisions: Array, bounds: Array, axes: Array) -> None:
    """Turn each pair of a mixture's axes to minimise sum(scatter along an axis x its precision).

    `images` are each component's axes @ scatter, and turn with the axes. Unlike the scatters in
    the basis of the axes, they change only by rows, which lie together in memory.
    """
    for index in range(len(axes)):
        components, own = range(bounds[index], bounds[index + 1]), axes[index]
        for i in range(axes.shape[1]):
            for j in range(i):
                even = odd = 0.0
                for k in components:
                    along_i = along_j = across = 0.0
                    for column in range(axes.shape[1]):
                        along_i += images[k, i, column] * own[i, column]
                        along_j += images[k, j, column] * own[j, column]
                        across += images[k, i, column] * own[j, column]
                    contrast = precisions[k, j] - precisions[k, i]
                    even += contrast * (along_i - along_j) / 2
                    odd += contrast * across
                angle = math.atan2(odd, even) / 2
                cos, sin = math.cos(angle), math.sin(angle)
                _rotate(own, i, j, cos, sin)
                for k in components:
                    _rotate(images[k], i, j, cos, sin)
