"""Refusing rows that mean nothing under the metrics that compare values by equality."""

from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.runtime import Rows, Runtime

_METRICS = ("hamming", "jaccard", "dice")
_SAMPLE_ROWS, _SAMPLE_VALUES = 1024, 2**20
_LEAST_ROWS = 8
"""Fewer rows than this say too little about their kind."""
_WORD_BITS = (8, 16, 32, 64)
_EVEN_BITS = 4
"""In packed bits, no place of a byte is set this many times as often as another."""
_MOST_LEVELS = 32
"""A column with more fractional values than this is continuous."""


def require_discrete(runtime: Runtime, rows: Rows, metric: str) -> None:
    """Judge a sample, if the metric asks only whether values are equal, or are zero."""
    if metric not in _METRICS or rows.n_rows < _LEAST_ROWS:
        return
    size = int(np.clip(_SAMPLE_VALUES / max(rows.values_per_row, 1), _LEAST_ROWS, _SAMPLE_ROWS))
    size = min(size, rows.n_rows)
    sample = sparse.csr_array(rows.take(runtime, np.arange(size) * rows.n_rows // size))
    if (sample.data == 1).all():
        return
    if bits := _packed_word_bits(sample):
        raise InputError(
            f"The rows look like bits packed into {bits}-bit integers, and the {metric} metric "
            "would compare whole integers. Unpack them with np.unpackbits(X.view(np.uint8), "
            f"axis=1), where X has a {bits}-bit type; to signed bytes from sentence-transformers, "
            "first add 128. If they are counts or codes, give X != 0 or one-hot columns."
        )
    if metric == "hamming" and _is_continuous(sample):
        raise InputError(
            "The values are continuous, so nearly all differ, and the hamming metric counts only "
            "whether they do. Give bits, such as X > 0 or X != 0, or use the euclidean metric."
        )
    if metric != "hamming" and sample.nnz == np.prod(sample.shape):
        raise InputError(
            f"No value in {size:,} sampled rows is zero, and the {metric} metric sees only X != 0, "
            "so they are all alike. Give bits, such as X > 0, or np.unpackbits(X, axis=1) if they "
            "are packed, or use the cosine metric."
        )


def _packed_word_bits(sample: Any) -> int | None:
    """Return the width of the words into which the rows are packed, if they are."""
    if (sample.data % 1 != 0).any():
        return None
    least, greatest = float(sample.min()), float(sample.max())
    # A float rounds the greatest 64-bit words up to a power of two.
    span = greatest if least >= 0 else 2 * max(-least, greatest)
    bits = next((bits for bits in _WORD_BITS if span <= 2.0**bits), None)
    if bits is None or greatest - least < 2.0 ** (bits - 1):
        return None
    # Only a word's top byte is sure to survive as a float.
    tops = sample.astype(np.float64)
    tops.data = np.floor(tops.data / 2.0 ** (bits - 8)) % 256
    tops.eliminate_zeros()
    counts = np.bincount(tops.data.astype(np.int64), minlength=256)
    # Columns of zeros may be padding.
    counts[0] = len(np.unique(tops.indices)) * tops.shape[0] - tops.nnz
    # Signed bytes are either reinterpreted, or are 128 less than the packed ones.
    readings = [counts, np.roll(counts, 128)] if least < 0 else [counts]
    return bits if any(map(_are_packed_bytes, readings)) else None


def _are_packed_bytes(counts: Array) -> bool:
    """Judge by how often each byte occurs. Counts and codes seldom set their high bits."""
    if np.count_nonzero(counts) <= 8:
        return False
    shares = counts / counts.sum()
    places = shares @ np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    # Pixels do set them, but are zero far more often than eight separate bits would be.
    has_separate_bits = shares[0] ** 2 <= np.prod(1 - places)
    return bool(has_separate_bits and places.max() < _EVEN_BITS * places.min())


def _is_continuous(sample: Any) -> bool:
    """Return whether most values lie in columns whose fractional values seldom repeat."""
    is_fractional = sample.data % 1 != 0
    entries = np.column_stack([sample.indices, sample.data])[is_fractional]
    columns, stored = np.unique(sample.indices, return_counts=True)
    of_level = np.searchsorted(columns, np.unique(entries, axis=0)[:, 0])
    levels = np.bincount(of_level, minlength=len(columns))
    is_continuous = levels > np.minimum(stored / 2, _MOST_LEVELS)
    return bool(2 * stored[is_continuous].sum() > sample.nnz)
