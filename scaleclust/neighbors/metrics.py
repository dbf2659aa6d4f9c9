"""Metrics. Several are Euclidean distance on normalised rows, and so share its fast search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.neighbors import row_kernels
from scaleclust.preprocessing.transform import unit_rows

_UNDEFINED_ON = {
    "cosine": "all zeros",
    "correlation": "constant",
    "hellinger": "all zeros or partly negative",
}
_EUCLIDEAN = ("euclidean", "sqeuclidean", *_UNDEFINED_ON)
_LENGTHS = (*_EUCLIDEAN, "manhattan", "chebyshev")
_DENSE_ONLY = ("correlation", "chebyshev")
_WIDEST_RANGE = 1e15
_LARGEST_VALUE = 1e34
_FAR_FROM_ZERO = 1e3
"""At this many times a column's spread from zero, float32 has only four digits left for it."""


def is_euclidean(metric: str) -> bool:
    """Return whether the metric ranks normalised rows as Euclidean distance does."""
    return metric in _EUCLIDEAN


def require_support(metric: str, *, is_sparse: bool) -> None:
    if is_sparse and metric in _DENSE_ONLY:
        raise ParameterError(f"The {metric} metric needs dense rows. Try cosine or manhattan.")


def normalised(metric: str, block: Any) -> tuple[Any, Array]:
    """Return rows that are equal wherever the metric is zero, and which rows it is undefined on."""
    undefined = np.zeros(block.shape[0], bool)
    if metric in ("jaccard", "dice"):
        return (block != 0).astype(np.float32), undefined
    if metric not in _UNDEFINED_ON:
        return block, undefined
    if metric == "correlation":
        undefined = np.ptp(block, axis=1) == 0
        block = (block - block.mean(axis=1, keepdims=True, dtype=np.float64)).astype(block.dtype)
    elif metric == "hellinger":
        undefined = (block < 0).sum(axis=1) > 0
        block = abs(block) ** 0.5
    block, norms = unit_rows(block)
    return block, undefined | (norms == 0)


def normalises(metric: str) -> bool:
    return metric in _UNDEFINED_ON


def refuse_undefined(metric: str, undefined: Array) -> None:
    if len(rows := np.flatnonzero(undefined)):
        raise InputError(
            f"{len(rows):,} row(s) are {_UNDEFINED_ON[metric]}, so their {metric} distance is "
            f"undefined. The first: {', '.join(map(str, rows[:5]))}. Drop them, or use the "
            "euclidean metric."
        )


@dataclass(frozen=True)
class Space:
    """Maps input rows to float32 rows near the origin, of about unit size, for the search."""

    metric: str
    centre: Array
    """Empty if rows stay where they are."""
    scale: float

    @classmethod
    def fit(cls, metric: str, rows: Any, largest_value: float) -> "Space":
        if metric not in _LENGTHS:
            return cls(metric, np.empty(0), 1.0)
        sample: Any = normalised(metric, rows[:256])[0]
        if sparse.issparse(sample):
            centre = _sparse_centre(sample)
            offsets = _less(sample, centre).data
        else:
            centre = np.median(sample, axis=0)
            offsets = (sample - centre).ravel()[:: max(sample.size // 9973, 1) | 1]
        typical = np.median(abs(offsets[offsets != 0])) if offsets.any() else largest_value or 1.0
        if largest_value > min(_WIDEST_RANGE * float(typical), _LARGEST_VALUE):
            raise InputError(
                f"Values as large as {largest_value:.3g}, beside typical differences of "
                f"{typical:.3g}, overflow the distances. Drop or rescale the extreme values."
            )
        # A power of two changes no digit.
        return cls(metric, centre, 2.0 ** -min(max(round(np.log2(typical)), -120), 120))

    @property
    def search_metric(self) -> str:
        return "euclidean" if is_euclidean(self.metric) else self.metric

    def prepare(self, block: Matrix) -> Any:
        rows, undefined = normalised(self.metric, block)
        refuse_undefined(self.metric, undefined)
        if not len(self.centre):
            return (rows * self.scale).astype(np.float32, copy=False)
        rows = _less(rows, self.centre)
        rows *= self.scale
        return rows.astype(np.float32, copy=False)

    def in_metric_units(self, distances: Array) -> Array:
        distances = distances / np.float32(self.scale)
        if self.metric == "hellinger":
            return distances / np.float32(np.sqrt(2))
        if self.metric in _UNDEFINED_ON:
            return distances**2 / 2
        return distances**2 if self.metric == "sqeuclidean" else distances


def _sparse_centre(sample: Any) -> Array:
    """Centre only the columns that lie far from zero. Most rows store those anyway."""
    used, counts = np.unique(sample.indices, return_counts=True)
    common = used[2 * counts > sample.shape[0]]
    values = sample[:, common].toarray()
    medians = np.median(values, axis=0)
    is_far = abs(medians) > _FAR_FROM_ZERO * np.median(abs(values - medians), axis=0)
    if not is_far.any():
        return np.empty(0)
    centre = np.zeros(sample.shape[1], sample.dtype)
    centre[common[is_far]] = medians[is_far]
    return centre


def _less(rows: Any, centre: Array) -> Any:
    if not len(centre):
        return rows
    if not sparse.issparse(rows):
        return rows - centre
    return rows - sparse.csr_array(centre[None])[np.zeros(rows.shape[0], np.int32)]


def as_lengths(metric: str, distances: Array) -> Array:
    """Return distances that grow in proportion to small displacements, as kernels assume."""
    return np.sqrt(distances) if metric in ("sqeuclidean", "cosine", "correlation") else distances


def pairwise_distances(search_metric: str, queries: Any, rows: Any) -> Array:
    """Return all distances between two sets of prepared rows. Sparse `rows` are best as CSC."""
    if not sparse.issparse(rows):
        from scipy.spatial.distance import cdist

        name: Any = "cityblock" if search_metric == "manhattan" else search_metric
        return np.nan_to_num(cdist(queries, rows, name), copy=False)
    rows = rows.tocsc()

    def total(kind: int) -> Array:
        sums = np.empty((queries.shape[0], rows.shape[0]))
        parts = ((m.indptr, m.indices, m.data) for m in (queries, rows))
        row_kernels.sparse_sums(kind, *parts, sums)
        return np.maximum(sums, 0, out=sums)

    match search_metric:
        case "euclidean":
            return np.sqrt(total(row_kernels.SQUARED_GAP))
        case "manhattan":
            return total(row_kernels.GAP)
        case "canberra":
            return total(row_kernels.RELATIVE_GAP)
        case "hamming":
            return total(row_kernels.UNEQUAL) / rows.shape[1]
    # Dice is Bray-Curtis on rows of 0 and 1, and Jaccard is a function of Dice.
    gap, size = total(row_kernels.GAP), total(row_kernels.SUM)
    share = np.divide(gap, size, out=np.zeros_like(gap), where=size > 0)
    return 2 * share / (1 + share) if search_metric == "jaccard" else share
