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
_FEW_WORDS = 8
"""So few different values may be codes, whatever their size."""
_PROBED_WORDS, _FLIPPED_SHARE = 4096, 0.1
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
    if bits and bits > 16 and _are_hashes(sample):
        return bits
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
    # The top bytes of wider words are only a share of all, so chance leaves them less even.
    evenness = _EVEN_BITS if bits == 8 else 2 * _EVEN_BITS
    return bits if any(_are_packed_bytes(each, evenness) for each in readings) else None


def _are_hashes(sample: Any) -> bool:
    """Hashes of similar things have uneven bytes, but differ in single bits, both high and low."""
    sizes = abs(sample.data)
    # As floats, such words have lost their low bits, and cannot even be tested for equality.
    if len(np.unique(sample.data[sizes > 2**53])) > _FEW_WORDS:
        return True
    is_wide = (sizes >= 2**16) & (sizes <= 2**53)
    # A mask for each column keeps its words apart from the others', and keeps their differences.
    masks = sample.indices[is_wide].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words = np.unique(sample.data[is_wide].astype(np.int64).view(np.uint64) ^ masks)
    if len(words) <= _FEW_WORDS:
        return False
    probes = words[:: len(words) // _PROBED_WORDS + 1]
    flipped = probes[:, None] ^ (np.uint64(1) << np.arange(32, dtype=np.uint64))
    is_present = words[np.searchsorted(words, flipped) % len(words)] == flipped
    return all(byte.any(axis=1).mean() > _FLIPPED_SHARE for byte in np.split(is_present, 4, axis=1))


def _are_packed_bytes(counts: Array, evenness: int) -> bool:
    """Judge by how often each byte occurs. Counts and codes seldom set their high bits."""
    if np.count_nonzero(counts) <= _FEW_WORDS:
        return False
    shares = counts / counts.sum()
    places = shares @ np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    # Pixels do set them, but are zero far more often than eight separate bits would be.
    has_separate_bits = shares[0] ** 2 <= np.prod(1 - places)
    return bool(has_separate_bits and places.max() < evenness * places.min())


def _is_continuous(sample: Any) -> bool:
    """Return whether most values lie in columns whose fractional values seldom repeat."""
    is_fractional = sample.data % 1 != 0
    entries = np.column_stack([sample.indices, sample.data])[is_fractional]
    columns, stored = np.unique(sample.indices, return_counts=True)
    of_level = np.searchsorted(columns, np.unique(entries, axis=0)[:, 0])
    levels = np.bincount(of_level, minlength=len(columns))
    is_continuous = levels > np.minimum(stored / 2, _MOST_LEVELS)
    return bool(2 * stored[is_continuous].sum() > sample.nnz)
