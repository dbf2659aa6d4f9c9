"""The merge distortion of Eldridge, Belkin and Wang: the greatest gap between two trees' heights.

Of all pairs of rows, the gap is greatest at a row with itself or at two rows that are next to each
other in one of the dendrograms. For take any pair, and walk between them in the first dendrogram:
no step is higher there than the pair, and in the second some step is at least as high as the pair.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ParameterError
from scaleclust.engines.linkage.forests import rising_order
from scaleclust.engines.linkage.hierarchy_kernels import range_maxima
from scaleclust.engines.linkage.tree import ClusterTree
from scaleclust.neighbors.metrics import as_lengths

Units = Literal["density", "radius"]


def merge_distortion(
    tree_a: Any, tree_b: Any, units: Units = "density", *, rows: tuple[Any, Any] | None = None
) -> float:
    """Return the greatest difference between two trees in the height at which any two rows merge.

    It is exact, includes each row with itself, and takes O(n log n) time.

    Parameters
    ----------
    tree_a, tree_b
        Each a `ClusterTree`, or a fitted `RobustSingleLinkage`.
    units
        "density" compares k / (n r^d), as a share of its peak in either tree. "radius" compares r.
    rows
        The rows that the trees share: their numbers in the first and, pair by pair, in the second.
        By default the trees must have the same rows in the same order.
    """
    if units not in ("density", "radius"):
        raise ParameterError(f"units is {units!r}; choose density or radius.")
    trees = (_as_tree(tree_a), _as_tree(tree_b))
    if units == "density" and trees[0].n_columns != trees[1].n_columns:
        raise InputError(
            f"Densities in {trees[0].n_columns} and in {trees[1].n_columns} columns do not "
            'compare. Use units="radius".'
        )
    a, b = (_Side(tree, nodes) for tree, nodes in zip(trees, _shared(*trees, rows), strict=True))
    walks = (a.walk(), b.walk())
    radii = [side.heights(walks) for side in (a, b)]
    if units == "radius":
        return float(np.abs(radii[0].astype(np.float64) - radii[1]).max())
    logs = [_log_densities(tree, heights) for tree, heights in zip(trees, radii, strict=True)]
    peak = max(values.max() for values in logs)
    return float(np.abs(np.exp(logs[0] - peak) - np.exp(logs[1] - peak)).max())


class _Side(NamedTuple):
    tree: ClusterTree
    nodes: Array
    """The node of each shared row."""

    def walk(self) -> Array:
        """Return the shared rows in the dendrogram's order."""
        return rising_order(self.tree.leaf_order[0][self.nodes])

    def heights(self, walks: tuple[Array, Array]) -> Array:
        """Return the height of each shared row with itself, and then of each step of the walks."""
        (places, gaps), radii = self.tree.leaf_order, self.tree.radii[self.nodes]
        places, heights = places[self.nodes], [radii]
        for walk in walks:
            stops = places[walk]
            # Copies of one row merge at their core radius.
            heights.append(np.maximum(range_maxima(gaps, stops[:-1], stops[1:]), radii[walk[1:]]))
        return np.concatenate(heights)


def _as_tree(given: Any) -> ClusterTree:
    tree = given.tree_ if hasattr(type(given), "tree_") else given
    if not isinstance(tree, ClusterTree):
        raise InputError(
            f"A {type(given).__name__} is not a cluster tree. Give a RobustSingleLinkage's tree_."
        )
    return tree


def _shared(a: ClusterTree, b: ClusterTree, rows: tuple[Any, Any] | None) -> tuple[Array, Array]:
    if rows is None:
        if a.n_rows != b.n_rows:
            raise InputError(
                f"The trees have {a.n_rows:,} and {b.n_rows:,} rows. Name the ones that they share "
                "with rows=(numbers in the first, numbers in the second)."
            )
        return a.node_of_row, b.node_of_row
    if len(rows) != 2 or np.shape(rows[0]) != np.shape(rows[1]) or not np.size(rows[0]):
        raise ParameterError("rows must be two lists of row numbers, equally long and not empty.")
    return a.nodes_of(rows[0]).ravel(), b.nodes_of(rows[1]).ravel()


def _log_densities(tree: ClusterTree, radii: Array) -> Array:
    """Return log(k / (n r^d)). Copies of a row count as no denser than the densest other place."""
    lengths = as_lengths(tree.metric, np.maximum(radii, tree.least_height, dtype=np.float64))
    n_counted = tree.n_rows if tree.counts_copies else len(tree.radii)
    return np.log(tree.min_samples / n_counted) - tree.n_columns * np.log(lengths)
