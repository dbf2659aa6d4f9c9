"""Labelling the nodes of a new graph, or rows with no graph, by a fitted model."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from scaleclust.core.arrays import Array, Matrix, even_bounds, spans
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.csbm import shares as share
from scaleclust.engines.csbm.familiarity import Usual
from scaleclust.engines.csbm.features import FeatureMap, mapped
from scaleclust.engines.csbm.model import Model, Rule, Statistics
from scaleclust.engines.csbm.network import Network, chosen_graph
from scaleclust.engines.csbm.passes import feature_scores, softmax
from scaleclust.engines.csbm.rounds import Refiner
from scaleclust.engines.csbm.search import best_fit
from scaleclust.kernels.kmeans import squared_norms
from scaleclust.runtime import Rows, Runtime

if TYPE_CHECKING:
    from scaleclust.engines.csbm.estimator import ContextualSBM

_TILE_ROWS = 2**10
_MATCHING_STEPS = 10


def stored_model(clustering: Clustering) -> Model:
    parts = (clustering.arrays[f"model_{name}"] for name in ("proportions", "affinity", "means"))
    return Model(*parts, variance=clustering.model["variance"])


class RowModel(NamedTuple):
    """What a task needs in order to judge rows with no graph."""

    mapping: FeatureMap
    model: Model
    usual: Usual

    @classmethod
    def of(cls, fitted: Clustering) -> "RowModel":
        model = stored_model(fitted)
        # The graph's part is as large as the square of the clusters, and of no use here.
        model = model._replace(affinity=model.affinity[:, :1, :1])
        usual = Usual.restore(fitted.arrays)._replace(profiles=None)
        return cls(FeatureMap.restore(fitted.arrays), model, usual)


def label_rows(block: Matrix, fitted: RowModel) -> tuple[Array, Array]:
    """Label rows as isolated nodes."""
    mapping, model, usual = fitted
    features = mapped(block, mapping)
    labels, confidence = _by_features(features, model.rule(np.empty(0)))
    return labels, confidence * usual.of_rows(block, mapping, model, features)


def _familiarity(block: Matrix, fitted: RowModel) -> Array:
    mapping, model, usual = fitted
    return usual.of_rows(block, mapping, model, mapped(block, mapping))


def label_graph(
    runtime: Runtime, rows: Rows | None, options: "ContextualSBM", fitted: Clustering, graph: Any
) -> tuple[Array, Array]:
    """Run the default rounds with the model held fixed."""
    model, mapping = stored_model(fitted), FeatureMap.restore(fitted.arrays) if rows else None
    if rows is None:
        model = model._replace(means=model.means[:, :0])
    network = Network.build(runtime, rows, mapping, chosen_graph(runtime, rows, options, graph))
    free = Refiner(
        runtime, network, "soft", options.max_iter, options.tol, fitted.arrays["model_cuts"]
    )
    fixed = replace(free, model=model)
    starts, count = _starts(free, model, options.seed), len(model.proportions)
    fit = max((fixed.refined(*start, count) for start in starts), key=attrgetter("objective"))
    with runtime.stage("predict"):
        labels, confidence = fixed.labelled(fit)
        usual = Usual.restore(fitted.arrays)
        if usual.edges and usual.profiles is not None:
            confidence *= usual.edges(fixed.partition(fit).misfits(usual.profiles, fixed.cuts))
        labels, confidence = network.by_row(labels), network.by_row(confidence)
        if rows:
            parts = runtime.map(_familiarity, rows.blocks, RowModel.of(fitted))
            confidence *= np.concatenate(parts)
    return labels, confidence


def _starts(free: Refiner, model: Model, seed: int) -> Iterator[tuple[str, Array]]:
    """Yield the labels by features, then the new graph's own clusters under the model's ids.

    Where the features say little, rounds with a fixed model cannot find the clusters unaided.
    """
    runtime, network, count = free.runtime, free.network, len(model.proportions)
    with runtime.stage("features start"):
        parts = runtime.map(_by_features, network.features, model.rule(free.cuts))
    yield "features", np.concatenate([labels for labels, _ in parts])
    if count <= network.n_nodes:
        fit, _ = best_fit(free, count, "auto", seed)
        yield "matched", _matching(fit.statistics, model)[share.labels_of(fit.shares)]


def _matching(statistics: Statistics, model: Model) -> Array:
    """Return the model's id for each new cluster, by assignments that raise the likelihood."""
    links, sizes, own = statistics.layered_links, statistics.sizes, np.arange(len(model.means))
    degrees = links.sum(axis=(1, 2))
    chance = np.outer(degrees, degrees) / max(degrees.sum(), 1)
    logs, rates = np.log(model.affinity), model.affinity.sum(axis=1)
    gaps = np.outer(sizes, squared_norms(model.means)) - 2 * statistics.sums @ model.means.T
    alone = np.outer(sizes, np.log(model.proportions)) - gaps / (2 * model.variance)

    def linked(ids: Array) -> Array:
        """Score the edges of each cluster under each id, if their far ends have these ids."""
        seen = links.reshape(len(own), -1) @ logs[:, :, ids].reshape(len(own), -1).T
        return seen - chance @ rates[:, ids].T

    inside = links[own, :, own] @ logs[own, :, own].T - np.outer(chance[own, own], rates[own, own])
    candidates = [linear_sum_assignment(alone + inside / 2, maximize=True)[1]]
    for _ in range(_MATCHING_STEPS):
        ids = linear_sum_assignment(alone + linked(candidates[-1]), maximize=True)[1]
        if np.array_equal(ids, candidates[-1]):
            break
        candidates.append(ids)
    return max(candidates, key=lambda ids: (alone + linked(ids) / 2)[own, ids].sum())


def _by_features(features: Array, rule: Rule) -> tuple[Array, Array]:
    labels, confidence = np.empty(len(features), np.int32), np.empty(len(features), np.float32)
    for tile in spans(even_bounds(len(features), _TILE_ROWS)):
        probabilities = softmax(feature_scores(features[tile], rule))
        labels[tile], confidence[tile] = probabilities.argmax(axis=0), probabilities.max(axis=0)
    return labels, confidence
