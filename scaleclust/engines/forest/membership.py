"""Root-membership probabilities, given the labels."""

import numpy as np

from scaleclust.core.arrays import Array, spans
from scaleclust.core.events import advance
from scaleclust.engines.forest.graph_kernels import membership_step
from scaleclust.graphs.adjacency import Adjacency
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.tally import TopFew
from scaleclust.runtime import Runtime


def one_hot(labels: Array) -> TopFew:
    """Return certainty in each label. -1 is no opinion."""
    return TopFew(labels.reshape(-1, 1), (labels >= 0).astype(np.float32).reshape(-1, 1))


def solve_memberships(
    runtime: Runtime, adjacency: Adjacency, roots: TopFew, root_weight: float, sweeps: int, few: int
) -> TopFew:
    """Return the largest entries of U in (L + Q) U = Q Y, where Q = q D and Y is `roots`.

    U_ik is the posterior probability that node i's root lies in cluster k. Each sweep shrinks the
    error by 1 + q. What lies outside the top few is dropped, so shares are lower bounds.
    """
    n_labels, current = int(roots.labels.max()) + 1, roots
    for _ in range(sweeps):
        results = runtime.stream(
            _step,
            adjacency.blocks,
            adjacency.local(current.labels).apply(TopFew, adjacency.local(current.shares)),
            adjacency.own(roots.labels).apply(TopFew, adjacency.own(roots.shares)),
            (root_weight, n_labels, few),
        )
        shape = (adjacency.n_nodes, few)
        current = TopFew(np.empty(shape, np.int32), np.empty(shape, np.float32))
        for result, span in zip(results, spans(adjacency.bounds), strict=True):
            current.labels[span], current.shares[span] = result
    return current


def _step(block: Csr, current: TopFew, roots: TopFew, settings: tuple[float, int, int]) -> TopFew:
    advance(edges=len(block.columns))
    return membership_step(block, current, roots, *settings)
