"""Building the graph: collapse duplicates, shard by place, audit a sample, search."""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core import events
from scaleclust.core.arrays import Array, generator
from scaleclust.core.errors import InputError, ParameterError, ScaleclustWarning
from scaleclust.neighbors import effort, metrics, regions
from scaleclust.neighbors.audit import Audit
from scaleclust.neighbors.duplicates import Copies, find_copies
from scaleclust.neighbors.exact import TREE_COLUMNS, is_dense_euclidean
from scaleclust.neighbors.exchange import Plan, search_shards
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import empty_lists
from scaleclust.neighbors.parameters import DEFAULT_NEIGHBORS, GraphParameters, NeighborParameters
from scaleclust.neighbors.searches import Search
from scaleclust.neighbors.shadows import main_axes
from scaleclust.neighbors.shards import Shards, make_shards
from scaleclust.preprocessing.fitting import fit_transform
from scaleclust.runtime import Blocks, Rows, Runtime, load_rows
from scaleclust.runtime.space import TASK_BYTES
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult

EXACT_NODES = 2**14
"""Up to here, comparing all pairs takes less time than importing pynndescent."""
_AUDITED = (400, 1000)
_NODES_PER_AUDITED = 200
_COMPILE_NOTE = "pynndescent compiles when first used, which can take a minute"


def knn_graph(
    X: Any,
    n_neighbors: int = DEFAULT_NEIGHBORS,
    metric: str = "euclidean",
    random_state: int | None = None,
    *,
    recall: float = NeighborParameters.recall,
    **preprocessing: Any,
) -> NeighborGraph:
    """Find each row's nearest neighbours, on threads or on the current Dask client.

    Parameters
    ----------
    X
        A Zarr path, URL or array, a Dask or NumPy array, a data frame or a sparse matrix.
    n_neighbors
        Neighbours of each row, itself left out.
    metric
        The distance between rows.
    random_state
        The seed. None means 0.
    recall
        The least share of true neighbours to find. 1 makes the search exact.
    preprocessing
        `normalize`, `standardize` and `pca`, as for the estimators that are to use the graph.
    """
    parameters = GraphParameters.from_dict(
        preprocessing
        | {
            "n_neighbors": n_neighbors,
            "metric": metric,
            "random_state": random_state,
            "recall": recall,
        }
    )
    with Runtime.start("graph") as runtime:
        rows = load_rows(runtime, X)
        if rows.n_rows <= (parameters.n_neighbors or DEFAULT_NEIGHBORS):
            raise ParameterError(
                f"n_neighbors is {n_neighbors}, but each of the {rows.n_rows} rows has only "
                f"{rows.n_rows - 1} others. Ask for fewer."
            )
        runtime.identify(rows.fingerprint, parameters.as_dict())
        rows = fit_transform(runtime, rows, parameters).applied(runtime, rows)
        return graph_for(runtime, rows, parameters).settled(runtime)


def graph_for(
    runtime: Runtime, rows: Rows, parameters: NeighborParameters, given: Any = None
) -> NeighborGraph:
    """Return the graph that an engine was given, checked against its input, or else a new one."""
    if given is None:
        graph = runtime.checkpoint("graph", partial(build_graph, runtime, rows, parameters))
        _warn_of_low_recall(graph.recall, parameters.recall)
        return replace(
            graph, in_memory=rows.in_memory, inputs=rows.locations, restrictions=rows.restrictions
        )
    if isinstance(given, str | os.PathLike):
        given = NeighborGraph.load(StoredResult.open(Location.parse(given)))
    if not isinstance(given, NeighborGraph):
        raise InputError(
            f"graph is a {type(given).__name__}. Give one from knn_graph, or its path."
        )
    if given.fingerprint != rows.fingerprint:
        raise InputError(
            f"The graph was built from other data ({len(given.node_of_row):,} rows; these are "
            f"{rows.n_rows:,}, or differ in value, order or preprocessing). Build it again."
        )
    if parameters.metric not in (None, given.metric):
        raise ParameterError(f"metric is {parameters.metric}, but the graph's is {given.metric}.")
    runtime.depend_on(given.describe(), given.diagnostics, given.node_of_row)
    return given.narrowed(parameters.n_neighbors or given.n_neighbors)


def _warn_of_low_recall(recall: float, floor: float) -> None:
    if recall < floor:
        warnings.warn(
            f"The neighbour search reached a recall of {recall:.3f}, under the floor of {floor}, "
            "at its limit of effort: these rows have little structure for their number of columns. "
            "Reduce the columns, or set recall=1 for an exact search in quadratic time.",
            ScaleclustWarning,
            stacklevel=2,
        )


class _Sample(NamedTuple):
    """Distinct rows in random order, prepared for the search."""

    numbers: Array
    rows: Any
    space: metrics.Space


def build_graph(runtime: Runtime, rows: Rows, parameters: NeighborParameters) -> NeighborGraph:
    """Build the graph of the distinct rows. Lists shrink to fit if there are few."""
    metric, seed = parameters.metric or "euclidean", parameters.seed
    n_neighbors = parameters.n_neighbors or DEFAULT_NEIGHBORS
    metrics.require_support(metric, is_sparse=rows.is_sparse)
    with runtime.stage("duplicates", rows.n_rows):
        copies = find_copies(runtime, rows, metric)
    n_nodes = int(copies.is_first.sum())
    width = min(n_neighbors, n_nodes - 1)
    dense_euclidean = metrics.is_euclidean(metric) and not rows.is_sparse
    few_columns = dense_euclidean and rows.n_columns <= TREE_COLUMNS
    exact = parameters.recall == 1 or n_nodes <= EXACT_NODES or few_columns
    largest = regions.largest_shard(rows.values_per_row, width)
    runtime.require(TASK_BYTES * min(n_nodes / largest, 1), "The neighbour search")
    n_shards = regions.count_shards(
        n_nodes, largest, visits_are_cheap=exact or metrics.is_euclidean(metric)
    )

    with runtime.stage("regions"):
        rng = generator(seed, "regions")
        sample = _draw_sample(runtime, rows, copies, metric, n_shards, rng)
        layout = regions.Regions.fit(sample.rows, n_shards, rng)
    shards = make_shards(runtime, rows, copies.is_first, sample.space, layout, seed)
    node_of_row = copies.node_of_row(shards.row_of_node)
    del copies

    # Only for dense Euclidean rows does a gap over 1 prove that a shard holds no neighbour.
    gap = 1.001 if dense_euclidean else np.inf
    whole = Search(metric=sample.space.search_metric, n_neighbors=width, visit_gap=gap)
    plan = Plan(whole, sample.space, largest, 0.5 if few_columns else len(shards.cells) - 1, seed)
    if width == 0:
        lists, recall = Blocks([empty_lists(1, 0)]), 1.0
    elif exact:
        lists, recall = search_shards(runtime, shards, plan, np.empty(0, np.int32))[0], 1.0
    else:
        nodes = node_of_row[sample.numbers]
        lists, recall, plan = _search_to(
            parameters.recall, runtime, shards, plan, nodes, sample.rows
        )
    counts = {"rows": rows.n_rows, "distinct_rows": n_nodes, "shards": len(shards.cells)}
    return NeighborGraph(
        lists=lists,
        bounds=shards.bounds,
        node_of_row=node_of_row,
        n_neighbors=n_neighbors,
        space=sample.space,
        fingerprint=rows.fingerprint,
        parameters={"recall": parameters.recall, "random_state": seed},
        diagnostics={"recall": recall} | plan.search.diagnostics() | counts,
        timings=dict(runtime.timings),
        in_memory=rows.in_memory,
    )


def _draw_sample(
    runtime: Runtime,
    rows: Rows,
    copies: Copies,
    metric: str,
    n_shards: int,
    rng: np.random.Generator,
) -> _Sample:
    size = max(regions.sample_size(n_shards, rows.values_per_row), _AUDITED[1])
    distinct = np.flatnonzero(copies.is_first)
    numbers = distinct[rng.choice(len(distinct), min(size, len(distinct)), replace=False)]
    sample = rows.take(runtime, numbers)
    space = metrics.Space.fit(metric, sample, copies.largest_value)
    return _Sample(numbers, space.prepare(sample), space)


def _search_to(
    floor: float, runtime: Runtime, shards: Shards, plan: Plan, nodes: Array, sample: Any
) -> tuple[Blocks, float, Plan]:
    """Audit some sampled nodes, and try ever wider searches until their recall meets the floor."""
    metric, width = plan.search.metric, plan.search.n_neighbors
    audited = np.argsort(nodes[: np.clip(shards.bounds[-1] // _NODES_PER_AUDITED, *_AUDITED)])
    audit = Audit.run(runtime, shards, nodes[audited], sample[audited], metric, width)
    if is_dense_euclidean(metric, sample):
        axes = main_axes(sample, generator(plan.seed, "axes"))
        searches = effort.seeded_searches(shards, audit, floor, axes)
    elif metric == "euclidean" and effort.suits_postings(sample, np.diff(shards.bounds).mean()):
        searches = effort.posting_searches(shards, audit, floor)
    else:
        searches = effort.descent_searches(shards, audit, floor, metric)
    for attempt, (search, visits_per_row) in enumerate(searches):
        if not attempt and search.diagnostics()["pynndescent_rounds"]:
            events.emit(events.Event(runtime.engine, "descend", note=_COMPILE_NOTE))
        plan = plan._replace(search=search, visits_per_row=visits_per_row)
        lists, distances = search_shards(runtime, shards, plan, audit.nodes)
        if (recall := audit.recall(distances)) >= floor:
            break
    return lists, recall, plan
