"""Finding identical rows, which the graph holds as one node."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, spans, stack
from scaleclust.core.events import advance
from scaleclust.neighbors import metrics, row_kernels
from scaleclust.neighbors.discrete import require_discrete
from scaleclust.runtime import Rows, Runtime


class Copies(NamedTuple):
    first: Array
    """For each row, the first row equal to it."""
    largest_value: float

    @property
    def is_first(self) -> Array:
        return self.first == np.arange(len(self.first), dtype=np.int32)

    def node_of_row(self, row_of_node: Array) -> Array:
        """Return every row's node, given the first row of each node."""
        nodes = np.empty(len(self.first), np.int32)
        nodes[row_of_node] = np.arange(len(row_of_node), dtype=np.int32)
        return nodes[self.first]


def find_copies(runtime: Runtime, rows: Rows, metric: str) -> Copies:
    """Hash every row, and refuse those on which the metric is undefined."""
    require_discrete(runtime, rows, metric)
    hashes = np.empty((rows.n_rows, 2), np.uint64)
    undefined = np.empty(rows.n_rows, bool)
    largest = 0.0
    results = runtime.stream(_hash_rows, rows.blocks, metric)
    for result, span in zip(results, spans(rows.bounds), strict=True):
        hashes[span], undefined[span], block_largest = result
        largest = max(largest, block_largest)
    metrics.refuse_undefined(metric, undefined)
    return Copies(first_copies(hashes), largest)


def first_copies(hashes: Array) -> Array:
    """Return, for each row of two 64-bit words, the first that is equal to it."""
    table = np.full(2 ** int(1.5 * len(hashes)).bit_length(), -1, np.int32)
    return row_kernels.first_copies(hashes, table)


def hash_rows(rows: Any) -> Array:
    """Return two 64-bit words for each row."""
    if isinstance(rows, np.ndarray):
        return row_kernels.hash_dense((rows + 0.0).view(np.uint32))  # -0.0 must hash as 0.0
    return row_kernels.hash_sparse(rows.indptr, rows.indices, rows.data[:, None].view(np.uint32))


def require_defined(runtime: Runtime, rows: Rows, metric: str) -> None:
    require_discrete(runtime, rows, metric)
    if metrics.normalises(metric):
        metrics.refuse_undefined(metric, stack(runtime.map(_undefined, rows.blocks, metric)))


def _undefined(block: Matrix, metric: str) -> Array:
    return metrics.normalised(metric, block)[1]


def _hash_rows(block: Matrix, metric: str) -> tuple[Array, Array, float]:
    rows, undefined = metrics.normalised(metric, block)
    if metrics.normalises(metric):
        # Multiples of one row differ by rounding once they are normalised.
        rows = rows.astype(np.float32, copy=False)
    hashes, values = hash_rows(rows), rows if isinstance(rows, np.ndarray) else rows.data
    advance(rows=len(hashes))
    return hashes, undefined, float(max(values.max(initial=0), -values.min(initial=0)))
