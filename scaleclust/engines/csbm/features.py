"""The map from input rows to the dense, centred features that the model takes to be Gaussian."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from scaleclust.core.arrays import Array, Matrix, generator
from scaleclust.core.events import advance
from scaleclust.engines.csbm.choices import FeatureKind
from scaleclust.kernels.kmeans import label_sums, squared_norms
from scaleclust.neighbors.metrics import normalised
from scaleclust.preprocessing.fence import Fence
from scaleclust.runtime import Rows, Runtime

TOPICS = 64
_METRICS = ("euclidean", "cosine", "correlation", "hellinger")
_MOST_TERMS = 2**16
_TEXT_DENSITY, _BINARY_DENSITY = 0.15, 0.5
_LEAST_TOPIC = 1e-4
# The model takes noise to be round, so topics are nearly whitened: 1 would level them fully.
_WHITENING = 0.75
_SAMPLE_ROWS, _SAMPLE_VALUES = 2**15, 2**23
_BINARY_SHARE = 0.99
_LANDING = 3
"""Far rows are drawn in to this many times the others' reach: apart, yet within float32's grasp."""


@dataclass(frozen=True)
class FeatureMap:
    """Numeric rows are only shifted and scaled. Text becomes unit vectors of its leading topics."""

    terms: Array
    """The columns that text keeps; empty for numeric rows."""
    topics: Array
    """(terms, topics): the tf-idf rows' right singular vectors, scaled, times each term's idf."""
    centre: Array
    scale: Array
    """One factor for all columns, which makes their mean variance 1."""
    normalised_for: Array = field(default_factory=lambda: np.zeros(1, np.int8))
    """Which of `_METRICS` the rows are first normalised for, so that they agree with its graph."""
    fence: Array = field(default_factory=lambda: np.full(2, np.inf))
    """The distance from the centre beyond which a row is far, and that to which it is drawn in."""

    @classmethod
    def fit(
        cls, runtime: Runtime, rows: Rows, kind: FeatureKind, metric: str, seed: int
    ) -> "FeatureMap":
        sample, rng = sampled_rows(runtime, rows, seed)
        terms, topics = np.empty(0, np.int64), np.empty((0, 0), np.float32)
        if kind == "text" or (kind == "auto" and _looks_like_text(sample)):
            terms, topics = _leading_topics(sparse.csr_array(sample, dtype=np.float64), rng)
        if not len(terms):
            tallest = max(np.diff(rows.bounds).max(), sample.shape[0])
            remedy = "Reduce the columns, or set features='text'."
            runtime.require(tallest * rows.n_columns * 12, "A dense block of features", remedy)
        dense = _dense(sample, terms, topics, metric).astype(np.float64)
        fence = Fence.fit(dense)
        dense = fence.inside(dense)
        centre = dense.mean(axis=0)
        dense -= centre
        reach = np.sqrt(squared_norms(dense).max())
        spread = np.sqrt(np.vdot(dense, dense) / dense.size)
        code = np.array([_METRICS.index(metric) if metric in _METRICS else 0], np.int8)
        return cls(
            terms=terms,
            topics=topics,
            centre=centre,
            scale=np.array([1 / spread if spread > 0 else 1.0]),
            normalised_for=code,
            fence=np.array([max(fence.radius, _LANDING * reach), _LANDING * reach]),
        )

    @property
    def n_columns(self) -> int:
        return len(self.centre)

    @property
    def is_text(self) -> bool:
        return len(self.terms) > 0

    def input_means(self, runtime: Runtime, rows: Rows, labels: Array, n_clusters: int) -> Array:
        """Return each cluster's mean in the input's units. For text, only `terms` are columns."""
        arguments = (rows.blocks, rows.split(labels), n_clusters, self.terms)
        sums = runtime.sum(_label_sums, *arguments, each_bytes=8 * n_clusters * self.n_columns)
        sums = sums.toarray() if sparse.issparse(sums) else sums
        return sums / np.bincount(labels, minlength=n_clusters)[:, None]

    def arrays(self) -> dict[str, Array]:
        return {f"feature_{each.name}": getattr(self, each.name) for each in fields(self)}

    @classmethod
    def restore(cls, arrays: dict[str, Array]) -> "FeatureMap":
        names = (f"feature_{each.name}" for each in fields(cls))
        return cls(*(arrays[name] for name in names if name in arrays))


def sampled_rows(runtime: Runtime, rows: Rows, seed: int) -> tuple[Any, np.random.Generator]:
    """Return the rows that the map is fitted to, and the stream that drew them."""
    rng = generator(seed, "features")
    size = int(min(rows.n_rows, _SAMPLE_ROWS, max(_SAMPLE_VALUES / rows.values_per_row, 256)))
    return rows.take(runtime, np.sort(rng.choice(rows.n_rows, size, replace=False))), rng


def mapped(block: Matrix, mapping: FeatureMap) -> Array:
    return mapped_and_far(block, mapping)[0]


def mapped_and_far(block: Matrix, mapping: FeatureMap) -> tuple[Array, Array]:
    """Return the features, and the places of the far rows among them."""
    dense = _dense(block, mapping.terms, mapping.topics, _METRICS[mapping.normalised_for[0]])
    features = dense - mapping.centre.astype(dense.dtype)
    radius, landing = mapping.fence
    fence = Fence(np.zeros(1), np.ones(1), radius)
    (far,) = np.nonzero(fence.is_far(features))
    features[far] = features[far] * (landing / fence.distances(features[far]))[:, None]
    features *= mapping.scale.astype(dense.dtype)
    advance(rows=len(features))
    return features.astype(np.float32, copy=False), far


def _label_sums(block: Any, labels: Array, n_clusters: int, terms: Array) -> Matrix:
    if not len(terms):
        return label_sums(block.toarray() if sparse.issparse(block) else block, labels, n_clusters)
    members = (np.ones(len(labels)), (labels, np.arange(len(labels))))
    shape = (n_clusters, len(labels))
    return sparse.csr_array(members, shape=shape) @ sparse.csr_array(block)[:, terms]


def _looks_like_text(sample: Any) -> bool:
    """Judge by the values, so that a dense array and a sparse one are treated alike."""
    counts = (sample != 0).sum(axis=0)
    if (n_used := np.count_nonzero(counts)) <= TOPICS:
        return False
    is_binary = (sample == 1).sum() >= _BINARY_SHARE * counts.sum()
    return (
        counts.sum() < (_BINARY_DENSITY if is_binary else _TEXT_DENSITY) * n_used * sample.shape[0]
    )


def _leading_topics(sample: sparse.csr_array, rng: np.random.Generator) -> tuple[Array, Array]:
    used, counts = np.unique(sample.indices, return_counts=True)
    if not len(used):
        return np.zeros(1, np.int64), np.zeros((1, 1), np.float32)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
    terms = used[commonest].astype(np.int64)
    idf = 1 + np.log((1 + sample.shape[0]) / (1 + counts[commonest]))
    weighted = normalize(sample[:, terms] @ sparse.diags_array(idf)).astype(np.float32)
    rank = min(TOPICS, *weighted.shape)
    _, values, vectors = randomized_svd(weighted, rank, random_state=int(rng.integers(2**31)))
    kept = values > _LEAST_TOPIC * values[0]
    topics = idf[:, None] * vectors[kept].T * values[kept] ** -_WHITENING
    return terms, np.ascontiguousarray(topics, np.float32)


def _dense(block: Any, terms: Array, topics: Array, metric: str) -> Array:
    if len(terms):
        return normalize(sparse.csr_array(block)[:, terms] @ topics)
    dense = block.toarray() if sparse.issparse(block) else block
    return normalised(metric, dense)[0] if metric in _METRICS else dense
