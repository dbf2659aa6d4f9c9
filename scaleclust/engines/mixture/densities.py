"""Two ways to evaluate many Gaussians on many rows, and the choice between them."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.frame import Frame
from scaleclust.engines.mixture.mixtures import Mixtures, Moments

_MOST_EXPANDED_COLUMNS = 40
_ROUNDING_ALLOWED = {np.float32: 2e-3, np.float64: 1e-7}
"""In one row's log-density. It averages out over the rows."""
_TILE_BYTES = 2**18
_PANEL = 32
_NEGLIGIBLE_SHARE = {np.float32: 1e-7, np.float64: 1e-13}


class Tally(NamedTuple):
    """What an E-step counts beside the moments."""

    wins: Array
    """For each component, the rows in which it is the most probable."""
    sums: Array
    """For each mixture, the sums of `kernels.share_out`."""


class Densities:
    """Mixtures, prepared for rows from which the frame's origin is still to be subtracted."""

    buffer_lines: int
    """The working values that `_scores` needs for each row."""

    def __init__(self, mixtures: Mixtures, frame: Frame, dtype: Any) -> None:
        self.mixtures, self.dtype, self.origin = mixtures, dtype, frame.centre
        self.log_peaks = mixtures.log_peaks - mixtures.precision_diagonals @ frame.blur / 2
        self.bounds, self.is_diagonal = mixtures.bounds, mixtures.model.is_diagonal
        with np.errstate(divide="ignore"):
            # With no noise the box may be flat, in a column that only a stray row varies.
            log_volume = frame.log_volume if mixtures.noise_weights.any() else 0.0
            self.backgrounds = np.log(mixtures.noise_weights) - log_volume

    def tiles(self, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Yield log(weight x density) for a few rows at a time, as (components, rows)."""
        widest = max(len(self.origin), int(self.bounds[-1]))
        height = int(np.clip(_TILE_BYTES // np.dtype(self.dtype).itemsize // widest, 64, 2048))
        # Dask's workers return large arrays to the system at once, so each new one faults afresh.
        buffer = np.empty(self.buffer_lines * min(height, len(rows)), self.dtype)
        for span in spans(even_bounds(len(rows), height)):
            lines = buffer[: self.buffer_lines * (span.stop - span.start)]
            yield span, self._scores(rows[span], lines.reshape(self.buffer_lines, -1))

    def moments(self, rows: Array, weights: Array, is_hard: bool) -> tuple[Moments, Tally]:
        """Run the E-step."""
        raise NotImplementedError

    def _scores(self, rows: Array, buffer: Array) -> Array:
        raise NotImplementedError

    def _blank_tally(self) -> Tally:
        sums = np.zeros((len(self.backgrounds), kernels.N_SUMS))
        return Tally(np.zeros(self.bounds[-1], np.int64), sums)


class Expanded(Densities):
    """A log-density is linear in the features (1, x, x x'), and the moments are their sums.

    So both halves of an E-step are matrix products. The terms cancel where a component is narrow
    for its distance from the origin.
    """

    def __init__(self, mixtures: Mixtures, frame: Frame, dtype: Any) -> None:
        super().__init__(mixtures, frame, dtype)
        means, precisions = mixtures.means, mixtures.precisions
        if self.is_diagonal:
            linear, quadratic = precisions * means, precisions / -2
        else:
            first, second, _ = _triangle(len(self.origin))
            linear = np.einsum("kij,kj->ki", precisions, means)
            quadratic = precisions[:, first, second] * np.where(first == second, -0.5, -1)
        constant = self.log_peaks - (linear * means).sum(axis=1) / 2
        self.exact = np.concatenate([constant[:, None], linear, quadratic], axis=1)
        self.buffer_lines = self.exact.shape[1]
        self.coefficients = np.ascontiguousarray(self.exact, dtype)

    def moments(self, rows: Array, weights: Array, is_hard: bool) -> tuple[Moments, Tally]:
        totals, tally, d = np.zeros(self.exact.shape), self._blank_tally(), len(self.origin)
        row_bytes = self.coefficients.itemsize * sum(self.exact.shape)
        width = min(int(np.clip(_TILE_BYTES // row_bytes // 64, 2, 8)) * 64, len(rows))
        kernels.expanded_pass(
            (_read_only(rows), _read_only(weights), self.origin.astype(self.dtype)),
            (self.coefficients, self.bounds, self.backgrounds),
            width,
            is_hard,
            (totals, *tally),
        )
        # Rounding the coefficients shifts every row alike, so it would not average out.
        shifts = ((self.exact - self.coefficients) * totals).sum(axis=1)
        tally.sums[:, kernels.PEAK] += np.add.reduceat(shifts, self.bounds[:-1])
        squares = totals[:, d + 1 :]
        squares = squares if self.is_diagonal else squares.take(_triangle(d)[2], axis=1)
        return Moments.about(0.0, totals[:, 0], totals[:, 1 : d + 1], squares), tally

    def _scores(self, rows: Array, buffer: Array) -> Array:
        buffer[0] = 1
        kernels.load_tile(_read_only(rows), self.origin.astype(self.dtype), buffer[1:])
        kernels.expand(buffer, len(self.origin))
        return self.coefficients @ buffer


class Whitened(Densities):
    """Whitens the rows for each component, and adds moments about that component's own mean.

    Nothing is squared before it is centred. Rows with no share in a component are skipped.
    """

    def __init__(self, mixtures: Mixtures, frame: Frame, dtype: Any) -> None:
        super().__init__(mixtures, frame, dtype)
        self.whiteners = mixtures.whiteners.astype(dtype)
        self.means = (self.origin + mixtures.means).astype(dtype)
        self.buffer_lines = 2 * len(self.origin)
        product = "ki,ki->ki" if self.is_diagonal else "kij,kj->ki"
        self.offsets = np.einsum(product, self.whiteners, mixtures.means).astype(dtype)

    def moments(self, rows: Array, weights: Array, is_hard: bool) -> tuple[Moments, Tally]:
        (n_components, d), tally = self.means.shape, self._blank_tally()
        totals = np.zeros((n_components, 2 if self.is_diagonal else d + 1, d + 1))
        height = max(16 * _TILE_BYTES // 4 // max(d, n_components), 64)
        for span in spans(even_bounds(len(rows), height)):
            part, part_weights = _read_only(rows[span]), weights[span].astype(self.dtype)
            shares = np.concatenate([scores for _, scores in self.tiles(part)], axis=1)
            work = np.empty((4, len(part)), self.dtype)
            for index, own in enumerate(spans(self.bounds)):
                counted = (tally.wins[own], tally.sums[index])
                kernels.share_out(
                    shares[own], self.backgrounds[index], part_weights, work, *counted
                )
                if is_hard:
                    kernels.harden(shares[own], part_weights, work)
            self._add_moments(part, shares, totals)
        squares = totals[:, 0, :d] if self.is_diagonal else totals[:, :d, :d]
        origins = self.means - self.origin
        return Moments.about(origins, totals[:, -1, d], totals[:, -1, :d], squares), tally

    def _add_moments(self, rows: Array, shares: Array, totals: Array) -> None:
        buffer = np.empty((len(rows), rows.shape[1] + 1), self.dtype)
        negligible = _NEGLIGIBLE_SHARE[self.dtype] * shares.max(axis=1).astype(np.float64)
        for mean, own, least, total in zip(
            self.means, shares, negligible.tolist(), totals, strict=True
        ):
            members = buffer[: kernels.gather_members(rows, mean, own, least, buffer)]
            if self.is_diagonal:
                total += np.einsum("ij,ij->j", members, members), members[:, -1] @ members
            else:
                total += members.T @ members

    def _scores(self, rows: Array, buffer: Array) -> Array:
        tile, whitened = buffer.reshape(2, len(self.origin), len(rows))
        kernels.load_tile(_read_only(rows), self.origin.astype(self.dtype), tile)
        scores = self.log_peaks.astype(self.dtype)[:, None].repeat(len(rows), axis=1)
        if not self.mixtures.model.is_proportional:
            for whitener, offsets, own in zip(self.whiteners, self.offsets, scores, strict=True):
                self._whiten(tile, whitener, whitened)
                kernels.subtract_half_squares(whitened, offsets, own)
            return scores
        # The rows are whitened once for each mixture, and only rescaled for each component.
        narrowings = self.mixtures.narrowings.astype(self.dtype)[:, None]
        offsets, halves = self.offsets / narrowings, np.zeros_like(scores)
        for own in spans(self.bounds):
            self._whiten(tile, self.whiteners[own.start], whitened)
            for component in range(own.start, own.stop):
                kernels.subtract_half_squares(whitened, offsets[component], halves[component])
        return scores + narrowings**2 * halves

    def _whiten(self, tile: Array, whitener: Array, out: Array) -> None:
        if self.is_diagonal:
            np.multiply(tile, whitener[:, None], out=out)
            return
        # Panels skip most of the zeros above the diagonal.
        for panel in spans(even_bounds(len(tile), _PANEL)):
            np.matmul(whitener[panel, : panel.stop], tile[: panel.stop], out[panel])


def prepare(mixtures: Mixtures, frame: Frame, *, precise: bool = False) -> Densities:
    """Return the fastest evaluation whose rounding errors are harmless for these mixtures."""
    precisions = mixtures.precision_diagonals
    # `cancelling` is the size of the terms that cancel for a typical row of a component.
    skews = (precisions * mixtures.variances).sum(axis=1)
    reach = (skews + (precisions * mixtures.means**2).sum(axis=1)).max()
    if mixtures.model.is_diagonal or len(frame.columns) <= _MOST_EXPANDED_COLUMNS:
        method, cancelling = Expanded, reach
    else:
        method, cancelling = Whitened, skews.max() + np.sqrt(reach)
    for dtype in (np.float32, np.float64)[precise or not frame.allows_float32 :]:
        if cancelling * float(np.finfo(dtype).eps) < _ROUNDING_ALLOWED[dtype]:
            return method(mixtures, frame, dtype)
    return Whitened(mixtures, frame, np.float64)


@cache
def _triangle(size: int) -> tuple[Array, Array, Array]:
    """Return a lower triangle's rows and columns, and each matrix entry's place in that list."""
    first, second = np.tril_indices(size)
    places = np.empty((size, size), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def _read_only(values: Array) -> Array:
    """Kernels compile once more for each read-only argument, unless it always is."""
    view = values.view()
    view.flags.writeable = False
    return view
