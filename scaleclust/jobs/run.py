"""Running a job from its input to its stored result."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

from scaleclust.core import events
from scaleclust.core.errors import GateError, InputError, NotAResultError, ParameterError
from scaleclust.engines.base import Engine
from scaleclust.engines.loading import load_estimator
from scaleclust.engines.previous import newest_result
from scaleclust.jobs.job import Extras, Files, Job
from scaleclust.neighbors.build import knn_graph
from scaleclust.neighbors.parameters import GraphParameters
from scaleclust.runtime.checkpoints import kept_to_the_end
from scaleclust.runtime.inputs import locations_of, open_rows
from scaleclust.storage.columns import MissingAsFill, read_labels
from scaleclust.storage.formats import format_named
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import REJECTED, check_output, keep_apart
from scaleclust.storage.results import StoredResult
from scaleclust.storage.roles import IDS
from scaleclust.storage.sources import Source

_ARGUMENT_NAMES = {"labels": "y"}
_COLUMNS = ("labels", "init_labels", "sample_weight", "truth")


class Prepared(NamedTuple):
    estimator: Any
    source: Source | None
    inputs: dict[str, Any]
    truth: Any


def run_job(job: Job, job_id: str | None = None) -> None:
    """Fit, judge and save. All that can be refused without computing is refused first."""
    job = job.dated()
    estimator, source, inputs, truth = prepare(job)
    output = Location.parse(job.output, for_writing=True)
    if job.previous is not None:
        inputs["previous"] = newest_result(Location.parse(job.previous), job.engine, output)
    with kept_to_the_end():
        failed = estimator.fit(source, **inputs).judge(truth, **asdict(job.gates))
        events.emit(events.Event(job.engine, "judge", measures=estimator.quality_))
        # A result that has failed must not take the place of one that passed.
        path = rejected(job.output) if failed and _holds_a_pass(output) else job.output
        notes = {"job": job.as_json(), "job_id": job_id}
        estimator.save(path, overwrite=job.overwrite, notes=notes, store_rows=job.store_rows)
    if failed:
        raise GateError(path, failed)


def rejected(output: str) -> str:
    return output.rstrip("/") + REJECTED


def prepare(job: Job, *, glance: bool = False) -> Prepared:
    """Check a job and open its inputs."""
    estimator = job.estimator()
    named = _arguments(job, estimator.fit, estimator)
    if job.gates.needs_truth and not job.truth:
        raise ParameterError("The gates min_ari and min_nmi need the truth. Name it too.")
    if job.gates.max_churn is not None and not job.previous:
        raise ParameterError("The gate max_churn needs a previous run. Name its folder too.")
    columns = [path for name in _COLUMNS if (path := getattr(job, name))]
    output = Location.parse(job.output, for_writing=True)
    _check_output(output, job.input, overwrite=job.overwrite)
    source = _open(job.input, job, beside=columns, glance=glance)
    beside = source.beside if source else {}

    def stored(path: str) -> Location:
        location = Location.parse(path)
        keep_apart(output, (location,))
        return location

    def column(given: str) -> Any:
        if given in beside and given in columns:
            return beside[given]
        return MissingAsFill(stored(given)) if job.missing_as_fill else stored(given)

    inputs = {name: (stored if name == "graph" else column)(given) for name, given in named.items()}
    if job.ids is not None and isinstance(beside.get(IDS, job.ids), str):
        inputs["ids"] = column(job.ids)
        if source:
            source = replace(source, beside=beside | {IDS: inputs.pop("ids")})
    truth = None if job.truth is None else column(job.truth)
    if job.truth and source and not glance:
        truth = read_labels(truth, source.shape[0], "true classes")
    return Prepared(estimator, source, inputs, truth)


def run_graph(source: str, output: str, parameters: GraphParameters, files: Files) -> None:
    given = {
        key: value for key, value in parameters.checked().as_dict().items() if value is not None
    }
    _check_output(Location.parse(output), source, overwrite=files.overwrite)
    with kept_to_the_end():
        knn_graph(_open(source, files), **given).save(output, overwrite=files.overwrite)


def run_cut(result: str, output: str, changes: dict[str, Any], *, overwrite: bool) -> None:
    _check_output(Location.parse(output), result, overwrite=overwrite)
    estimator: Any = load_estimator(Location.parse(result))
    if not hasattr(estimator, "cut"):
        raise InputError(f"The {estimator.engine_name} engine makes no tree to cut. Fit it again.")
    known = inspect.signature(estimator.cut).parameters
    if unknown := sorted(changes.keys() - known):
        raise ParameterError(f"A cut cannot change {unknown[0]}; it takes {', '.join(known)}.")
    estimator.cut(**changes).save(output, overwrite=overwrite)


def run_predict(
    result: str, source: str | None, output: str, files: Files, graph: str | None
) -> None:
    place = Location.parse(output)
    if format_named(place.path):
        from scaleclust.storage.exporting import check_table_output

        keep_apart(place, locations_of([result, source, graph]))
        check_table_output(place, overwrite=files.overwrite)
    else:
        _check_output(place, result, source, graph, overwrite=files.overwrite)
    estimator = load_estimator(Location.parse(result))
    inputs = _arguments(Extras(graph=graph), estimator.predict, estimator)
    rows = _open(source, files, like=estimator._origin.selected)
    ids = None if rows else files.ids
    estimator.save_prediction(rows, output, ids=ids, overwrite=files.overwrite, **inputs)


def _holds_a_pass(output: Location) -> bool:
    try:
        return not StoredResult.open(output).attributes.get("failed_gates")
    except NotAResultError:
        return False


def _arguments(extras: Extras, method: Callable[..., Any], estimator: Engine) -> dict[str, str]:
    """Return the engine's extra inputs by the method's names, refusing any that it would ignore."""
    arguments = {}
    for name in (field.name for field in fields(Extras)):
        if (path := getattr(extras, name)) is None or name in ("previous", "truth"):
            continue
        argument = _ARGUMENT_NAMES.get(name, name)
        ignored = argument == "y" and not estimator.learns_from_labels
        if ignored or argument not in inspect.signature(method).parameters:
            raise ParameterError(f"The {estimator.engine_name} engine takes no {name} here.")
        arguments[argument] = path
    return arguments


def _open(source: str | None, files: Files, **options: Any) -> Source | None:
    reading = {f.name: getattr(files, f.name) for f in fields(Files) if f.name != "overwrite"}
    return None if source is None else open_rows(source, **reading, **options)


def _check_output(output: Location, *inputs: str | None, overwrite: bool) -> None:
    keep_apart(output, locations_of(inputs))
    check_output(output, overwrite=overwrite)
