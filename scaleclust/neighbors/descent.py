"""NN-descent by pynndescent, which finishes every approximate search."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.forks import fork_safe_lock
from scaleclust.kernels.jit import start_parallel_layer
from scaleclust.neighbors.kernels import Lists

# Its kernels are parallel, and numba's workqueue layer aborts if two threads enter one.
_lock = fork_safe_lock()


class Descent(NamedTuple):
    width: int
    """Neighbours kept while searching, the row itself included."""
    rounds: int
    candidates: int


def descend(rows: Any, search_metric: str, plan: Descent, seeds: Lists | None, seed: int) -> Lists:
    """Return `plan.width - 1` neighbours of each row. Seeds hold squared Euclidean distances."""
    # Under the lock, so that no fork falls in the middle of this long import.
    with _lock:
        start_parallel_layer()
        from pynndescent import NNDescent
        from sklearn import config_context

    with _lock, warnings.catch_warnings(), config_context(assume_finite=True):
        # Visitors start with short lists, and the caller fills any that its own rows end with.
        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        nodes, distances = NNDescent(
            sparse.csr_matrix(rows) if sparse.issparse(rows) else rows,
            metric=search_metric,
            n_neighbors=plan.width,
            n_iters=plan.rounds,
            max_candidates=plan.candidates,
            tree_init=seeds is None,
            init_graph=seeds and seeds.nodes,
            init_dist=seeds and seeds.distances,
            random_state=seed % 2**32,
            n_jobs=1,  # its result depends on its number of threads
        ).neighbor_graph
    return Lists(nodes[:, 1:].astype(np.int32), distances[:, 1:].astype(np.float32))
