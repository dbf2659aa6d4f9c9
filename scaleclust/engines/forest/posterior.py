"""The posterior of a fitted forest: on its neighbour graph, with its bandwidths fixed."""

import math

import numpy as np

from scaleclust.core.pictures import MergeTree, Picture
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.forest.algorithm import stored_graph
from scaleclust.engines.forest.contraction import contract
from scaleclust.engines.forest.draws import PartitionDraws, draw_partitions
from scaleclust.engines.forest.membership import one_hot, solve_memberships
from scaleclust.engines.forest.weights import weigh
from scaleclust.kernels.tally import TopFew
from scaleclust.kernels.trees import subtree_sums
from scaleclust.runtime import Runtime

# Joining the blocks holds the edges as a list twice and as rows twice.
_BYTES_PER_NEIGHBOR = 64
_EXTRA_TREES_PER_CLUSTER = 0.1


def sample(
    runtime: Runtime, fitted: Clustering, n_draws: int, root_weight: float | None, seed: int
) -> PartitionDraws:
    graph = stored_graph(fitted)
    runtime.require(
        graph.n_nodes * graph.width * _BYTES_PER_NEIGHBOR,
        "A draw walks the whole graph, and",
        "root_memberships gives the draws' marginals at any size.",
    )
    if root_weight is None:
        # The walks then take about ten steps a node, however many clusters there are.
        root_weight = _EXTRA_TREES_PER_CLUSTER * len(fitted.cluster_ids) / graph.n_nodes
    adjacency = weigh(runtime, graph).adjacency
    with runtime.stage("join"):
        whole = contract(runtime, adjacency, np.arange(graph.n_nodes, dtype=np.int32))
    root_weights = root_weight * whole.degrees
    return draw_partitions(runtime, whole.blocks, root_weights, graph.node_of_row, n_draws, seed)


def memberships(
    runtime: Runtime, fitted: Clustering, few: int, root_weight: float, tol: float
) -> TopFew:
    graph = stored_graph(fitted)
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
    children, cuts, volumes, leaf_of_node = (
        fitted.arrays[f"tree_{name}"]
        for name in ("children", "cuts", "leaf_volumes", "leaf_of_node")
    )
    weights = cuts * (1 / subtree_sums(children, volumes)[children]).sum(axis=1)
    heights = -np.log10(np.maximum(weights, weights.min(initial=1, where=weights > 0) / 10))
    leaves = leaf_of_node[stored_graph(fitted).node_of_row]
    return [MergeTree("Merge tree", "-log10 of the root weight", children, heights, leaves)]
