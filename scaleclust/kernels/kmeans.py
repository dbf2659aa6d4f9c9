"""k-means on rows that fit one process. Rows should be centred: distances come from products."""

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.kernels.jit import kernel

_TILE_VALUES = 2**17


def squared_norms(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def centre_scores(rows: Array, centres: Array) -> Array:
    """Return |x - c|^2 - |x|^2, with shape (centres, rows)."""
    scores = (-2 * centres) @ rows.T
    scores += squared_norms(centres)[:, None]
    return scores


@kernel
def lowest_scores(scores: Array) -> tuple[Array, Array]:
    """Return each column's argmin and minimum, several times as fast as NumPy's."""
    best = scores[0].copy()
    where = np.zeros(scores.shape[1], np.int32)
    for centre in range(1, scores.shape[0]):
        line = scores[centre]
        for row in range(len(line)):
            lower = line[row] < best[row]
            where[row] = np.int32(centre) if lower else where[row]
            best[row] = line[row] if lower else best[row]
    return where, best


def nearest_centres(rows: Array, centres: Array) -> Array:
    nearest = np.empty(len(rows), np.int32)
    for tile in spans(even_bounds(len(rows), max(_TILE_VALUES // len(centres), 512))):
        nearest[tile] = lowest_scores(centre_scores(rows[tile], centres))[0]
    return nearest


@kernel
def _add_rows(rows: Array, labels: Array, sums: Array) -> None:
    for index in range(len(rows)):
        total, row = sums[labels[index]], rows[index]
        for column in range(len(row)):
            total[column] += row[column]


def label_sums(rows: Array, labels: Array, n_labels: int) -> Array:
    """Return the float64 sum of the rows of each label."""
    sums = np.zeros((n_labels, rows.shape[1]))
    _add_rows(rows, labels, sums)
    return sums


def lloyd_step(rows: Array, centres: Array) -> tuple[Array, Array]:
    """Return the moved centres and the labels they were moved by. An empty one stays put."""
    labels = nearest_centres(rows, centres)
    counts = np.bincount(labels, minlength=len(centres))[:, None]
    means = label_sums(rows, labels, len(centres)) / np.maximum(counts, 1)
    return np.where(counts > 0, means, centres).astype(rows.dtype), labels


def balanced_centres(rows: Array, n_centres: int, steps: int, rng: np.random.Generator) -> Array:
    """Return centres with cells of similar size: a starved one moves into a crowded cell."""
    centres = rows[rng.choice(len(rows), n_centres, replace=False)]
    fair_share = len(rows) / n_centres
    for step in range(steps):
        centres, labels = lloyd_step(rows, centres)
        if step == steps - 1:
            break
        counts = np.bincount(labels, minlength=n_centres)
        by_size = np.argsort(counts, kind="stable")
        for starved, crowded in zip(by_size, by_size[::-1], strict=True):
            if counts[starved] >= fair_share / 2 or counts[crowded] <= 4 * counts[starved]:
                break
            member = rows[rng.choice(np.flatnonzero(labels == crowded))]
            # A small step splits the cell; the member itself would attract few rows.
            centres[starved] = 0.98 * centres[crowded] + 0.02 * member
    return centres


def spread_centres(rows: Array, n_centres: int, rng: np.random.Generator) -> Array:
    """Return rows chosen by greedy k-means++."""
    norms, chosen = squared_norms(rows), [int(rng.integers(len(rows)))]
    gaps = np.maximum(centre_scores(rows, rows[chosen])[0] + norms, 0)
    for _ in range(n_centres - 1):
        mass = np.cumsum(gaps, dtype=np.float64)
        trials = np.searchsorted(mass, rng.random(2 + int(np.log(n_centres))) * mass[-1])
        options = np.clip(centre_scores(rows, rows[trials]) + norms, 0, gaps)
        best = options.sum(axis=1).argmin()
        chosen.append(int(trials[best]))
        gaps = options[best]
    return rows[chosen]


def best_centres(
    rows: Array, n_centres: int, rng: np.random.Generator, starts: int = 3, steps: int = 30
) -> Array:
    """Return the k-means centres with the least squared error over several starts."""
    fits = []
    for _ in range(starts):
        centres, labels = lloyd_step(rows, spread_centres(rows, n_centres, rng))
        for _ in range(steps):
            previous, (centres, labels) = labels, lloyd_step(rows, centres)
            if np.mean(labels != previous) < 1e-3:
                break
        # Of the total sum of squares, the centres explain this much.
        fits.append((np.bincount(labels, minlength=n_centres) @ squared_norms(centres), centres))
    return max(fits, key=lambda fit: fit[0])[1]
