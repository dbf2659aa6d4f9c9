"""The steps of a fit that are the same for every engine."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ScaleclustWarning
from scaleclust.engines.clustering import Origin
from scaleclust.engines.planning import make_room
from scaleclust.engines.previous import previous_estimator
from scaleclust.engines.record import Record
from scaleclust.engines.run import Run, first_lineage, metric_of
from scaleclust.engines.sequel import Sequel, reordering, require_shared_rows
from scaleclust.lineage.matching import repeated_id
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.metrics import normalises
from scaleclust.preprocessing.fitting import fit_transform
from scaleclust.preprocessing.transform import Transform
from scaleclust.quality.survey import Probe, survey
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.inputs import locations_of, open_rows
from scaleclust.runtime.outputs import BlockArray, gathered
from scaleclust.storage.columns import read_column, read_ids
from scaleclust.storage.permissions import Restrictions, restrictions_of
from scaleclust.storage.roles import IDS, Selected
from scaleclust.storage.sources import Source

if TYPE_CHECKING:
    from scaleclust.engines.base import Engine

_COLUMNS = {"y": "labels", "init_labels": "init_labels", "sample_weight": "sample weights"}


def fit(engine: "Engine", X: Any, *, ids: Any = None, previous: Any = None, **inputs: Any) -> Run:
    """Fit with an engine whose parameters have been checked."""
    before = previous_estimator(previous, engine.engine_name)
    source = None if X is None else open_rows(X, ids=ids)
    with Runtime.start(engine.engine_name) as runtime:
        make_room(engine, runtime, source, inputs.get("graph"), has_previous=bool(before))
        row_ids = ids_of(source) if source else None
        if before and source:
            require_shared_rows(before._run, source, row_ids)
        restrictions = restrictions_on(source, ids, before, *inputs.values())
        raw = engine._load_rows(runtime, source)
        runtime.identify(raw.fingerprint if raw else "", engine.as_dict())
        transform = fit_transform(runtime, raw, engine) if raw else Transform()
        rows = raw and transform.applied(runtime, raw)
        inputs = engine._shared_inputs(runtime, rows, _with_columns_read(runtime, inputs))
        clustering = engine._cluster(runtime, rows, **inputs)
        if source is None:
            row_ids = checked_ids(ids, len(clustering.labels))
        sequel = None
        if before:
            is_reordered = bool(source and reordering(before._origin, source))
            sequel = Sequel(before, runtime, raw, clustering, row_ids, is_reordered=is_reordered)
            clustering = sequel.clustering(engine, rows, inputs)

        clustering = clustering.finished(runtime)
        selected = source.selected if source else Selected()
        origin = _origin(engine, raw, runtime, selected, restrictions)
        is_directional = transform.normalizes or normalises(metric_of(clustering, origin))
        probe = (sequel.probe if sequel else None) or Probe(is_directional, transform.scale)
        record = Record(
            lineage=first_lineage(clustering, origin, probe), transform=transform, ids=row_ids
        )
        run = _surveyed(runtime, Run(clustering, origin, record), raw)
        return sequel.in_series(run) if sequel else run


def restrictions_on(source: Source | None, ids: Any, *others: Any) -> Restrictions:
    """Return who may not read the rows, or some path, graph or estimator that came with them."""
    if source:
        ids = source.beside.get(IDS)
    found = set(restrictions_of(locations_of([ids, *others])))
    for given in (source, *others):
        holder = getattr(given, "_origin", given)
        if isinstance(holder, Source | NeighborGraph | Origin):
            found.update(holder.restrictions)
    return tuple(found)


def ids_of(source: Source) -> Array | None:
    """Return the ids that the user gave, or else those that the input implies."""
    return checked_ids(source.beside.get(IDS), source.shape[0], may_repeat=not source.has_given_ids)


def checked_ids(given: Any, n_rows: int, *, may_repeat: bool = False) -> Array | None:
    if given is None:
        return None
    ids = read_ids(given, n_rows)
    if rows := repeated_id(ids):
        fault = f"Rows {rows[0]} and {rows[1]} have the same id, {ids[rows[0]]!s:.80}."
        if not may_repeat:
            raise InputError(f"{fault} Make ids unique.")
        warnings.warn(
            f"{fault} Later runs tell such rows apart by their values.",
            ScaleclustWarning,
            stacklevel=2,
        )
    return ids


def _with_columns_read(runtime: Runtime, inputs: dict[str, Any]) -> dict[str, Any]:
    """Read the inputs that have a value for each row, and key the checkpoints by them."""
    read = {
        name: read_column(getattr(inputs[name], "labels_", inputs[name]), what)
        for name, what in _COLUMNS.items()
        if inputs.get(name) is not None
    }
    for name, values in read.items():
        runtime.depend_on(
            name, np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
        )
    return inputs | read


def _origin(
    engine: "Engine",
    raw: Rows | None,
    runtime: Runtime,
    selected: Selected,
    restrictions: Restrictions,
) -> Origin:
    return Origin(
        engine=engine.engine_name,
        parameters=engine.as_dict(),
        seed=engine.seed,
        fingerprint=raw.fingerprint if raw else None,
        n_columns=raw.n_columns if raw else None,
        column_names=raw.column_names if raw else None,
        in_memory=raw is None or raw.in_memory,
        timings=runtime.timings,
        selected=selected,
        inputs=raw.locations if raw else (),
        restrictions=restrictions,
    )


def _surveyed(runtime: Runtime, run: Run, raw: Rows | None) -> Run:
    if raw is None:
        return run
    labels, lineage = run.clustering.labels, run.record.lineage
    is_aligned = isinstance(labels, BlockArray) and np.array_equal(labels.bounds, raw.bounds)
    blocks = labels.blocks if is_aligned else raw.split(gathered(labels))
    found, shapes, exemplars = survey(
        runtime, raw, blocks, run.clustering.label_sizes, lineage.probe
    )
    lineage = replace(lineage, founded=shapes)
    return run._replace(
        record=replace(run.record, survey=found, exemplars=exemplars, lineage=lineage)
    )
