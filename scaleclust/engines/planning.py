"""Forecasting a fit from its input's metadata and a small sample, and refusing one too large."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scaleclust.core.arrays import block_bounds, stack
from scaleclust.core.errors import InputError, ResourceError
from scaleclust.core.shape import Shape
from scaleclust.neighbors.demand import with_structure
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.preprocessing.fitting import fit_transform
from scaleclust.runtime import Runtime, load_rows
from scaleclust.runtime.forecast import Forecast, Pace, Phase, Resources, forecast
from scaleclust.runtime.inputs import read_now
from scaleclust.storage.edge_sources import is_stored_result, open_edges
from scaleclust.storage.sources import Source, float_type

if TYPE_CHECKING:
    from scaleclust.engines.base import Engine

REMEDY = "Give it that, or use fewer rows, columns or threads, or smaller chunks."
_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLED_PLACES = 8192, 2**22, 4
_PRODUCT_SIDE, _PRODUCT_SECONDS = 512, 2.3e-3


def make_room(
    engine: "Engine", runtime: Runtime, source: Source | None, graph: Any, *, has_previous: bool
) -> None:
    """Refuse a job that cannot fit, or else size the runtime for it. No row is read."""
    if source is None and graph is None:
        return
    phases, input_bytes = _demand(
        engine, source, _shape(engine, source, graph)._replace(has_previous=has_previous)
    )
    if shortfalls := forecast(phases, input_bytes, runtime.resources, Pace()).shortfalls:
        raise ResourceError(f"{' '.join(shortfalls)} {REMEDY}")
    runtime.fit_to(phases)


def plan(
    engine: "Engine", source: Source | None, graph: Any, resources: Resources, *, has_previous: bool
) -> Forecast:
    if source is None and graph is None:
        raise InputError("There is nothing to plan for. Give X, graph, or both.")
    shape, pace = (
        _shape(engine, source, graph)._replace(has_previous=has_previous),
        Pace(_slowness()),
    )
    least = forecast(*_demand(engine, source, shape), resources, pace)
    if source is None or source.chunk_bytes > resources.driver_memory / 4:
        return least
    sample, read_seconds = _sample(source)
    with Runtime.start("plan") as runtime:
        rows = load_rows(runtime, sample)
        if (engine.pca or 0) <= rows.n_rows:
            sample = fit_transform(runtime, rows, engine)(stack(rows.blocks))
    searching = engine if isinstance(engine, NeighborParameters) else NeighborParameters()
    shape = with_structure(shape, sample, searching)
    likely = forecast(
        *_demand(engine, source, shape), resources, pace._replace(read_seconds=read_seconds)
    )
    return replace(likely, shortfalls=least.shortfalls and (likely.shortfalls or least.shortfalls))


def _shape(engine: "Engine", source: Source | None, graph: Any) -> Shape:
    if source is None:
        shape = Shape(0, 0, 0)
    elif engine.pca:
        shape = Shape(source.shape[0], engine.pca, engine.pca)
    else:
        shape = Shape(
            source.shape[0],
            source.shape[1],
            source.values_per_row,
            source.stored_values is not None,
        )
    if (
        graph is None
        or isinstance(graph, NeighborGraph)
        or not engine.takes_any_graph
        or is_stored_result(graph)
    ):
        return shape._replace(has_graph=graph is not None)
    edges = open_edges(graph)
    # An edge list need not say how many nodes it has.
    n_rows = shape.n_rows or edges.n_nodes or edges.n_entries // 32 + 1
    return shape._replace(n_rows=n_rows, has_graph=True, n_entries=edges.n_entries)


def _demand(engine: "Engine", source: Source | None, shape: Shape) -> tuple[list[Phase], float]:
    """Add reading, preprocessing and recording to the engine's own phases."""
    phases = engine._phases(shape)
    if shape.has_previous:
        # The earlier result is loaded throughout, and is matched with the last phase's outputs.
        phases = [
            *phases,
            phases[-1]._replace(driver=phases[-1].driver + 30 * shape.n_rows, saved=0),
        ]
        phases = [phase._replace(driver=phase.driver + 40 * shape.n_rows) for phase in phases]
    if source is None:
        return phases, 0
    n, values = shape.n_rows, source.values_per_row
    row_bytes = values * float_type(source.dtype).itemsize
    block = min(n, int(block_bounds(min(n, 2**21), values)[1])) * row_bytes
    reading = Phase(task=2 * block + 2 * source.chunk_bytes, seconds=3e-9 * n * values, passes=2)
    if engine.pca:
        projected = row_bytes / values * n * engine.pca
        phases = [phase._replace(held=(projected, *phase.held), passes=0) for phase in phases]
        reading = reading._replace(
            seconds=n * values * (9e-9 + 3e-11 * min(values, 1024)), passes=5
        )
    return [reading, *phases], 0 if source.in_memory else n * values * source.dtype.itemsize


def _sample(source: Source) -> tuple[Any, float]:
    """Return runs of rows from a few places, and how long one core would take to read all."""
    n_rows = source.sampled_rows or source.shape[0]
    size = min(_SAMPLE_ROWS, int(_SAMPLE_VALUES / source.values_per_row) + 64, n_rows)
    run = max(size // _SAMPLED_PLACES, 1)
    parts, seconds = [], []
    for first in np.unique(np.linspace(0, n_rows - run, _SAMPLED_PLACES).astype(int)).tolist():
        started = time.perf_counter()
        parts.append(read_now(source, slice(first, first + run)))
        seconds.append(time.perf_counter() - started)
    return stack(parts), min(seconds) * source.shape[0] / max(run, source.chunk_rows)


def _slowness() -> float:
    from scaleclust.runtime.batch import single_threaded_blas

    matrix, seconds = np.ones((_PRODUCT_SIDE, _PRODUCT_SIDE), np.float32), []
    with single_threaded_blas():
        for _ in range(5):
            started = time.perf_counter()
            matrix @ matrix
            seconds.append(time.perf_counter() - started)
    # Only part of a job's time goes into products.
    return float(np.sqrt(min(seconds) / _PRODUCT_SECONDS))
