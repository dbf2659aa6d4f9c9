"""The contextual block model: speed against Leiden, scale, planted graphs, the paper, and Cora."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score

import scaleclust as sc
from bench import cluster, data
from bench.data import Dataset
from bench.harness import OURS, Comparison
from tests.oracles.csbm_planted import CASES, PAPER_SETTINGS, Planted, misplaced, symmetric

CLUSTERS = 10
PUBLISHED = ("ir-ls", "sir-ls", "ir-lss")


def planted_graph(n_nodes: int) -> Dataset:
    """Ten edges a node, half of them inside the ten clusters, and 16 features."""
    name = f"planted-graph-{n_nodes}"
    path = data.CACHE / name / "edges.zarr"

    def make() -> data.Parts:
        sample = symmetric(100, 100 / 9, 2.5, CLUSTERS, n_columns=16).draw(n_nodes, 0)
        zarr.create_array(path, data=sample.edges, chunks=(2**20, 2))
        yield sample.X, sample.y

    return replace(data.stored(name, make), extras={"edges": str(path)})


def _edges(dataset: Dataset) -> np.ndarray:
    return np.asarray(zarr.open_array(dataset.extras["edges"], mode="r")[:])


def _ours(*, features: bool, matrix: bool = False) -> Callable[[Dataset], Callable[[], Any]]:
    def prepare(dataset: Dataset) -> Callable[[], Any]:
        X, graph = dataset.X if features else None, _edges(dataset)
        if matrix:
            shape = (len(dataset.y),) * 2
            graph = sparse.csr_array((np.ones(len(graph), bool), tuple(graph.T)), shape=shape)
            graph = (graph + graph.T).astype(np.float64)
        return lambda: sc.ContextualSBM(n_clusters=CLUSTERS).fit(X, graph=graph).labels_

    return prepare


def _leiden(dataset: Dataset) -> Callable[[], Any]:
    """Building the graph is left out of Leiden's time, though not out of ours."""
    import igraph

    graph = igraph.Graph(len(dataset.y), _edges(dataset))
    return lambda: graph.community_leiden("modularity", n_iterations=2).membership


def _on_workers(*, features: bool) -> Callable[[Dataset], Callable[[], Any]]:
    def prepare(dataset: Dataset) -> Callable[[], Any]:
        cluster.workers(2, "2GB")
        model, X = sc.ContextualSBM(n_clusters=CLUSTERS), dataset.path if features else None
        return lambda: model.fit(X, graph=dataset.extras["edges"]).labels_

    return prepare


def _quality(dataset: Dataset, labels: Any) -> dict[str, float]:
    # Every tenth node, so that scoring adds nothing to the peak memory.
    step = len(dataset.y) // 1_000_000 or 1
    labels = np.asarray(labels)[::step]
    return {
        "NMI": normalized_mutual_info_score(dataset.y[::step], labels),
        "K": len(np.unique(labels)),
    }


def _warmed(contender: Callable[[Dataset], Any]) -> Callable[[Dataset], Any]:
    """Warm up on a small graph of the same kind: the head of a graph's rows is not one."""

    def prepare(dataset: Dataset) -> Any:
        contender(planted_graph(20_000))()
        return contender(dataset)

    return prepare


COMPARISONS = [
    Comparison(
        "1M nodes, 10M edges (the graph alone should take at most a third of Leiden's time)",
        lambda: planted_graph(1_000_000),
        {
            OURS: _warmed(_ours(features=True)),
            f"{OURS}, SciPy matrix": _warmed(_ours(features=True, matrix=True)),
            f"{OURS}, graph alone": _warmed(_ours(features=False)),
            "igraph Leiden": _leiden,
        },
        _quality,
        targets={"igraph Leiden": 10},
        repeats=1,
        warm_rows=0,
    ),
    *(
        Comparison(
            f"10M nodes, 100M edges from Zarr on two workers of 2 GB, {title}",
            lambda: planted_graph(10_000_000),
            {OURS: _warmed(_on_workers(features=features))},
            _quality,
            repeats=1,
            warm_rows=0,
        )
        for title, features in (("with features", True), ("graph alone", False))
    ),
]


def _labels(planted: Planted, sample: Any, method: str = "soft") -> np.ndarray:
    model = sc.ContextualSBM(n_clusters=len(planted.rates), method=method)
    return model.fit(sample.X, graph=sample.graph).labels_


def _row(name: str, values: Any, digits: int = 2) -> None:
    cells = (f"{v:>9}" if isinstance(v, str) else f"{v:>9.{digits}f}" for v in values)
    print(f"  {name:<18}{''.join(cells)}", flush=True)


def _planted_cases() -> None:
    print("\nPlanted graphs of 10,000 nodes: % misplaced, mean of 3 seeds")
    _row("", ["oracle", "target", "default", *PUBLISHED])
    for name, planted in CASES.items():
        samples = [planted.draw(10_000, seed) for seed in range(3)]
        oracle = 100 * np.mean([planted.oracle_error(sample) for sample in samples])
        errors = [
            100 * np.mean([misplaced(s.y, _labels(planted, s, method)) for s in samples])
            for method in ("soft", *PUBLISHED)
        ]
        _row(name, [oracle, 1.4 * oracle + 0.1, *errors])


def _paper_settings() -> None:
    print("\nThe paper's two settings, 1,000 nodes: NMI, mean of 20 seeds")
    _row("", ["default", *PUBLISHED])
    for name, planted in PAPER_SETTINGS.items():
        samples = [planted.draw(1000, seed) for seed in range(20)]
        scores = [
            [normalized_mutual_info_score(s.y, _labels(planted, s, method)) for s in samples]
            for method in ("soft", *PUBLISHED)
        ]
        _row(name, np.mean(scores, axis=1), 3)


def _error_rate() -> None:
    print("\nTwo clusters, 200,000 nodes, equal ratios: % misplaced against exp(-(SNR1 + SNR2))")
    _row("SNR1 + SNR2", ["bound", "default", "ir-ls"])
    totals, errors = np.arange(2, 8), []
    for total in totals:
        # With p = 4q the graph's ratio is nq/2, and the features' is s^2/4.
        planted = symmetric(4 * total, total, np.sqrt(2 * total), count=2)
        sample = planted.draw(200_000, 0)
        errors.append([misplaced(sample.y, _labels(planted, sample, m)) for m in ("soft", "ir-ls")])
        _row(f"{planted.snr():.0f}", 100 * np.array([np.exp(-total), *errors[-1]]), 4)
    _row("slope of log error", [-1, *np.polyfit(totals, np.log(errors), 1)[0]])


def _cora() -> None:
    cora = np.load(data.labelled_file("cora.npz"))
    parts = (cora["x_data"], cora["x_indices"], cora["x_indptr"])
    X, y = sparse.csr_array(parts, shape=tuple(cora["x_shape"])), cora["y"]
    print("\nCora, K = 7, over 10 seeds (target: NMI 0.55)")
    _row("", ["mean", "least", "most"])
    models = (sc.ContextualSBM(n_clusters=7, random_state=seed) for seed in range(10))
    fits = [model.fit(X, graph=cora["edges"]).labels_ for model in models]
    for name, scores in {
        "NMI": [normalized_mutual_info_score(y, labels) for labels in fits],
        "accuracy": [1 - misplaced(y, labels) for labels in fits],
    }.items():
        _row(name, [np.mean(scores), min(scores), max(scores)], 3)


def report() -> None:
    _planted_cases()
    _paper_settings()
    _error_rate()
    _cora()
