"""Fitting: from the inputs, through the starts and the rounds, to a stored model."""

import warnings
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ParameterError, ScaleclustWarning
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.csbm.familiarity import Usual
from scaleclust.engines.csbm.features import FeatureMap
from scaleclust.engines.csbm.model import Model, signal_to_noise
from scaleclust.engines.csbm.network import Network, chosen_graph
from scaleclust.engines.csbm.passes import Partition
from scaleclust.engines.csbm.rounds import Fit, Refiner
from scaleclust.engines.csbm.search import best_fit, first_look
from scaleclust.engines.csbm.selection import Score, best_count, elbow
from scaleclust.engines.csbm.shares import MOST_CLUSTERS, labels_of
from scaleclust.neighbors.reference import Reference
from scaleclust.preprocessing.fence import far_labels, spare_clusters
from scaleclust.runtime import Rows, Runtime
from scaleclust.storage.columns import read_labels

if TYPE_CHECKING:
    from scaleclust.engines.csbm.estimator import ContextualSBM

_BYTES_PER_BLOCK_PAIR = 32


class Answer(NamedTuple):
    fit: Fit
    labels: Array
    confidence: Array


def network_of(
    runtime: Runtime, rows: Rows | None, options: "ContextualSBM", graph: Any
) -> Network:
    if rows is None and graph is None:
        raise InputError("There are neither features nor a graph. Give X, graph, or both.")
    graph, mapping = chosen_graph(runtime, rows, options, graph), None
    metric = getattr(graph, "metric", options.metric) or "euclidean"
    if rows:
        with runtime.stage("feature map"):
            fitting = partial(FeatureMap.fit, runtime, rows, options.features, metric, options.seed)
            mapping = runtime.checkpoint("feature map", fitting)
    return Network.build(runtime, rows, mapping, graph)


def refiner_for(runtime: Runtime, network: Network, options: "ContextualSBM") -> Refiner:
    cuts = network.weights.cuts
    return Refiner(runtime, network, options.method, options.max_iter, options.tol, cuts)


def cluster(
    runtime: Runtime, rows: Rows | None, options: "ContextualSBM", network: Network, start: Any
) -> Clustering:
    """`start` is the user's `init_labels`, if any."""
    refiner = refiner_for(runtime, network, options)

    def compute() -> Clustering:
        fit, search = _search(refiner, options, start)
        with runtime.stage("label"):
            answer = filled(refiner, fit, *refiner.labelled(fit))
        factor = search.get("penalty_factor", 1.0)
        value = Score.of(answer.fit, network).at(factor)
        search |= {"penalty_factor": factor, "penalised_objective": value}
        return described(refiner, answer, rows, options.seed, search)

    clustering = runtime.checkpoint("clusters", compute)
    if clustering.diagnostics["penalty_factor"] > 1:
        warnings.warn(
            f"{_unsettled(options)} The gains level off after {clustering.labels.max() + 1}, so "
            "that many were made. Give n_clusters, or raise max_clusters if you expect more.",
            ScaleclustWarning,
            stacklevel=2,
        )
    return clustering


def described(
    refiner: Refiner, answer: Answer, rows: Rows | None, seed: int, search: dict[str, Any]
) -> Clustering:
    """Return the labels with the model, and with all that `predict` needs."""
    runtime, network, fit = refiner.runtime, refiner.network, answer.fit
    labels, confidence = network.by_row(answer.labels), network.by_row(answer.confidence)
    with runtime.stage("label"):
        arrays, model, diagnostics = _describe(refiner, fit, answer.labels)
        arrays |= Usual.of(refiner, fit, rows, seed).arrays()
        arrays["means"] = np.empty((fit.n_clusters, 0))
        if rows and network.mapping:
            arrays["means"] = network.mapping.input_means(runtime, rows, labels, fit.n_clusters)
            model["n_columns"] = rows.n_columns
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
    if init_labels is not None:
        labels, count = _given_labels(init_labels, network.n_rows, options.n_clusters)
        _require_room(runtime, network, count)
        return refiner.refined("init_labels", network.by_node(labels), count), {}
    if len(network.far):
        return _beside_far_nodes(refiner, options)
    if options.n_clusters is not None:
        return _from_starts(refiner, options, options.n_clusters)
    return _with_best_count(refiner, options)


def _beside_far_nodes(refiner: Refiner, options: "ContextualSBM") -> tuple[Fit, dict[str, Any]]:
    """Search as if the far nodes were ordinary, and then give them the clusters to spare."""
    network, far = refiner.network, refiner.network.far
    ordinary = replace(refiner, network=network.with_stand_ins())
    if options.n_clusters is None:
        fit, search = _with_best_count(ordinary, options)
        spare = int(fit.n_clusters < options.max_clusters)
    else:
        searched = cache(partial(_from_starts, ordinary, options))
        spare = spare_clusters(
            lambda count: Score.of(searched(count)[0], network).at(), options.n_clusters, len(far)
        )
        fit, search = searched(options.n_clusters - spare)
    if not spare:
        return fit, search
    labels = labels_of(fit.shares)
    labels[far] = far_labels(len(far), fit.n_clusters, spare)
    # The graph may already have given the far nodes a cluster, which is now empty.
    used, labels = np.unique(labels, return_inverse=True)
    partition = Partition.of_labels(
        refiner.runtime, network, labels, options.n_clusters or len(used)
    )
    with refiner.runtime.stage("rounds"):
        statistics = partition.statistics(refiner.cuts, with_weights=True)
    return fit._replace(shares=partition.shares, statistics=statistics), search


def _from_starts(
    refiner: Refiner, options: "ContextualSBM", count: int
) -> tuple[Fit, dict[str, Any]]:
    _require_room(refiner.runtime, refiner.network, count)
    fit, reached = best_fit(refiner, count, options.init, options.seed)
    return fit, {"objective_by_start": reached}


def _with_best_count(refiner: Refiner, options: "ContextualSBM") -> tuple[Fit, dict[str, Any]]:
    network, (saved, save) = refiner.network, refiner.runtime.progress("counts")
    scores, best = saved[0] if saved else ({}, [])

    def score(count: int) -> float:
        if count not in scores:
            fit, search = _from_starts(refiner, options, count)
            scores[count] = Score.of(fit, network)
            if count == max(sorted(scores), key=lambda tried: scores[tried].at()):
                best[:] = fit, search
            save((scores, best))
        return scores[count].at()

    def glance(count: int) -> float:
        # Clusters of a few nodes each fit anything, since their variance vanishes.
        if count**2 > network.n_nodes:
            return -np.inf
        return Score.of(first_look(refiner, count, options.seed), network).at()

    limit = min(options.max_clusters, network.n_nodes)
    values = best_count(score, limit, glance if network.mapping else None)
    (fit, search), factor = best, 1.0
    if fit.n_clusters == options.max_clusters < network.n_nodes:
        if not (found := elbow(scores)):
            raise ParameterError(
                f"{_unsettled(options)} Give n_clusters, or raise max_clusters if you expect more."
            )
        count, factor = found
        fit, search = _from_starts(refiner, options, count)
    by_count = {str(count): value for count, value in values.items()}
    return fit, search | {"objective_by_count": by_count, "penalty_factor": factor}


def _unsettled(options: "ContextualSBM") -> str:
    return (
        f"The penalised objective is still rising at {options.max_clusters} clusters, so these "
        "data do not settle their number, as is usual for a real graph."
    )


def _require_room(runtime: Runtime, network: Network, n_clusters: int) -> None:
    if n_clusters > (most := min(network.n_nodes, MOST_CLUSTERS)):
        raise ParameterError(
            f"n_clusters is {n_clusters}, but {network.n_nodes:,} distinct node(s) "
            f"(n_samples={network.n_rows}) allow at most {most:,}. Ask for fewer."
        )
    nbytes = _BYTES_PER_BLOCK_PAIR * network.n_layers * n_clusters**2
    runtime.require(nbytes, f"The connectivity of {n_clusters:,} clusters", "Ask for fewer.")


def _given_labels(given: Any, n_rows: int, n_clusters: int | None) -> tuple[Array, int]:
    """Return labels from 0, with -1 for unknown, and their number. Ids are kept if they fit."""
    labels = read_labels(given, n_rows, "init_labels")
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


def filled(refiner: Refiner, fit: Fit, labels: Array, confidence: Array) -> Answer:
    """Mend the labels of a fit's nodes, so that no cluster is empty."""
    if _reseed(labels, confidence, fit.n_clusters, share=0.5):
        retry = refiner.refined(f"{fit.start}, reseeded", labels, fit.n_clusters)
        fit = max(fit, retry, key=lambda candidate: candidate.objective)
        labels, confidence = refiner.labelled(fit)
        # The data do not want so many clusters, so the extra ones take as little as they can.
        _reseed(labels, confidence, fit.n_clusters, share=0)
    return Answer(fit, labels, confidence)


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
    model = Model.estimate(fit.statistics)
    # A kNN graph is a function of the features, and so is no further evidence.
    is_evidence = not (network.neighbors and network.n_columns)
    graph_snr, feature_snr = signal_to_noise(statistics, with_graph=is_evidence)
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
        "far_nodes": len(network.far),
        "start": fit.start,
        "rounds": len(fit.objectives) - 1,
        "converged": fit.converged,
        "variance": statistics.variance / float(mapping.scale[0]) ** 2 if mapping else None,
        "graph_snr": graph_snr,
        "feature_snr": feature_snr,
        "error_bound": float(np.exp(-graph_snr - feature_snr)) if fit.n_clusters > 1 else 0.0,
    }
    return arrays | (mapping.arrays() if mapping else {}), {"variance": model.variance}, diagnostics
