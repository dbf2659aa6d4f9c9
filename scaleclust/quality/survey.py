"""One pass after a fit: a hash of each row, a sample, exemplars, and where each cluster lies."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, generator, spans, stack, stack_rows
from scaleclust.core.events import advance
from scaleclust.kernels.kmeans import squared_norms
from scaleclust.neighbors.duplicates import hash_rows
from scaleclust.preprocessing.transform import scaled_columns, unit_rows
from scaleclust.quality.kernels import cluster_sums
from scaleclust.runtime import Blocks, Rows, Runtime
from scaleclust.runtime.outputs import BlockArray

EXEMPLARS = 3
_SAMPLE_ROWS, _SAMPLE_VALUES = (256, 2048), 2**21
_CANDIDATES, _ALL_CANDIDATES = (16, 128), 2**17
_PROBE_COLUMNS = 32
_SUM_BYTES = 8 * (2 * _PROBE_COLUMNS + 2)


class Probe(NamedTuple):
    """Gives rows a few coordinates that mean the same from one night to the next."""

    normalizes: bool
    scale: Array

    def __call__(self, block: Any) -> Array:
        rows = scaled_columns(unit_rows(block)[0] if self.normalizes else block, self.scale)
        if (width := rows.shape[1]) <= 2 * _PROBE_COLUMNS:
            return rows.toarray() if sparse.issparse(rows) else rows
        # A count sketch. Its draws come from the column numbers, so no release can change them.
        mixed = (np.arange(1, width + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> 32
        mixed = (mixed * mixed) >> 32
        signs = (mixed // _PROBE_COLUMNS % 2).astype(rows.dtype) * 2 - 1
        parts = (signs, (mixed % _PROBE_COLUMNS).astype(np.int32), np.arange(width + 1))
        sketch = sparse.csr_array(parts, shape=(width, _PROBE_COLUMNS))
        return (rows @ sketch).toarray() if sparse.issparse(rows) else rows @ sketch.toarray()


class Shapes(NamedTuple):
    """For noise, and then each cluster, in a probe's coordinates."""

    counts: Array
    variances: Array
    """The mean squared distance from the mean."""
    means: Array

    @classmethod
    def of_sums(cls, sums: Any) -> "Shapes":
        averages = sums[:, 1:] / np.maximum(sums[:, :1], 1)
        means = averages[:, 1:]
        return cls(sums[:, 0], np.maximum(averages[:, 0] - squared_norms(means), 0), means)


@dataclass(frozen=True)
class Survey:
    hashes: Array | BlockArray
    """uint64: by these, a later run knows the rows that have not changed."""
    sample_numbers: Array
    sample_rows: Any
    """A uniform sample of the input, before preprocessing. None if no rows were stored."""


def survey(
    runtime: Runtime, rows: Rows, labels: Blocks, sizes: Array, probe: Probe
) -> tuple[Survey, Shapes, Array]:
    """Also return each label's shape, and the rows nearest its mean. `sizes` is by label."""
    size = int(np.clip(_SAMPLE_VALUES // rows.values_per_row, *_SAMPLE_ROWS))
    numbers = np.sort(generator(0, "sample").choice(rows.n_rows, min(size, rows.n_rows), False))
    wanted = Blocks(np.split(numbers, np.searchsorted(numbers, rows.bounds[1:-1])))
    hashes, sample, candidates, sums = np.empty(rows.n_rows, np.uint64), [], [], 0
    with runtime.stage("exemplars", rows.n_rows):
        arguments = (rows.blocks, rows.starts, labels, wanted, _rates(sizes), probe)
        results = runtime.stream(_survey_block, *arguments, each_bytes=_SUM_BYTES * len(sizes))
        for span, result in zip(spans(rows.bounds), results, strict=True):
            hashes[span], sums = result[0], sums + result[3]
            sample.append(result[1])
            candidates.append(result[2])
    shapes, (members, of_members, points) = Shapes.of_sums(sums), stack_rows(candidates)
    costs = squared_norms(points - shapes.means[of_members + 1])
    return (
        Survey(hashes, numbers, stack(sample)),
        shapes,
        _least(members, of_members, costs, len(sizes)),
    )


def shapes_of(runtime: Runtime, rows: Rows, labels: Array, n_labels: int, probe: Probe) -> Shapes:
    blocks = (rows.blocks.apply(probe), rows.split(labels))
    return Shapes.of_sums(runtime.sum(_sums, *blocks, n_labels, each_bytes=_SUM_BYTES * n_labels))


def row_hashes(block: Matrix) -> Array:
    hashes = hash_rows(block)
    return hashes[:, 0] ^ (hashes[:, 1] >> np.uint64(32))


def most_confident(labels: Array, confidence: Array, sizes: Array) -> Array:
    """Return exemplars where there are no rows to measure."""
    members = _candidates(labels, _rates(sizes), 0)
    return _least(members, labels[members], -confidence[members], len(sizes))


def _rates(sizes: Array) -> Array:
    wanted = np.clip(_ALL_CANDIDATES / max(len(sizes), 1), *_CANDIDATES)
    return np.append(wanted / np.maximum(sizes, 1), 0).astype(np.float32)


def _candidates(labels: Array, rates: Array, start: int) -> Array:
    draws = generator(0, "exemplars", start).random(len(labels), np.float32)
    return np.flatnonzero(draws < rates[labels])


def _sums(points: Array, labels: Array, n_labels: int) -> Array:
    advance(rows=len(labels))
    return cluster_sums(points, labels, n_labels)


def _survey_block(
    block: Matrix, start: int, labels: Array, wanted: Array, rates: Array, probe: Probe
) -> tuple[Array, Matrix, tuple[Array, Array, Array], Array]:
    points, members = probe(block), _candidates(labels, rates, start)
    candidates = (members + start, labels[members], points[members])
    return (
        row_hashes(block),
        block[wanted - start],
        candidates,
        _sums(points, labels, len(rates) - 1),
    )


def _least(members: Array, labels: Array, costs: Array, n_labels: int) -> Array:
    """Return the cheapest few members of each label, padded with -1."""
    order = np.lexsort((costs, labels))
    labels = labels[order]
    ranks = np.arange(len(order)) - np.searchsorted(labels, labels)
    exemplars, is_top = np.full((n_labels, EXEMPLARS), -1, np.int32), ranks < EXEMPLARS
    exemplars[labels[is_top], ranks[is_top]] = members[order[is_top]]
    return exemplars
