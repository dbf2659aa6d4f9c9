"""The forest against Leiden, spectral clustering and EVoC."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import scaleclust as sc
from bench import data
from bench.data import Dataset
from bench.harness import OURS, Comparison


def ours_given_graph(dataset: Dataset) -> Callable[[], Any]:
    graph = sc.knn_graph(dataset.X)
    return lambda: sc.BayesianSpanningForest().fit(dataset.X, graph=graph).labels_


def _igraph(indices: np.ndarray) -> Any:
    import igraph

    sources = np.repeat(np.arange(len(indices)), indices.shape[1])
    return igraph.Graph(len(indices), np.column_stack([sources, indices.ravel()])).simplify()


def _leiden(graph: Any) -> list[int]:
    return graph.community_leiden("modularity").membership


def leiden_given_graph(dataset: Dataset) -> Callable[[], Any]:
    """Building igraph's own graph is not timed."""
    return partial(_leiden, _igraph(sc.knn_graph(dataset.X).indices))


def spectral_given_graph(dataset: Dataset, solver: str) -> Callable[[], Any]:
    """It is told the true K."""
    from sklearn.cluster import SpectralClustering

    edges = sc.knn_graph(dataset.X).to_scipy()
    edges.data[:] = 1
    model = SpectralClustering(
        len(np.unique(dataset.y)), affinity="precomputed", eigen_solver=solver, random_state=0
    )
    return partial(model.fit_predict, (edges + edges.T) / 2)


def ours(dataset: Dataset) -> Callable[[], Any]:
    return lambda: np.asarray(sc.BayesianSpanningForest().fit(dataset.path).labels_)


def _read(dataset: Dataset) -> np.ndarray:
    return Dataset(dataset.path, dataset.y).X


def descent_and_leiden(dataset: Dataset) -> Callable[[], Any]:
    from pynndescent import NNDescent

    def run() -> list[int]:
        indices, _ = NNDescent(_read(dataset), n_neighbors=16, random_state=0).neighbor_graph
        return _leiden(_igraph(indices[:, 1:]))

    return run


def evoc(dataset: Dataset) -> Callable[[], Any]:
    """With no seed, which lets it use all its threads."""
    from evoc import EVoC

    return lambda: EVoC().fit_predict(_read(dataset))


def _both_ways(title: str, dataset: Any, **timing: Any) -> list[Comparison]:
    solvers = {f"spectral, {s}": partial(spectral_given_graph, solver=s) for s in ("lobpcg", "amg")}
    given = {OURS: ours_given_graph, "Leiden": leiden_given_graph} | solvers
    whole = {OURS: ours, "pynndescent and Leiden": descent_and_leiden, "EVoC": evoc}
    given_targets = {"Leiden": 3} | dict.fromkeys(solvers, 10)
    whole_targets = {"pynndescent and Leiden": 2, "EVoC": 2}
    return [
        Comparison(
            f"Forest, given the graph: {title}", dataset, given, targets=given_targets, **timing
        ),
        Comparison(
            f"Forest, Zarr to labels: {title}", dataset, whole, targets=whole_targets, **timing
        ),
    ]


COMPARISONS = [
    *_both_ways("Fashion PCA-50", data.fashion_pca),
    *_both_ways(
        "200,000 x 32", partial(data.subspaces, 200_000, 32, 20), repeats=1, warm_rows=20_000
    ),
    Comparison(
        "Forest, many clusters: 1,000,000 x 64 in 5,000",
        partial(data.blobs, 1_000_000, 64, 5000),
        {OURS: ours},
        repeats=1,
        warm_rows=20_000,
    ),
]
