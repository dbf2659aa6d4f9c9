"""Labelling the nodes of a new graph, or rows with no graph, by a fitted model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from scaleclust.core.arrays import Array, Matrix, even_bounds, spans
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.csbm import shares as share
from scaleclust.engines.csbm.features import FeatureMap, mapped
from scaleclust.engines.csbm.model import Model, Rule, Statistics
from scaleclust.engines.csbm.network import Network, chosen_graph
from scaleclust.engines.csbm.passes import feature_scores, softmax
from scaleclust.engines.csbm.rounds import Refiner
from scaleclust.engines.csbm.starts import Starts
from scaleclust.runtime import Rows, Runtime

if TYPE_CHECKING:
    from scaleclust.engines.csbm.estimator import ContextualSBM

_TILE_ROWS = 2**10
_MATCHING_STEPS = 10


def stored_model(clustering: Clustering) -> Model:
    parts = (clustering.arrays[f"model_{name}"] for name in ("proportions", "affinity", "means"))
    return Model(*parts, variance=clustering.model["variance"])


def label_rows(block: Matrix, mapping: FeatureMap, rule: Rule) -> tuple[Array, Array]:
    """Label rows as isolated nodes."""
    return _by_features(mapped(block, mapping), rule)


def label_graph(
    runtime: Runtime, rows: Rows | None, options: "ContextualSBM", fitted: Clustering, graph: Any
) -> tuple[Array, Array]:
    """Run the default rounds with the model held fixed."""
    model, mapping = stored_model(fitted), rows and FeatureMap.restore(fitted.arrays)
    if rows is None:
        model = model._replace(means=model.means[:, :0])
    network = Network.build(runtime, rows, mapping, chosen_graph(runtime, rows, options, graph))
    free = Refiner(
        runtime, network, "soft", options.max_iter, options.tol, fitted.arrays["model_cuts"]
    )
    fixed = replace(free, model=model)
    fit, _ = fixed.best_of(_starts(free, model, options.seed), len(model.proportions))
    with runtime.stage("predict"):
        labels, confidence = fixed.labelled(fit)
    if neighbors := network.neighbors:
        originals = neighbors.first_rows()[neighbors.node_of_row]
        return labels[originals], confidence[originals]
    return labels, confidence


def _starts(free: Refiner, model: Model, seed: int) -> Iterator[tuple[str, Array]]:
    """Yield the labels by features, then the new graph's own clusters under the model's ids.

    Where the features say little, rounds with a fixed model cannot find the clusters unaided.
    """
    runtime, network, count = free.runtime, free.network, len(model.proportions)
    with runtime.stage("features start"):
        parts = runtime.map(_by_features, network.features, model.rule(free.cuts))
    yield "features", np.concatenate([labels for labels, _ in parts])
    if count <= network.n_distinct:
        fit, _ = free.best_of(Starts(runtime, network, count, seed).named("auto"), count)
        yield "matched", _matching(fit.statistics, model)[share.labels_of(fit.shares)]


def _matching(statistics: Statistics, model: Model) -> Array:
    """Return the model's id for each new cluster, by assignments that raise the likelihood."""
    links, logs, sizes = statistics.layered_links, np.log(model.affinity), statistics.sizes
    own = np.arange(len(sizes))
    gaps = np.square(model.means).sum(axis=1) * sizes[:, None] - 2 * statistics.sums @ model.means.T
    alone = np.outer(sizes, np.log(model.proportions)) - gaps / (2 * model.variance)
    inside = links[own, :, own] @ logs[own, :, own].T / 2
    candidates = [linear_sum_assignment(alone + inside, maximize=True)[1]]
    for _ in range(_MATCHING_STEPS):
        # Links between clusters can be scored only given the ids of the other ends.
        between = links.reshape(len(own), -1) @ logs[:, :, candidates[-1]].reshape(len(own), -1).T
        ids = linear_sum_assignment(alone + between, maximize=True)[1]
        if np.array_equal(ids, candidates[-1]):
            break
        candidates.append(ids)
    return max(
        candidates,
        key=lambda ids: alone[own, ids].sum() + np.vdot(links, logs[ids][:, :, ids]) / 2,
    )


def _by_features(features: Array, rule: Rule) -> tuple[Array, Array]:
    labels, confidence = np.empty(len(features), np.int32), np.empty(len(features), np.float32)
    for tile in spans(even_bounds(len(features), _TILE_ROWS)):
        probabilities = softmax(feature_scores(features[tile], rule))
        labels[tile], confidence[tile] = probabilities.argmax(axis=0), probabilities.max(axis=0)
    return labels, confidence
