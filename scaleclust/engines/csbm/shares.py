"""Each node's responsibilities, in the 16 bytes that travel to every task in each round.

Up to 16 clusters, a node has a byte for each. Beyond that it has its top five clusters and a byte
for each of those. Sums of bytes are exact, so the order of the edges cannot change a result.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix
from scaleclust.engines.csbm import kernels
from scaleclust.graphs.kernels import Csr, multiply
from scaleclust.kernels.tally import TopFew, largest_shares

Shares: TypeAlias = Array | TopFew

NODE_BYTES = 16
MOST_CLUSTERS = 2**15 - 1
_FEW = 5
_WHOLE = 255
# Just under a half, so that a share which is halved in each round does reach zero.
_ROUNDING = np.float32(0.49)


def blank(n_nodes: int, n_clusters: int) -> Shares:
    if n_clusters <= NODE_BYTES:
        return np.zeros((n_nodes, NODE_BYTES), np.uint8)
    return TopFew(np.full((n_nodes, _FEW), -1, np.int16), np.zeros((n_nodes, _FEW), np.uint8))


def of_labels(labels: Array, n_clusters: int) -> Shares:
    """Give each node wholly to its cluster. A node labelled -1 has no share in any."""
    shares = blank(len(labels), n_clusters)
    if isinstance(shares, TopFew):
        shares.labels[:, 0], shares.shares[labels >= 0, 0] = labels, _WHOLE
    else:
        rows = _WHOLE * np.eye(NODE_BYTES + 1, NODE_BYTES, dtype=np.uint8)
        np.take(rows, labels, axis=0, out=shares, mode="wrap")
    return shares


def of_probabilities(probabilities: Array) -> Shares:
    """Round probabilities of shape (nodes, clusters)."""
    n_nodes, n_clusters = probabilities.shape
    shares = blank(n_nodes, n_clusters)
    if isinstance(shares, TopFew):
        # The largest is at least 1/K, so this skips only what would round to nothing.
        top = largest_shares(np.ascontiguousarray(probabilities), _FEW, 1e-3 / n_clusters)
        shares.labels[:] = top.labels
        shares.shares[:] = top.shares * (_WHOLE / top.shares.sum(axis=1, keepdims=True)) + _ROUNDING
        shares.labels[shares.shares == 0] = -1
    else:
        shares[:, :n_clusters] = probabilities * _WHOLE + _ROUNDING
    return shares


def labels_of(shares: Shares) -> Array:
    best = shares.labels[:, 0] if isinstance(shares, TopFew) else shares.argmax(axis=1)
    return best.astype(np.int32)


def joined(parts: Iterable[Shares], n_nodes: int, n_clusters: int) -> Shares:
    """Join consecutive nodes' shares, holding only one part at a time."""
    whole, start = blank(n_nodes, n_clusters), 0
    for part in parts:
        for target, values in zip(_arrays(whole), _arrays(part), strict=True):
            target[start : start + len(values)] = values
        start += len(values)
    return whole


def as_matrix(shares: Shares, n_clusters: int) -> Any:
    """Return Q, of shape (nodes, clusters): dense or sparse, as the shares are."""
    values = _arrays(shares)[-1].astype(np.float32)
    values /= np.maximum(values @ np.ones(values.shape[1], np.float32), 1)[:, None]
    if not isinstance(shares, TopFew):
        return values[:, :n_clusters]
    starts = np.arange(0, values.size + 1, _FEW, dtype=np.int32)
    parts = (values.ravel(), np.maximum(shares.labels, 0).ravel().astype(np.int32), starts)
    return sparse.csr_array(parts, shape=(len(values), n_clusters))


def distance(first: Shares, second: Shares, n_clusters: int) -> float:
    """Return the sum over the nodes of the total variation between two sets of shares."""
    if isinstance(first, TopFew) or isinstance(second, TopFew):
        return float(abs(as_matrix(first, n_clusters) - as_matrix(second, n_clusters)).sum()) / 2
    gaps = np.maximum(first, second) - np.minimum(first, second)
    return int(gaps.sum(dtype=np.uint32)) / (2 * _WHOLE)


def neighbour_sums(block: Csr, shares: Shares, n_clusters: int, n_layers: int) -> Matrix:
    """Return AQ, of shape (nodes, layers x clusters), from a block with a row for each layer."""
    n_rows = len(block.indptr) - 1
    if isinstance(shares, TopFew):
        sums = _tallied(block, shares, n_clusters)
        if block.weights.min(initial=0) < 0:
            sums -= _tallied(block._replace(weights=-block.weights), shares, n_clusters)
        sums = sums.reshape(n_rows // n_layers, n_layers * n_clusters).tocsr()
    else:
        sums = multiply(block, shares)[:, :n_clusters].reshape(n_rows // n_layers, -1)
    return sums / np.float32(_WHOLE)


def _tallied(block: Csr, top: TopFew, n_clusters: int) -> Any:
    parts = kernels.tally_rows(block, top, n_clusters)
    return sparse.csr_array(parts, shape=(len(block.indptr) - 1, n_clusters))


def _arrays(shares: Shares) -> tuple[Array, ...]:
    return shares if isinstance(shares, TopFew) else (shares,)
