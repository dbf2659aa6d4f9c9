"""Running a job from its input to its stored result."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from scaleclust.core.errors import InputError, ParameterError
from scaleclust.engines.base import Engine
from scaleclust.engines.loading import load
from scaleclust.jobs.job import Extras, Files, Job
from scaleclust.neighbors.build import knn_graph
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import check_output, keep_apart
from scaleclust.storage.sources import Source, open_rows

_ARGUMENT_NAMES = {"labels": "y"}


def run_job(job: Job) -> None:
    """Fit and save. All that can be refused without computing is refused first."""
    estimator = job.estimator()
    inputs = _arguments(job, estimator.fit, estimator)
    source = _open(job.input, job.output, job, *inputs.values())
    estimator.fit(source, **inputs).save(job.output, overwrite=job.overwrite)


def run_graph(source: str, output: str, parameters: NeighborParameters, files: Files) -> None:
    given = {
        key: value for key, value in parameters.checked().as_dict().items() if value is not None
    }
    knn_graph(_open(source, output, files), **given).save(output, overwrite=files.overwrite)


def run_cut(result: str, output: str, changes: dict[str, Any], *, overwrite: bool) -> None:
    _check_output(output, result, overwrite=overwrite)
    estimator: Any = _load_estimator(result)
    if not hasattr(estimator, "cut"):
        raise InputError(f"The {estimator.engine_name} engine makes no tree to cut. Fit it again.")
    known = inspect.signature(estimator.cut).parameters
    if unknown := sorted(changes.keys() - known):
        raise ParameterError(f"A cut cannot change {unknown[0]}; it takes {', '.join(known)}.")
    estimator.cut(**changes).save(output, overwrite=overwrite)


def run_predict(
    result: str, source: str | None, output: str, files: Files, graph: str | None
) -> None:
    estimator = _load_estimator(result)
    inputs = _arguments(Extras(graph=graph), estimator.predict, estimator)
    rows = _open(source, output, files, result, graph)
    estimator.save_prediction(rows, output, overwrite=files.overwrite, **inputs)


def _load_estimator(result: str) -> Engine:
    if not isinstance(estimator := load(result), Engine):
        raise InputError(f"{result} is a graph, not a clustering. Give it to `fit --graph`.")
    return estimator


def _arguments(extras: Extras, method: Callable[..., Any], estimator: Engine) -> dict[str, str]:
    """Return the extra inputs by the method's names for them, refusing any it would ignore."""
    arguments = {}
    for name in (field.name for field in fields(Extras)):
        if (path := getattr(extras, name)) is None:
            continue
        argument = _ARGUMENT_NAMES.get(name, name)
        ignored = argument == "y" and not estimator.learns_from_labels
        if ignored or argument not in inspect.signature(method).parameters:
            raise ParameterError(f"The {estimator.engine_name} engine takes no {name} here.")
        arguments[argument] = path
    return arguments


def _open(source: str | None, output: str, files: Files, *others: str | None) -> Source | None:
    _check_output(output, source, *others, overwrite=files.overwrite)
    if source is None:
        return None
    return open_rows(source, files.key, missing_as_fill=files.missing_as_fill)


def _check_output(output: str, *inputs: str | None, overwrite: bool) -> None:
    keep_apart(Location.parse(output), tuple(Location.parse(path) for path in inputs if path))
    check_output(Location.parse(output), overwrite=overwrite)
