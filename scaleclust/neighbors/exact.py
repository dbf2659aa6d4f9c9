"""Exact neighbours among rows that one process holds."""

from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.events import advance
from scaleclust.neighbors import kernels, metrics
from scaleclust.neighbors.cells import search_cells
from scaleclust.neighbors.kernels import Cells, Lists

TREE_COLUMNS = 5
"""Up to this many columns, a k-d tree is about as fast as an approximate search."""
_EXACT_TREE_COLUMNS = 9
_TREE_QUERIES = 4096
_ROW_TILE, _QUERY_TILE = 4096, 256


def is_dense_euclidean(search_metric: str, rows: Any) -> bool:
    """Return whether products and trees apply: Euclidean distance on dense rows."""
    return search_metric == "euclidean" and isinstance(rows, np.ndarray)


def exact_lists(
    search_metric: str, cells: Cells, queries: Any, own: Array, width: int, within: Any = np.inf
) -> Lists:
    """Return each query's nearest rows within a distance, other than row `own`."""
    if not is_dense_euclidean(search_metric, queries):
        return _by_matrix(search_metric, cells.rows, queries, own, width)
    tree_columns = _EXACT_TREE_COLUMNS if len(queries) > _TREE_QUERIES else TREE_COLUMNS
    if queries.shape[1] <= tree_columns:
        return _by_tree(cells.rows, queries, own, width)
    # A spare slot, since distances from products may swap the last two.
    lists = kernels.empty_lists(len(queries), width + 1, np.square(within * 1.001))
    search_cells(cells, queries, own, lists, np.inf)
    kernels.remeasure(queries, cells.rows, lists)
    return Lists(*(part[:, :width].copy() for part in lists))


def _by_tree(rows: Array, queries: Array, own: Array, width: int) -> Lists:
    from scipy.spatial import KDTree

    tree = KDTree(rows, leafsize=24, balanced_tree=False)
    lists = kernels.empty_lists(len(queries), width)
    for span in spans(even_bounds(len(queries), _TREE_QUERIES)):
        distances, nodes = tree.query(queries[span], width + 1)
        # Drop the row itself, which ties may put anywhere, or else the farthest.
        dropped = nodes == own[span, None]
        dropped[:, -1] |= ~dropped.any(axis=1)
        nodes[nodes == len(rows)] = -1
        lists.nodes[span] = nodes[~dropped].reshape(-1, width)
        lists.distances[span] = distances[~dropped].reshape(-1, width)
        advance(edges=len(nodes) * width)
    return lists


def _by_matrix(search_metric: str, rows: Any, queries: Any, own: Array, width: int) -> Lists:
    lists = kernels.empty_lists(queries.shape[0], width)
    for columns in spans(even_bounds(rows.shape[0], _ROW_TILE)):
        tile = rows[columns] if isinstance(rows, np.ndarray) else rows[columns].tocsc()
        for span in spans(even_bounds(queries.shape[0], _QUERY_TILE)):
            matrix = metrics.pairwise_distances(search_metric, queries[span], tile)
            found = Lists(lists.nodes[span], lists.distances[span])
            kernels.offer_matrix(found, own[span], matrix, columns.start)
            advance(edges=found.nodes.size)
    return lists
