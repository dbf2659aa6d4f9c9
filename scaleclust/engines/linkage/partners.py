"""The lightest edge from each of a few nodes into a group of nodes, in one pass over the rows."""

from collections.abc import Iterator

import numpy as np

from scaleclust.core.arrays import Array, group_by, nbytes_of, stack_rows
from scaleclust.core.events import advance
from scaleclust.engines.linkage import forest_kernels as kernels
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.nodes import Nodes, Points, Weigher
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors.exact import is_dense_euclidean
from scaleclust.runtime import Runtime

_MATRIX_VALUES = 2**18


def best_partners(
    runtime: Runtime, nodes: Nodes, group_of_node: Array, ends: Points, wanted: Array
) -> tuple[Edges, Points]:
    """Return the edges, and the points at their far ends, which spares a pass to fetch those."""
    (wanted, _), first = np.unique(np.stack([wanted, ends.nodes]), axis=1, return_index=True)
    # An end's own radius would tie all partners denser than itself. Without it, the best of those
    # wins, from which the next move can go further down.
    ends, seen, radii = ends.take(first), [], ends.radii[first]
    ends = ends._replace(radii=np.zeros_like(radii))
    best = Edges(ends.nodes, np.empty_like(ends.nodes), np.full(len(first), np.inf, np.float32))
    arguments = (nodes.blocks, nodes.per_block(group_of_node), ends, wanted, nodes.weigh)
    for weights, places, points in runtime.stream(
        _search_block, *arguments, each_bytes=nbytes_of(ends)
    ):
        if (better := weights < best.weights).any():
            seen.append(points.take(places[better]))
            best.targets[better], best.weights[better] = seen[-1].nodes, weights[better]
    np.maximum(best.weights, radii, out=best.weights)
    return best, stack_rows(seen).of(best.targets)


def _search_block(
    points: Points, group_of_point: Array, queries: Points, wanted: Array, weigh: Weigher
) -> tuple[Array, Array, Points]:
    """Return each query's least weight, and its partner as a place among the points returned."""
    is_direct = is_dense_euclidean(weigh.space.search_metric, points.rows)
    search = _by_differences if is_direct else _by_matrices
    partners, weights = search(points, group_of_point, queries, wanted, weigh)
    advance(rows=len(points.nodes))
    used, places = np.unique(partners, return_inverse=True)
    return weights, places.astype(np.int32), points.take(used)


def _by_differences(
    points: Points, group_of_point: Array, queries: Points, wanted: Array, weigh: Weigher
) -> tuple[Array, Array]:
    """A block holds few points of each of many groups, too few for a matrix product each."""
    starts = np.searchsorted(wanted, np.arange(int(group_of_point.max()) + 2))
    sides = ((side.rows, weigh.squared_reach(side.radii)) for side in (points, queries))
    partners, squares = kernels.nearest_in_groups(*sides, group_of_point, starts)
    lengths = weigh.space.in_metric_units(np.sqrt(squares)) / np.float32(weigh.alpha)
    return partners, np.maximum(np.maximum(queries.radii, points.radii[partners]), lengths)


def _by_matrices(
    points: Points, group_of_point: Array, queries: Points, wanted: Array, weigh: Weigher
) -> tuple[Array, Array]:
    partners, least = np.zeros_like(wanted), np.full(len(wanted), np.inf, np.float32)
    for asking, members in _meetings(wanted, group_of_point):
        weights = weigh(queries.take(asking), points.take(members))
        partners[asking], least[asking] = members[weights.argmin(1)], weights.min(1)
        advance(edges=weights.size)
    return partners, least


def _meetings(wanted: Array, group_of_point: Array) -> Iterator[tuple[slice, Array]]:
    """Yield runs of queries that want one group, each with that group's points."""
    members = group_by(group_of_point, int(wanted[-1]) + 1)
    runs = np.unique(wanted, return_index=True, return_counts=True)
    for group, first, count in zip(*runs, strict=True):
        if size := len(members[group]):
            for span in forests.tiles(int(count), max(_MATRIX_VALUES // size, 16)):
                yield slice(first + span.start, first + span.stop), members[group]
