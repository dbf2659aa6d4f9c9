"""Exact neighbours among rows that one process holds."""

from typing import Any

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.events import advance
from scaleclust.kernels.simd import LANES
from scaleclust.neighbors import kernels, metrics, tree_kernels
from scaleclust.neighbors.cells import search_cells
from scaleclust.neighbors.kernels import Cells, Lists
from scaleclust.neighbors.posting_kernels import search_postings
from scaleclust.preprocessing.fence import without_far_rows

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
    if search_metric == "euclidean" and not isinstance(queries, np.ndarray):
        return _by_postings(
            cells.rows,
            queries,
            own,
            kernels.empty_lists(len(own), width, np.square(within * 1.001)),
        )
    if not is_dense_euclidean(search_metric, queries):
        return _by_matrix(search_metric, cells.rows, queries, own, width)
    tree_columns = _EXACT_TREE_COLUMNS if len(queries) > _TREE_QUERIES else TREE_COLUMNS
    if queries.shape[1] <= tree_columns:
        lists = kernels.empty_lists(len(queries), width, within * 1.001)
        return _by_tree(cells.rows, queries, own, lists)
    # A spare slot, since distances from products may swap the last two.
    lists = kernels.empty_lists(len(queries), width + 1, np.square(within * 1.001))
    search_cells(cells, queries, own, lists, np.inf)
    kernels.remeasure(queries, cells.rows, lists)
    return Lists(*(part[:, :width].copy() for part in lists))


def flat_lists(search_metric: str, rows: Any, queries: Any, own: Array, width: int) -> Lists:
    """Return what `exact_lists` does, for rows that are not sorted into cells."""
    dense = is_dense_euclidean(search_metric, rows)
    centres = without_far_rows(rows).mean(axis=0, keepdims=True) if dense else np.empty(0)
    cells = Cells(rows, centres, np.array([0, rows.shape[0]]))
    return exact_lists(search_metric, cells, queries, own, width)


def _by_tree(rows: Array, queries: Array, own: Array, lists: Lists) -> Lists:
    order = tree_kernels.tree_order(rows, LANES)
    tree = tree_kernels.build_tree(np.take(rows, order, axis=0))
    # The last entry maps -1, which stands for no row, to itself.
    row_at, place_of = np.append(order, np.int32(-1)), np.full(len(order) + 1, -1, np.int32)
    place_of[order] = np.arange(len(order), dtype=np.int32)
    for span in spans(even_bounds(len(queries), _TREE_QUERIES)):
        found = Lists(lists.nodes[span], lists.distances[span])
        tree_kernels.nearest(tree, queries[span], place_of[own[span]], found)
        found.nodes[:] = row_at[found.nodes]
        advance(edges=found.nodes.size)
    return lists


def _by_postings(rows: Any, queries: Any, own: Array, lists: Lists) -> Lists:
    for span in spans(even_bounds(rows.shape[0], _ROW_TILE)):
        parts = (
            (m.indptr.astype(np.int64), m.indices.astype(np.int32, copy=False), m.data)
            for m in (queries, rows[span].tocsc())
        )
        search_postings(next(parts), own, lists, next(parts), (span.start, span.stop))
        advance(edges=lists.nodes.size)
    return Lists(lists.nodes, np.sqrt(lists.distances))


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
