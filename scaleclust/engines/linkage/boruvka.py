"""The exact tree of rows with few columns, by Boruvka's method on a k-d tree.

The rows are cut into subtrees. A task finds the edges of its subtree that no outside row can
change, which is nearly all of them, and the driver then closes the seams.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.core.events import advance
from scaleclust.engines.linkage import forest_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.basins import ascent_edges
from scaleclust.engines.linkage.dimension import SAMPLE
from scaleclust.graphs.kernels import Edges
from scaleclust.kernels.simd import LANES
from scaleclust.neighbors import tree_kernels
from scaleclust.neighbors.kernels import Lists, empty_lists
from scaleclust.neighbors.parameters import DEFAULT_NEIGHBORS
from scaleclust.neighbors.tree_kernels import Exits, Tree
from scaleclust.runtime import Blocks, Runtime

_BLOCK_ROWS = 2**17
_LIST_ENTRIES = 2**21


class Spanned(NamedTuple):
    """Nodes are numbered by their place in the k-d tree."""

    order: Array
    """The point at each place."""
    radii: Array
    edges: Edges
    lengths: Array
    """Some nodes' distances to their nearest neighbours."""


class _Interior(NamedTuple):
    order: Array
    radii: Array
    """NaN where a row outside the block may be among the nearest."""
    floors: Array
    edges: Edges


class _Search(NamedTuple):
    tree: Tree
    cores: Array
    """(alpha * r_k)^2, so that squared distances compare with them as they are."""
    exits: Exits


def boruvka_tree(
    runtime: Runtime, points: Array, counts: Array, min_samples: int, alpha: float
) -> Spanned:
    """Return the minimum spanning tree of distinct float32 points. Its edges are in no order."""
    n_points = len(points)
    block_rows = max(min(_BLOCK_ROWS, 2 ** (_LIST_ENTRIES // min_samples).bit_length()), LANES)
    interiors = partial(_interiors, runtime, (points, counts), block_rows, min_samples, alpha)
    order, radii, floors, known = runtime.checkpoint("subtrees", interiors)
    del interiors
    with runtime.stage("seams"):
        points, counts = _rows_at(points, order), counts[order]
        tree = tree_kernels.build_tree(points)
        unsure = np.flatnonzero(np.isnan(radii)).astype(np.int32)
        for span in forests.tiles(len(unsure), block_rows):
            radii[unsure[span]] = _neighbours(tree, points, counts, unsure[span], min_samples)[1]
        sample = np.arange(0, n_points, max(n_points // SAMPLE, 1), dtype=np.int32)
        lengths = _neighbours(tree, points, counts, sample, DEFAULT_NEIGHBORS + 1)[0].distances
        search = _search(tree, radii, alpha, floors)
        del points, counts, floors
        parts = [known, *_grow(search, known, None)]
    return Spanned(order, radii, _reweighed(parts, radii, alpha), lengths)


def _interiors(
    runtime: Runtime, nodes: tuple[Array, Array], block_rows: int, min_samples: int, alpha: float
) -> _Interior:
    """Cut the nodes, as points and counts, into subtrees, and join what their tasks find."""
    n_points = len(nodes[0])
    bounds = even_bounds(n_points, block_rows)
    radii, floors, parts = np.empty(n_points, np.float32), np.empty(n_points, np.float32), []
    with runtime.stage("forests", n_points):
        order = tree_kernels.tree_order(nodes[0], block_rows)
        members = Blocks.split(order, bounds)
        blocks = (Blocks.on_driver(_rows_at, values, members) for values in nodes)
        interiors = runtime.stream(_interior, *blocks, min_samples, alpha)
        for interior, span in zip(interiors, spans(bounds), strict=True):
            order[span] = order[span][interior.order]
            radii[span], floors[span] = interior.radii, interior.floors
            sources, targets, weights = interior.edges
            parts.append(Edges(sources + span.start, targets + span.start, weights))
    return _Interior(order, radii, floors, forests.concatenate(parts))


def _rows_at(values: Array, numbers: Array) -> Array:
    return np.take(values, numbers, axis=0)


def _neighbours(
    tree: Tree, points: Array, counts: Array, own: Array, min_samples: int
) -> tuple[Lists, Array]:
    lists = empty_lists(len(own), max(min_samples - 1, 1))
    tree_kernels.nearest(tree, _rows_at(points, own), own, lists)
    advance(edges=lists.nodes.size)
    return lists, kernels.core_radii(lists, counts[own], counts, min_samples)


def _search(tree: Tree, radii: Array, alpha: float, floors: Array) -> _Search:
    cores = np.square(np.float32(alpha) * radii)
    return _Search(tree, cores, Exits(np.maximum(floors, cores), np.full(len(cores), -1, np.int32)))


def _interior(points: Array, counts: Array, min_samples: int, alpha: float) -> _Interior:
    order = tree_kernels.tree_order(points, LANES)
    points, counts, everyone = (
        _rows_at(points, order),
        counts[order],
        forests.singletons(len(order)),
    )
    tree = tree_kernels.build_tree(points)
    lists, radii = _neighbours(tree, points, counts, everyone, min_samples)
    # A ball that crosses the block's box may be too large, but it does reach the box.
    depths = tree_kernels.depths(tree, len(points))
    unsure = np.square(radii) > depths
    search = _search(tree, np.where(unsure, np.sqrt(depths), radii), alpha, np.zeros_like(radii))
    radii[unsure] = np.nan
    ascents = ascent_edges(kernels.ascents(lists, radii, alpha), radii)
    ascents = ascents._replace(weights=search.cores[ascents.sources])
    trust = np.where(unsure, np.float32(-1), np.maximum(depths, search.cores))
    parts = [ascents, *_grow(search, ascents, trust)]
    advance(rows=len(points))
    return _Interior(
        order, radii, np.minimum(search.exits.floors, depths), forests.concatenate(parts)
    )


def _grow(search: _Search, known: Edges, trust: Array | None) -> list[Edges]:
    """Join each component to its nearest, round after round, and return the new edges.

    An edge from a node to the outside of the tree may weigh as little as the node's `trust`, so
    its component joins only by lighter edges. Nodes with a negative trust are joined by none.
    """
    parts, (components, count) = [], forests.components(known, len(search.cores))
    if trust is None:
        limits = np.full(count, np.inf, np.float32)
    else:
        limits = trust[kernels.least_in_groups(trust, components, count)]
    while count > 1:
        best = limits.copy()
        sources = tree_kernels.cheapest_exits(*search[:2], components, search.exits, best)
        (leaving,) = np.nonzero(sources >= 0)
        found = Edges(sources[leaving], search.exits.partners[sources[leaving]], best[leaving])
        if trust is not None:
            found = forests.take(found, trust[found.targets] >= 0)
        parents = forests.singletons(count)
        kept = kernels.join(parents, components[found.sources], components[found.targets])
        if not kept.any():
            break
        parts.append(forests.take(found, kept))
        merged, count = kernels.number_sets(parents)
        components, limits = (
            merged[components],
            limits[kernels.least_in_groups(limits, merged, count)],
        )
        advance(edges=len(kept))
    return parts


def _reweighed(parts: list[Edges], radii: Array, alpha: float) -> Edges:
    """Turn squares back into radii. Where an end's r_k set the weight, restore it to the bit."""
    sources, targets, squares = forests.concatenate(parts)
    ends = np.maximum(radii[sources], radii[targets])
    longer = squares > np.square(np.float32(alpha) * ends)
    ends[longer] = np.maximum(np.sqrt(squares[longer]) / np.float32(alpha), ends[longer])
    return Edges(sources, targets, ends)
