"""The forest's passes: weigh the graph, grow one tree, cut it, and refine the cut."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scaleclust.core.arrays import Array, generator
from scaleclust.core.errors import ParameterError
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.forest.confidence import node_confidence
from scaleclust.engines.forest.hierarchy import LEAF_NODES, Tree, grow_tree
from scaleclust.engines.forest.membership import refine
from scaleclust.engines.forest.selection import Candidates, select
from scaleclust.engines.forest.weights import WeightedGraph, weigh
from scaleclust.neighbors.build import graph_for
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.reference import Reference
from scaleclust.neighbors.regions import Sketch
from scaleclust.runtime import Rows, Runtime

if TYPE_CHECKING:
    from scaleclust.engines.forest.estimator import BayesianSpanningForest


def fit(runtime: Runtime, rows: Rows, settings: "BayesianSpanningForest", given: Any) -> Clustering:
    graph = graph_for(runtime, rows, settings, given)
    if settings.n_neighbors is None:
        # Among few rows, a full list would reach into other clusters however far they are.
        graph = graph.narrowed(min(graph.n_neighbors, math.ceil(math.sqrt(graph.n_nodes))))

    def locate(nodes: Array) -> Array:
        found = graph.space.prepare(rows.take(runtime, graph.first_rows()[nodes]))
        return Sketch.fit(found, generator(settings.seed, "islands"))(found)

    if graph.n_nodes == 1:
        clustering = _one_node(graph, settings)
    else:
        weighted = weigh(runtime, graph)
        tree = grow_tree(runtime, weighted, settings.min_cluster_size or LEAF_NODES, locate)
        if tree.n_leaves < (settings.n_clusters or 1) <= graph.n_nodes:
            tree = grow_tree(runtime, weighted, 1, locate)
        clustering = _cut(runtime, graph, weighted, tree, settings)
        del weighted
    first_rows = graph.first_rows()
    labels, confidence = clustering.labels[first_rows], clustering.confidence[first_rows]
    reference = Reference.among(runtime, rows, first_rows, graph.space, labels, confidence)
    return replace(
        clustering, arrays=clustering.arrays | reference.arrays(), model=reference.model()
    )


def recut(runtime: Runtime, fitted: Clustering, settings: "BayesianSpanningForest") -> Clustering:
    """Cut a fitted tree again. The stored graph lets this repeat a fresh fit's refinement."""
    graph = stored_graph(fitted)
    if graph.n_nodes == 1:
        clustering = _one_node(graph, settings)
    else:
        tree = Tree(*(fitted.arrays[f"tree_{name}"] for name in Tree._fields))
        clustering = _cut(runtime, graph, weigh(runtime, graph), tree, settings)
    return replace(clustering, arrays=fitted.arrays | clustering.arrays, model=fitted.model)


def stored_graph(fitted: Clustering) -> NeighborGraph:
    assert fitted.graph is not None
    return fitted.graph


def _cut(
    runtime: Runtime,
    graph: NeighborGraph,
    weighted: WeightedGraph,
    tree: Tree,
    settings: "BayesianSpanningForest",
) -> Clustering:
    with runtime.stage("select"):
        candidates = Candidates.score(tree, graph.counts, weighted.dimension)
        chosen = select(
            candidates, settings.n_clusters, settings.resolution, settings.min_cluster_size
        )
        del candidates
    with runtime.stage("refine"):
        start, is_stray = chosen.labels[tree.leaf_of_node], chosen.is_stray[tree.leaf_of_node]
        labels = refine(
            runtime, weighted.adjacency, start, is_stray, graph.counts, chosen.least_rows
        )
        del start, is_stray
    with runtime.stage("confidence"):
        confidence = node_confidence(runtime, weighted, tree, chosen.labels, labels, graph.width)
    return Clustering(
        labels=labels[graph.node_of_row],
        confidence=confidence[graph.node_of_row],
        arrays={f"tree_{name}": array for name, array in tree._asdict().items()}
        | {"cluster_escape": chosen.escape, "cluster_cohesion": chosen.cohesion},
        diagnostics={
            "graph": graph.diagnostics,
            "intrinsic_dimension": weighted.dimension,
            "leaves": tree.n_leaves,
            "mean_confidence": float(confidence.mean()),
        },
        graph=graph,
    )


def _one_node(graph: NeighborGraph, settings: "BayesianSpanningForest") -> Clustering:
    n_rows = len(graph.node_of_row)
    if settings.n_clusters not in (None, 1):
        raise ParameterError(
            f"n_clusters is {settings.n_clusters}, but all {n_rows} sample(s) are the same row."
        )
    return Clustering(
        labels=np.zeros(n_rows, np.int32),
        confidence=np.ones(n_rows, np.float32),
        arrays={"cluster_escape": np.zeros(1), "cluster_cohesion": np.ones(1)},
        diagnostics={"graph": graph.diagnostics},
        graph=graph,
    )
