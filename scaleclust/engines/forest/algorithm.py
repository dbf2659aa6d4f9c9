"""The forest's passes: weigh the graph, coarsen it, sweep the scales, decide, and refine."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.forest import clouds, defaults
from scaleclust.engines.forest.confidence import node_confidence
from scaleclust.engines.forest.decide import Outcome, Request, decide, natural_level
from scaleclust.engines.forest.geometry import Geometry, Layout
from scaleclust.engines.forest.leaves import Leaves, coarsen
from scaleclust.engines.forest.refinement import refined_leaves
from scaleclust.engines.forest.scales import Level, Sweep
from scaleclust.engines.forest.selection import Decision
from scaleclust.engines.forest.weights import WeightedGraph, weigh
from scaleclust.engines.levels import DOMINANT_SHARE, Levels, is_dominated
from scaleclust.neighbors.build import graph_for
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.near_copies import Groups, Nearness
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.neighbors.reference import Reference
from scaleclust.runtime import Blocks, Gather, Keep, Rows, Runtime

if TYPE_CHECKING:
    from scaleclust.engines.forest.estimator import BayesianSpanningForest

_SAMPLED_NODES = 4096
_LEAVES_PER_CLUSTER = 4
_BYTES_PER_LEAF = 400


class _Decided(NamedTuple):
    outcome: Outcome
    leaf_of_node: Array
    geometry: Geometry
    energy_ratio: float


def fit(runtime: Runtime, rows: Rows, settings: "BayesianSpanningForest", given: Any) -> Clustering:
    graph = _graph(runtime, rows, settings, given)
    if settings.n_neighbors is None:
        # Among few rows, a full list would reach into other clusters however far they are.
        graph = graph.narrowed(min(graph.n_neighbors, math.ceil(math.sqrt(graph.n_nodes))))
    request = Request(settings.n_clusters, settings.resolution, settings.min_cluster_size)
    clustering = _cluster(runtime, graph, request, partial(Geometry.measure, runtime, rows, graph))
    first_rows = graph.first_rows()
    labels, confidence = clustering.labels[first_rows], clustering.confidence[first_rows]
    reference = Reference.among(runtime, rows, first_rows, graph.space, labels, confidence)
    return replace(
        clustering,
        arrays=clustering.arrays | reference.arrays(),
        model=clustering.model | reference.model(),
    )


def _graph(runtime: Runtime, rows: Rows, search: NeighborParameters, given: Any) -> NeighborGraph:
    """Return the graph, searched again with one row of each group if near copies crowd it."""
    graph = graph_for(runtime, rows, search, given)
    nearness = Nearness.of(graph.some_distances(runtime, _SAMPLED_NODES), graph.metric)
    if not nearness or not (groups := Groups.of(runtime, graph, nearness)):
        return graph
    search = replace(search, n_neighbors=graph.n_neighbors, metric=graph.metric)
    del graph
    return groups.expanded(graph_for(runtime, groups.distinct(runtime, rows), search))


def recut(runtime: Runtime, fitted: Clustering, request: Request) -> Clustering:
    """Decide again. The stored graph and geometry let this repeat a fresh fit."""
    found = _cluster(runtime, stored_graph(fitted), request, lambda _: Geometry.restore(fitted))
    return replace(found, arrays=fitted.arrays | found.arrays, model=fitted.model | found.model)


def stored_graph(fitted: Clustering) -> NeighborGraph:
    assert fitted.graph is not None
    return fitted.graph


def _cluster(
    runtime: Runtime, graph: NeighborGraph, request: Request, locate: Callable[[Layout], Geometry]
) -> Clustering:
    if graph.n_nodes == 1:
        return _one_node(graph, request)
    weighted = weigh(runtime, graph)
    outcome, leaf_of_node, geometry, ratio = _decided(runtime, graph, weighted, request, locate)
    leaf_labels = outcome.levels[outcome.labels_level]
    if len(leaf_labels) < graph.n_nodes:
        with runtime.stage("refine", graph.n_nodes):
            leaf_of_node = refined_leaves(
                *(runtime, weighted.adjacency, leaf_of_node, graph.counts),
                labels=leaf_labels,
                resolution=outcome.resolution,
                least_rows=outcome.least_rows,
            )
    with runtime.stage("confidence"):
        labels, stability = leaf_labels[leaf_of_node], outcome.stability[leaf_of_node]
        confidence = node_confidence(runtime, weighted.adjacency, labels, stability)
        del stability
    diagnostics = outcome.facts | {
        "graph": graph.diagnostics,
        "intrinsic_dimension": weighted.dimension,
        "energy_ratio": ratio,
        "mean_confidence": float(confidence.mean()),
    }
    del weighted
    if is_dominated(np.bincount(labels, graph.counts)):
        diagnostics["evidence"] = _evidence(request, ratio, outcome)
    clustering = Clustering(
        labels=labels[graph.node_of_row],
        confidence=confidence[graph.node_of_row],
        arrays=outcome.arrays | geometry.arrays() | {"tree_leaf_of_node": leaf_of_node},
        diagnostics=diagnostics,
        graph=graph,
    )
    levels = Levels.of(outcome.levels, outcome.labels_level, leaf_of_node[graph.node_of_row])
    return levels.added_to(clustering)


def _decided(
    runtime: Runtime,
    graph: NeighborGraph,
    weighted: WeightedGraph,
    request: Request,
    locate: Callable[[Layout], Geometry],
) -> _Decided:
    leaf_of_node, swept, layout = _swept(runtime, graph, weighted, 1)
    with runtime.stage("select"):
        geometry = locate(layout)
        decision = swept.apply(_linked, leaf_of_node[geometry.links])
        ((natural, ratio),) = runtime.map(
            _natural, decision, geometry.spreads, graph.width, graph.metric, request
        )
    count, n_leaves = request.count(len(natural.nodes)), len(natural.labels)
    if n_leaves < min(_LEAVES_PER_CLUSTER * count, graph.n_nodes) and count > len(natural.nodes):
        leaf_of_node, swept, _ = _swept(runtime, graph, weighted, _LEAVES_PER_CLUSTER * count)
        decision, natural = swept.apply(_linked, leaf_of_node[geometry.links]), None
    with runtime.stage("select"):
        (outcome,) = runtime.map(decide, decision, natural, count, request)
    return _Decided(outcome, leaf_of_node, geometry, ratio)


def _swept(
    runtime: Runtime, graph: NeighborGraph, weighted: WeightedGraph, least_leaves: int
) -> tuple[Array, Blocks, Layout]:
    """Return each node's leaf, one block that holds the `Decision`, and the graph's layout."""
    leaf_of_node, leaves = coarsen(runtime, weighted, graph.counts, least_leaves)
    with runtime.stage("sweep"):
        swept, ((in_largest_part, components),) = runtime.run(
            _sweep,
            *(leaves, weighted.dimension, graph.width),
            into=(Keep(_BYTES_PER_LEAF * int(leaf_of_node.max())), Gather()),
        )
    return leaf_of_node, swept, Layout(leaf_of_node, in_largest_part, components)


def _sweep(leaves: Leaves, dimension: float, width: int) -> tuple[Decision, tuple[Array, Array]]:
    chance = clouds.chance_in(dimension, width)
    decision = Decision(leaves, Sweep.of(leaves, chance), chance)
    parts = decision.sweep.levels[-1]
    return decision, (parts.labels == parts.nodes.argmax(), decision.components)


def _linked(decision: Decision, links: Array) -> Decision:
    return replace(decision, links=links)


def _natural(
    decision: Decision, spreads: Array, width: int, metric: str, request: Request
) -> tuple[Level, float]:
    n_nodes = int(decision.sweep.levels[-1].nodes.max())
    cloud = clouds.cloud_like(spreads, n_nodes, width, metric)
    return natural_level(decision, cloud, request.min_cluster_size)


def _evidence(request: Request, ratio: float, outcome: Outcome) -> str:
    """Say why one cluster holds most of the rows."""
    measured = (
        f"The best partition of the graph's largest part has {ratio:.2f} of the energy that a "
        f"cloud of its shape with no clusters has, and under {defaults.CLOUD_ENERGY} is structure."
    )
    if request.n_clusters or request.resolution != 1:
        return f"n_clusters or resolution set the number of clusters. {measured}"
    if outcome.facts["largest_part"] <= DOMINANT_SHARE:
        return (
            f"The graph has separate parts, but those of under {outcome.least_rows:,} rows were "
            "merged with others. Lower min_cluster_size."
        )
    if ratio >= defaults.CLOUD_ENERGY:
        return f"No clusters were found within the largest one. {measured}"
    return (
        f"The levels agree most on these clusters, once those of under {outcome.least_rows:,} "
        f"rows are merged. {measured} See levels(), or raise resolution."
    )


def _one_node(graph: NeighborGraph, request: Request) -> Clustering:
    n_rows = len(graph.node_of_row)
    if request.n_clusters not in (None, 1):
        raise ParameterError(
            f"n_clusters is {request.n_clusters}, but all {n_rows} sample(s) are the same row."
        )
    return Clustering(
        labels=np.zeros(n_rows, np.int32),
        confidence=np.ones(n_rows, np.float32),
        arrays={"cluster_escape": np.zeros(1), "cluster_cohesion": np.ones(1)},
        diagnostics={"graph": graph.diagnostics, "evidence": "All the rows are the same."},
        graph=graph,
    )
