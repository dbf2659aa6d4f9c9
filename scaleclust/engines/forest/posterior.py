"""The posterior of a fitted forest: on its neighbour graph, with its bandwidths fixed."""

import math

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.core.pictures import MergeTree, Picture
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.forest.algorithm import stored_graph
from scaleclust.engines.forest.contraction import contract
from scaleclust.engines.forest.draws import PartitionDraws, draw_partitions
from scaleclust.engines.forest.membership import one_hot, solve_memberships
from scaleclust.engines.forest.tree import Tree
from scaleclust.engines.forest.weights import weigh
from scaleclust.kernels.partitions import renumbered
from scaleclust.kernels.tally import TopFew
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.runtime import Runtime

# Joining the blocks holds the edges as a list twice and as rows twice.
_BYTES_PER_NEIGHBOR = 64
_EXTRA_TREES = 0.1


def _graph_with_edges(fitted: Clustering) -> NeighborGraph:
    if (graph := stored_graph(fitted)).n_nodes == 1:
        raise InputError("All the rows are the same, so the posterior has only one partition.")
    return graph


def sample(
    runtime: Runtime, fitted: Clustering, n_draws: int, root_weight: float | None, seed: int
) -> PartitionDraws:
    graph = _graph_with_edges(fitted)
    runtime.require(
        graph.n_nodes * graph.width * _BYTES_PER_NEIGHBOR,
        "A draw walks the whole graph, and",
        "root_memberships gives the draws' marginals at any size.",
    )
    adjacency = weigh(runtime, graph).adjacency
    group, root_weights = np.arange(graph.n_nodes, dtype=np.int32), adjacency.degrees.copy()
    if root_weight is None:
        group, is_core = _cores_contracted(fitted)
        # Only a component with no core needs a root elsewhere.
        root_weights[~is_core] *= _EXTRA_TREES / graph.n_nodes
    else:
        root_weights *= root_weight
    with runtime.stage("join"):
        whole = contract(runtime, adjacency, group)
    root_weights = np.bincount(group, root_weights)
    return draw_partitions(
        runtime, whole.blocks, root_weights, group[graph.node_of_row], n_draws, seed
    )


def _cores_contracted(fitted: Clustering) -> tuple[Array, Array]:
    """Group the more confident half of each cluster's nodes. Also return which those are."""
    first_rows = stored_graph(fitted).first_rows()
    labels, confidence = fitted.labels[first_rows], fitted.confidence[first_rows]
    sizes, order = np.bincount(labels), np.lexsort((confidence, labels))
    middles = np.cumsum(sizes) - (sizes + 1) // 2
    is_core = confidence >= confidence[order[middles[labels]]]
    return renumbered(np.where(is_core, labels, len(sizes) + np.arange(len(labels)))), is_core


def memberships(
    runtime: Runtime, fitted: Clustering, few: int, root_weight: float, tol: float
) -> TopFew:
    graph = _graph_with_edges(fitted)
    adjacency = weigh(runtime, graph).adjacency
    roots = one_hot(fitted.labels[graph.first_rows()])
    sweeps = math.ceil(-math.log(tol) / math.log1p(root_weight))
    with runtime.stage("memberships"):
        top = solve_memberships(runtime, adjacency, roots, root_weight, sweeps, few)
    return TopFew(*(np.take(part, graph.node_of_row, axis=0) for part in top))


def merge_tree(fitted: Clustering) -> list[Picture]:
    """Two groups have even odds of being one tree when the root weight is their normalised cut."""
    if "tree_children" not in fitted.arrays:
        return []
    tree = Tree.restore(fitted.arrays)
    weights = tree.normalised_cuts()
    heights = -np.log10(np.maximum(weights, weights.min(initial=1, where=weights > 0) / 10))
    leaves = fitted.arrays["tree_leaf_of_node"][stored_graph(fitted).node_of_row]
    return [MergeTree("Merge tree", "-log10 of the root weight", tree.children, heights, leaves)]
