"""Finding the run to go on from."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scaleclust.core import events
from scaleclust.core.errors import CorruptDataError, InputError, NotAResultError, ScaleclustWarning
from scaleclust.engines.loading import load_estimator
from scaleclust.storage.location import Location, explained
from scaleclust.storage.publishing import ROOT, is_unfinished, keep_apart
from scaleclust.storage.results import StoredResult

if TYPE_CHECKING:
    from scaleclust.engines.base import Engine

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-2]\d|3[01])")


def previous_estimator(previous: Any, engine: str) -> "Engine | None":
    """Return the fitted estimator that `previous` stands for. An empty folder has none."""
    if isinstance(previous, str | os.PathLike):
        previous = newest_result(Location.parse(previous), engine)
    if previous is None:
        return None
    if not hasattr(type(previous), "_run"):
        raise InputError(
            f"previous is a {type(previous).__name__}. Give a fitted estimator, a result's path, "
            "or a folder of results."
        )
    previous._require_unedited()
    if failed := previous._run.record.failed_gates:
        raise InputError(f"The previous result failed a gate ({failed[0]}). Name an earlier one.")
    return previous


def newest_result(place: Location, engine: str, output: Location | None = None) -> "Engine | None":
    """Load the result at a place, or else the newest whole one in it that passed its gates.

    A place that does not exist is a mistake, unless `output` is about to create it.
    """
    with explained(f"open {place}", InputError):
        if (place / ROOT).is_file():
            if output and output != place:
                keep_apart(output, (place,))
            return load_estimator(place)
        names = place.children()
    is_there = Path(place.path).is_dir() if place.is_local else names
    if not (is_there or (output and place.holds(output))):
        raise InputError(
            f"There is no result, nor a folder of results, at {place}. Check the path."
        )
    folders = [place / name for name in names if not is_unfinished(name)]
    results = list(_clusterings([each for each in folders if each != output]))
    for result in _newest_first(results, engine, _date(output) if output else ()):
        try:
            found = load_estimator(result.location)
        except CorruptDataError as fault:
            _pass_over(fault)
            continue
        events.emit(events.Event(engine, "previous", note=f"going on from {result.location}"))
        # A run that is dated later, or was passed over, may have used ids that this one has not.
        series = (
            each.attributes
            for each in results
            if each.attributes["series"] == result.attributes["series"]
        )
        return found._adopt(
            found._run.with_ids_used(max(each["highest_cluster_id"] for each in series))
        )
    events.emit(events.Event(engine, "previous", note=f"{place} holds no result yet"))
    return None


def _clusterings(folders: list[Location]) -> Iterator[StoredResult]:
    for folder in folders:
        try:
            if (result := StoredResult.open(folder)).attributes["kind"] == "clustering":
                yield result
        except CorruptDataError as fault:
            _pass_over(fault)
        except NotAResultError:
            pass


def _newest_first(
    results: list[StoredResult], engine: str, today: tuple[str, ...]
) -> list[StoredResult]:
    """Order by the dates in the names if all have one, and else by when they were written."""
    results = [each for each in results if not each.attributes["failed_gates"]]
    for is_preferred in (
        lambda each: each.attributes["engine"] == engine,
        lambda each: not each.attributes["is_cut"],
        lambda each: not today or _date(each.location) <= today,
    ):
        results = list(filter(is_preferred, results)) or results
    is_dated = all(_date(each.location) for each in results)
    return sorted(
        results,
        key=lambda each: (_date(each.location) if is_dated else (), each.attributes["created"]),
        reverse=True,
    )


def _date(location: Location) -> tuple[str, ...]:
    return found.groups() if (found := _DATE.search(location.name)) else ()


def _pass_over(fault: CorruptDataError) -> None:
    warnings.warn(f"{fault} An earlier result is used.", ScaleclustWarning, stacklevel=2)
