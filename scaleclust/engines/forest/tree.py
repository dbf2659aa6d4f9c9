"""The merge tree that describes the clusters: average linkage within them, and then between."""

from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.forest.leaves import Leaves
from scaleclust.engines.forest.merge_kernels import average_linkage, first_leaves
from scaleclust.graphs.kernels import Csr
from scaleclust.kernels.trees import subtree_sums


class Tree(NamedTuple):
    """Items 0 to n - 1 are the leaves, and merge i is item n + i. The last is the root."""

    children: Array
    """(merges, 2)"""
    cuts: Array
    """For each merge, the weight between its children."""
    leaf_volumes: Array

    @classmethod
    def of(cls, leaves: Leaves, labels: Array) -> "Tree":
        graph, n_leaves = leaves.graph, len(labels)
        inner, inner_cuts, items = _merges(graph.within(labels).edges, graph.masses, labels)
        clusters = graph.contracted(labels)
        outer, outer_cuts, _ = _merges(clusters.edges, clusters.masses, np.zeros(len(items), int))
        item_of = np.append(items, n_leaves + len(inner) + np.arange(len(outer)))
        children = np.concatenate([inner, item_of[outer]], dtype=np.int32)
        return cls(children, np.append(inner_cuts, outer_cuts).astype("f4"), leaves.volumes)

    @classmethod
    def restore(cls, arrays: dict[str, Array]) -> "Tree":
        return cls(arrays["tree_children"], arrays["tree_cuts"], arrays["tree_leaf_volumes"])

    def arrays(self) -> dict[str, Array]:
        return {
            "tree_children": self.children,
            "tree_cuts": self.cuts,
            "tree_leaf_volumes": self.leaf_volumes,
        }

    def normalised_cuts(self) -> Array:
        """At this root weight, a merge's children have even odds of being one tree."""
        volumes = subtree_sums(self.children, self.leaf_volumes)
        return self.cuts * (1 / volumes[self.children]).sum(axis=1)

    def cohesions(self, labels: Array) -> Array:
        """Return the normalised cut of each cluster's most even merge, or 1 if it is one leaf."""
        inner = self.children[: len(labels) - labels.max() - 1]
        order = np.argsort(subtree_sums(inner, self.leaf_volumes)[inner].min(axis=1))
        cluster_of_merge = labels[first_leaves(inner, len(labels))[len(labels) :]]
        cohesions = np.ones(labels.max() + 1)
        cohesions[cluster_of_merge[order]] = np.minimum(self.normalised_cuts()[order], 1)
        return cohesions

    def links(self, leaf_of_node: Array) -> Array:
        """Return a node on either side of each merge that cuts no edge."""
        node_of_leaf = np.empty(len(self.leaf_volumes), np.int32)
        node_of_leaf[leaf_of_node] = np.arange(len(leaf_of_node))
        leaf_of_item = first_leaves(self.children, len(self.leaf_volumes))
        return node_of_leaf[leaf_of_item[self.children[self.cuts == 0]]]


def _merges(edges: Csr, masses: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Merge until each label is one item. Return the children, the cuts and those items."""
    own = Csr(edges.indptr, edges.columns.copy(), edges.weights.copy())
    children, cuts = average_linkage(own, masses.copy())
    # What no edge joins is joined last, one item after another.
    items = np.setdiff1d(np.arange(len(labels) + len(children)), children, assume_unique=True)
    leaves = first_leaves(children, len(labels))[items]
    order = np.argsort(labels[leaves], kind="stable")
    items, is_joined = items[order], np.diff(labels[leaves[order]], prepend=-1) == 0
    tops = np.where(is_joined, len(labels) + len(children) + np.cumsum(is_joined) - 1, items)
    joins = np.column_stack([np.roll(tops, 1), items])[is_joined]
    is_last = ~np.roll(is_joined, -1)
    return np.concatenate([children, joins]), np.append(cuts, np.zeros(len(joins))), tops[is_last]
