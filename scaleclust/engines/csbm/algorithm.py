"""Fitting: from the inputs, through the starts and the rounds, to a stored model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.csbm.features import FeatureMap
from scaleclust.engines.csbm.model import Model, signal_to_noise
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.passes import Partition
from scaleclust.engines.csbm.rounds import Fit, Refiner
from scaleclust.engines.csbm.search import best_fit
from scaleclust.engines.csbm.selection import best_count, penalised_objective
from scaleclust.engines.csbm.shares import MOST_CLUSTERS
from scaleclust.neighbors.reference import Reference
from scaleclust.runtime import Rows, Runtime
from scaleclust.storage.columns import read_labels

if TYPE_CHECKING:
    from scaleclust.engines.csbm.estimator import ContextualSBM

_BYTES_PER_BLOCK_PAIR = 32


def cluster(
    runtime: Runtime, rows: Rows | None, options: "ContextualSBM", graph: Any, init_labels: Any
) -> Clustering:
    if rows is None and graph is None:
        raise InputError("There are neither features nor a graph. Give X, graph, or both.")
    with runtime.stage("feature map"):
        mapping = FeatureMap.fit(runtime, rows, options.features, options.seed) if rows else None
    network = Network.build(runtime, rows, mapping, graph)
    refiner = Refiner(
        runtime, network, options.method, options.max_iter, options.tol, network.weights.cuts
    )
    fit, search = _search(refiner, options, init_labels)
    with runtime.stage("label"):
        fit, labels, confidence = _fill_every_cluster(refiner, fit)
        arrays, model, diagnostics = _describe(refiner, fit, labels)
        arrays["means"] = np.empty((fit.n_clusters, 0))
        if rows and mapping:
            arrays["means"] = mapping.input_means(runtime, rows, labels, fit.n_clusters)
    if rows and (neighbors := network.neighbors):
        first = neighbors.first_rows()
        reference = Reference.choose(runtime, rows, neighbors, labels[first], confidence[first])
        arrays, model = arrays | reference.arrays(), model | reference.model()
        diagnostics["graph"] = neighbors.diagnostics
    return Clustering(
        labels=labels,
        confidence=confidence,
        arrays=arrays,
        model=model,
        diagnostics=diagnostics | search,
        is_pointwise="reference" in model,
    )


def _search(
    refiner: Refiner, options: "ContextualSBM", init_labels: Any
) -> tuple[Fit, dict[str, Any]]:
    """Return the best fit, and what else was tried."""
    runtime, network = refiner.runtime, refiner.network

    def from_starts(count: int) -> tuple[Fit, dict[str, Any]]:
        _require_room(runtime, network, count)
        fit, reached = best_fit(refiner, count, options.init, options.seed)
        return fit, {"objective_by_start": reached}

    if init_labels is not None:
        labels, count = _given_labels(init_labels, network.n_nodes, options.n_clusters)
        _require_room(runtime, network, count)
        return refiner.refined("init_labels", labels, count), {}
    if options.n_clusters is not None:
        return from_starts(options.n_clusters)

    best: list[Any] = []

    def score(count: int) -> float:
        fit, search = from_starts(count)
        value = penalised_objective(fit, network)
        if not best or (value, -count) > best[0]:
            best[:] = (value, -count), fit, search
        return value

    scores = best_count(score, options.max_clusters, network.n_distinct)
    return best[1], best[2] | {"objective_by_count": {str(k): v for k, v in scores.items()}}


def _require_room(runtime: Runtime, network: Network, n_clusters: int) -> None:
    if n_clusters > (most := min(network.n_distinct, MOST_CLUSTERS)):
        raise ParameterError(
            f"n_clusters is {n_clusters}, but {network.n_distinct:,} distinct node(s) "
            f"(n_samples={network.n_nodes}) allow at most {most:,}. Ask for fewer."
        )
    nbytes = _BYTES_PER_BLOCK_PAIR * network.n_layers * n_clusters**2
    runtime.require(nbytes, f"The connectivity of {n_clusters:,} clusters", "Ask for fewer.")


def _given_labels(given: Any, n_nodes: int, n_clusters: int | None) -> tuple[Array, int]:
    """Return labels from 0, with -1 for unknown, and their number. Ids are kept if they fit."""
    labels = read_labels(given, n_nodes, "init_labels")
    if labels.dtype.kind not in "biuf" or (labels != np.floor(labels)).any() or labels.min() < -1:
        raise InputError("init_labels must be whole numbers from 0, with -1 for unknown.")
    if not len(ids := np.unique(labels[labels >= 0])):
        raise InputError("init_labels are all -1. Label some nodes, or leave them out.")
    if len(ids) > (n_clusters := n_clusters or len(ids)):
        raise ParameterError(
            f"init_labels has {len(ids):,} clusters, but n_clusters is {n_clusters}. "
            "Leave n_clusters out."
        )
    if ids[-1] >= n_clusters:
        labels = np.where(labels < 0, -1, np.searchsorted(ids, labels))
    return labels.astype(np.int32), n_clusters


def _fill_every_cluster(refiner: Refiner, fit: Fit) -> tuple[Fit, Array, Array]:
    """Return the labels and confidence, with no cluster empty and copies of a row together."""
    neighbors, count = refiner.network.neighbors, fit.n_clusters
    distinct = neighbors.first_rows() if neighbors else slice(None)
    of_row = neighbors.node_of_row if neighbors else slice(None)

    def labelled(fit: Fit) -> tuple[Array, Array]:
        labels, confidence = refiner.labelled(fit)
        return labels[distinct], confidence[distinct]

    labels, confidence = labelled(fit)
    if _reseed(labels, confidence, count, share=0.5):
        retry = refiner.refined(fit.start, labels[of_row], count)
        fit = max(fit, retry, key=lambda candidate: candidate.objective)
        labels, confidence = labelled(fit)
        # The data do not want so many clusters, so the extra ones take as little as they can.
        _reseed(labels, confidence, count, share=0)
    return fit, labels[of_row], confidence[of_row]


def _reseed(labels: Array, confidence: Array, n_clusters: int, share: float) -> bool:
    """Move the least certain of the largest cluster to each empty one. Say if there was any."""
    sizes = np.bincount(labels, minlength=n_clusters)
    for empty in (empties := np.flatnonzero(sizes == 0)):
        (members,) = np.nonzero(labels == (largest := sizes.argmax()))
        count = max(int(share * len(members)), 1)
        moved = members[np.argsort(confidence[members], kind="stable")[:count]]
        labels[moved], confidence[moved] = empty, 0
        sizes[empty], sizes[largest] = count, len(members) - count
    return len(empties) > 0


def _describe(
    refiner: Refiner, fit: Fit, labels: Array
) -> tuple[dict[str, Array], dict[str, Any], dict[str, Any]]:
    """Return the result's arrays, the rest of its model, and its diagnostics."""
    network, mapping = refiner.network, refiner.network.mapping
    partition = Partition.of_labels(refiner.runtime, network, labels, fit.n_clusters)
    statistics = partition.statistics(refiner.cuts, with_weights=True)
    model, (graph_snr, feature_snr) = Model.estimate(fit.statistics), signal_to_noise(statistics)
    arrays = {
        "connectivity": statistics.connectivity,
        "objective": np.array(fit.objectives),
        "model_proportions": model.proportions,
        "model_affinity": model.affinity,
        "model_means": model.means,
        "model_cuts": refiner.cuts,
    }
    diagnostics = {
        "edges": network.graph.n_entries // 2,
        "layers": network.n_layers,
        "features": mapping and ("text" if mapping.is_text else "numeric"),
        "start": fit.start,
        "rounds": len(fit.objectives) - 1,
        "converged": fit.converged,
        "variance": statistics.variance / float(mapping.scale[0]) ** 2 if mapping else None,
        "graph_snr": graph_snr,
        "feature_snr": feature_snr,
        "error_bound": float(np.exp(-graph_snr - feature_snr)) if fit.n_clusters > 1 else 0.0,
    }
    return arrays | (mapping.arrays() if mapping else {}), {"variance": model.variance}, diagnostics
