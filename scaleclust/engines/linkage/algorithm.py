"""From rows to the cluster tree: which route to take, and the steps of each."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.core.errors import ParameterError
from scaleclust.core.shape import Shape
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage.all_pairs import all_pairs_tree
from scaleclust.engines.linkage.basins import Basins
from scaleclust.engines.linkage.boruvka import boruvka_tree
from scaleclust.engines.linkage.dimension import SAMPLE, intrinsic_dimension
from scaleclust.engines.linkage.graph_forest import LocalGraph
from scaleclust.engines.linkage.nodes import Nodes, Weigher
from scaleclust.engines.linkage.outliers import remeasured
from scaleclust.engines.linkage.repair import Repair
from scaleclust.engines.linkage.repeats import are_point_masses
from scaleclust.engines.linkage.tree import ClusterTree
from scaleclust.graphs.kernels import Edges
from scaleclust.neighbors import metrics
from scaleclust.neighbors.build import EXACT_NODES, graph_for
from scaleclust.neighbors.duplicates import find_copies
from scaleclust.neighbors.exact import TREE_COLUMNS
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.near_copies import Groups, Nearness
from scaleclust.neighbors.parameters import DEFAULT_NEIGHBORS, NeighborParameters
from scaleclust.runtime import Rows, Runtime

_EXACT_TREE_COLUMNS = 10
"""Up to this many columns a k-d tree beats comparing all pairs, and the rows fit the driver."""
_WIDEST_GRAPH = 1000
_SPACE_SAMPLE = 256


class Recipe(NamedTuple):
    min_samples: int
    alpha: float
    split: bool
    exact: bool | None
    search: NeighborParameters
    may_ignore_copies: bool = False

    def counts_copies(self, counts: Array) -> bool:
        """Copies alone can fill the ball that measures density, and make a peak of any row."""
        can_ignore = self.may_ignore_copies and len(counts) > self.min_samples
        return bool(not can_ignore or counts.max() == 1 or are_point_masses(counts))

    def counted(self, counts: Array) -> Array:
        """Return what each distinct row counts for towards `min_samples`."""
        return counts if self.counts_copies(counts) else np.ones_like(counts)


class Grown(NamedTuple):
    tree: ClusterTree
    first_rows: Array
    """The first row of each node."""
    space: metrics.Space
    diagnostics: dict[str, Any]
    distances: Array
    """From some nodes to their nearest neighbours."""
    graph: NeighborGraph | None = None


def grow_tree(runtime: Runtime, rows: Rows, recipe: Recipe, given: Any = None) -> Grown:
    """Return the tree. Where copies count once, so do near copies."""
    grown = _by_cheapest_route(runtime, rows, recipe, given)
    metric = grown.tree.metric
    nearness = Nearness.of(grown.distances, metric, avoid_peaks=True)
    if not (recipe.may_ignore_copies and nearness):
        return grown
    recipe = recipe._replace(search=replace(_search_for(recipe), metric=metric))
    groups = Groups.of(runtime, grown.graph or graph_for(runtime, rows, recipe.search), nearness)
    if groups is None:
        return grown
    del grown
    grown = _by_cheapest_route(runtime, groups.distinct(runtime, rows), recipe, None)
    node_of_row = grown.tree.node_of_row[groups.group_of_row]
    return grown._replace(
        tree=replace(grown.tree, node_of_row=node_of_row, counts_copies=False),
        first_rows=groups.first_rows[grown.first_rows],
        graph=grown.graph and groups.expanded(grown.graph),
    )


def _by_cheapest_route(runtime: Runtime, rows: Rows, recipe: Recipe, given: Any) -> Grown:
    """Return the tree by the cheapest route that is as exact as the recipe asks."""
    graph = None if given is None else _checked_graph(runtime, rows, recipe, given)
    metric = graph.metric if graph else recipe.search.metric or "euclidean"
    if takes_kd_tree(rows, metric, recipe.exact, recipe.split):
        return runtime.checkpoint("tree", partial(_by_boruvka, runtime, rows, recipe, metric))
    graph = graph or graph_for(runtime, rows, _search_for(recipe))
    return tree_of_graph(runtime, rows, recipe, graph)


def takes_kd_tree(rows: Rows | Shape, metric: str, exact: bool | None, split: bool) -> bool:
    columns = {None: TREE_COLUMNS, True: _EXACT_TREE_COLUMNS, False: 0}[exact]
    is_dense_euclidean = metrics.is_euclidean(metric) and not rows.is_sparse
    return is_dense_euclidean and rows.n_columns <= columns and not split


def _search_for(recipe: Recipe) -> NeighborParameters:
    """Return the search for a graph whose lists reach r_k."""
    search, needed = recipe.search, recipe.min_samples - 1
    width = search.n_neighbors or min(max(DEFAULT_NEIGHBORS, needed), _WIDEST_GRAPH)
    if width < needed:
        raise ParameterError(
            f"min_samples is {recipe.min_samples}, which needs {needed} neighbours of each row, "
            f"but the graph would have {width}. Raise n_neighbors, up to {_WIDEST_GRAPH}, or "
            "lower min_samples."
        )
    recall = 1 if recipe.exact else search.recall
    return NeighborParameters(
        n_neighbors=width, metric=search.metric, recall=recall, random_state=search.seed
    )


def _checked_graph(runtime: Runtime, rows: Rows, recipe: Recipe, given: Any) -> NeighborGraph:
    graph = graph_for(runtime, rows, recipe.search, given)
    if graph.n_neighbors < recipe.min_samples - 1:
        raise ParameterError(
            f"min_samples is {recipe.min_samples}, which needs {recipe.min_samples - 1} neighbours "
            f"of each row, but the graph has {graph.n_neighbors}. Build a wider graph, or lower "
            "min_samples."
        )
    if recipe.exact and not _is_exact(graph):
        raise ParameterError(
            "An exact tree needs an exact graph, and this one is approximate. Build it with "
            "recall=1, or leave it out."
        )
    return graph


def _is_exact(graph: NeighborGraph) -> bool:
    return graph.diagnostics["method"] == "exact"


def tree_of_graph(
    runtime: Runtime, rows: Rows, recipe: Recipe, graph: NeighborGraph, radii: Array | None = None
) -> Grown:
    """Span a graph's nodes. Unless their core radii are given, its lists must reach them."""
    radii, basins, passes = runtime.checkpoint(
        "forest", partial(_forest, runtime, rows, recipe, graph, radii)
    )
    nodes = Nodes(rows, graph.first_rows(), radii, Weigher(graph.space, recipe.alpha))
    repair = Repair(runtime, nodes, basins, recipe.search.seed)
    cheap = recipe.exact is None and len(nodes) <= EXACT_NODES
    if recipe.split:
        route, exact = "split", _is_exact(graph)
        passes = runtime.checkpoint("bridges", partial(repair.connected, passes))
    elif recipe.exact or (cheap and _is_exact(graph)):
        route, exact = "all pairs", True
    else:
        route, exact = "graph", False
        passes = repair.lowered(passes)
    with runtime.stage("reduce"):
        edges = basins.edges(passes, radii)
    if route == "all pairs":
        edges = all_pairs_tree(runtime, nodes, edges)
    with runtime.stage("radii"):
        distances = graph.some_distances(runtime, SAMPLE)[:, :DEFAULT_NEIGHBORS]
    lengths = metrics.as_lengths(graph.metric, distances)
    tree = ClusterTree(
        edges=edges,
        radii=nodes.radii,
        node_of_row=graph.node_of_row,
        min_samples=recipe.min_samples,
        n_columns=rows.n_columns,
        dimension=intrinsic_dimension(lengths, rows.n_columns),
        metric=graph.metric,
        exact=exact,
        counts_copies=recipe.counts_copies(graph.counts),
    )
    diagnostics = {"route": route, "graph": graph.diagnostics}
    voters = graph.narrowed(min(graph.n_neighbors, DEFAULT_NEIGHBORS))
    return Grown(tree, nodes.first_rows, graph.space, diagnostics, distances, voters)


def _forest(
    runtime: Runtime, rows: Rows, recipe: Recipe, graph: NeighborGraph, radii: Array | None
) -> tuple[Array, Basins, forests.Passes]:
    """Return the core radii, and the spanning forest of the edges that the graph lists."""
    local, extra, k = LocalGraph(runtime, graph), forests.NO_EDGES, recipe.min_samples
    if radii is None:
        counts = recipe.counted(graph.counts)
        radii = local.core_radii(counts, k)
        if not _is_exact(graph):
            nodes = Nodes(rows, graph.first_rows(), radii, Weigher(graph.space, recipe.alpha))
            radii, extra = runtime.checkpoint(
                "outliers", partial(remeasured, runtime, nodes, counts, k, graph.width)
            )
            del nodes
    if recipe.split:
        # Neighbours join as soon as both are in the tree, however far apart.
        return radii, *local.forest(radii, np.inf, forests.NO_EDGES)
    return radii, *local.forest(radii, recipe.alpha, extra)


def _by_boruvka(runtime: Runtime, rows: Rows, recipe: Recipe, metric: str) -> Grown:
    with runtime.stage("duplicates", rows.n_rows):
        copies = find_copies(runtime, rows, metric)
        is_first = copies.is_first
        first_rows = np.flatnonzero(is_first).astype(np.int32)
        sample = rows.take(runtime, first_rows[:: max(len(first_rows) // _SPACE_SAMPLE, 1)])
        space = metrics.Space.fit(metric, sample, copies.largest_value)
        points = stack(runtime.map(_distinct_points, rows.blocks, rows.split(is_first), space))
        counts = np.bincount(copies.first)[first_rows].astype(np.int32)
    alpha = float(metrics.as_lengths(metric, np.array(recipe.alpha)))
    counts_copies, counts = recipe.counts_copies(counts), recipe.counted(counts)
    order, radii, edges, lengths = boruvka_tree(runtime, points, counts, recipe.min_samples, alpha)
    del points, counts
    with runtime.stage("reduce"):
        edges = forests.take(edges, forests.rising_order(edges.weights))
        first_rows = first_rows[order]
        tree = ClusterTree(
            edges=Edges(edges.sources, edges.targets, space.in_metric_units(edges.weights)),
            radii=space.in_metric_units(radii),
            node_of_row=copies.node_of_row(first_rows),
            min_samples=recipe.min_samples,
            n_columns=rows.n_columns,
            dimension=intrinsic_dimension(lengths, rows.n_columns),
            metric=metric,
            exact=True,
            counts_copies=counts_copies,
        )
    return Grown(tree, first_rows, space, {"route": "k-d tree"}, space.in_metric_units(lengths))


def _distinct_points(block: Array, is_first: Array, space: metrics.Space) -> Array:
    return space.prepare(block if is_first.all() else block[is_first])
