"""The kNN graph against pynndescent, in one process and on two workers."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

import scaleclust as sc
from bench import cluster, data
from bench.data import Dataset
from bench.harness import OURS, Comparison
from bench.suites.product import word_counts

NEIGHBORS = 15


def recall(dataset: Dataset, indices: Any) -> dict[str, float]:
    """Check 1,000 rows against all pairs."""
    X, indices = dataset.X - dataset.X.mean(axis=0), np.asarray(indices)
    norms, found = np.einsum("ij,ij->i", X, X), []
    for rows in np.split(np.random.default_rng(1).choice(len(X), 1000, replace=False), 50):
        scores = norms - 2 * X[rows] @ X.T
        scores[np.arange(len(rows)), rows] = np.inf
        truth = np.argpartition(scores, NEIGHBORS, axis=1)[:, :NEIGHBORS]
        found.append((truth[:, :, None] == indices[rows][:, None]).any(axis=2))
    return {"recall": float(np.mean(found))}


def ours(dataset: Dataset, floor: float = 0.98) -> Callable[[], Any]:
    return partial(lambda X: sc.knn_graph(X, recall=floor).indices, dataset.X)


def nn_descent(dataset: Dataset, width: int, **settings: Any) -> Callable[[], Any]:
    from pynndescent import NNDescent

    def search(X: np.ndarray) -> np.ndarray:
        index = NNDescent(X, n_neighbors=width, random_state=0, **settings)
        return index.neighbor_graph[0][:, 1 : NEIGHBORS + 1]

    return partial(search, dataset.X)


def ours_on_workers(dataset: Dataset) -> Callable[[], Any]:
    cluster.workers(2, "4GB")
    return lambda: np.asarray(sc.knn_graph(dataset.path).indices)


def out_of_core(dataset: Dataset) -> Callable[[], Any]:
    import dask.array
    from pynndescent.out_of_core import build_knn_graph

    cluster.workers(2, "4GB")
    rows = dask.array.from_zarr(dataset.path)

    def search() -> np.ndarray:
        graph = build_knn_graph(
            rows, NEIGHBORS + 1, memory_budget_rows=len(rows) // 4, random_state=0
        )
        return np.asarray(graph[0])[:, 1:]

    return search


def _in_one_process(
    title: str, dataset: Any, floor: float, width: int, target: float
) -> Comparison:
    """The floor and the width are those that give the two sides the same recall."""
    peer = f"NNDescent, width {width}"
    contenders = {OURS: partial(ours, floor=floor), peer: partial(nn_descent, width=width)}
    return Comparison(f"kNN graph: {title}", dataset, contenders, recall, {peer: target})


@cache
def _counts() -> Any:
    from sklearn.preprocessing import normalize

    return normalize(word_counts(_topics().y, np.random.default_rng(0)))


def _topics() -> Dataset:
    return Dataset("", np.random.default_rng(0).integers(16, size=100_000))


def _sparse_recall(_dataset: Dataset, indices: Any) -> dict[str, float]:
    """Check 500 rows against all pairs. A row that ties with the last true neighbour counts."""
    rows = np.arange(0, 100_000, 200)
    products = (_counts()[rows] @ _counts().T).toarray()
    least = np.partition(products, -NEIGHBORS - 1, axis=1)[:, [-NEIGHBORS - 1]]
    found = np.take_along_axis(products, np.asarray(indices)[rows], axis=1)
    return {"recall": float(np.mean(found >= least - 1e-6))}


def _sparse_ours(_dataset: Dataset) -> Callable[[], Any]:
    return lambda: sc.knn_graph(_counts(), metric="cosine").indices


def _sparse_descent(_dataset: Dataset) -> Callable[[], Any]:
    from pynndescent import NNDescent

    X = sparse.csr_matrix(_counts())
    return lambda: NNDescent(X, "cosine", n_neighbors=31, random_state=0).neighbor_graph[0][
        :, 1 : NEIGHBORS + 1
    ]


synthetic = partial(data.subspaces, 500_000, 96)
COMPARISONS = [
    _in_one_process("Fashion PCA-50", data.fashion_pca, 0.992, 16, 1.5),
    _in_one_process("Fashion, 784 columns", data.fashion, 0.985, 16, 1),
    _in_one_process("500,000 x 96", synthetic, 0.98, 19, 1.5),
    Comparison(
        "kNN graph: 100,000 sparse rows",
        _topics,
        {OURS: _sparse_ours, "NNDescent, width 31": _sparse_descent},
        _sparse_recall,
        {"NNDescent, width 31": 2},
        repeats=1,
    ),
    Comparison(
        "kNN graph on two workers: 500,000 x 96 from Zarr",
        synthetic,
        {OURS: ours_on_workers, "build_knn_graph, 4 shards or more": out_of_core},
        recall,
        {"build_knn_graph, 4 shards or more": 4},
        repeats=1,
        warm_rows=40_000,
    ),
]
