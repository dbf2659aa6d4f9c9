"""The report of a result, as one HTML page."""

from typing import Any

from scaleclust.core.errors import OutputError
from scaleclust.core.pictures import BlockMatrix, Curves, MergeTree
from scaleclust.engines.loading import load_estimator
from scaleclust.engines.run import metric_of
from scaleclust.reports import charts, page
from scaleclust.reports.maps import map_chart
from scaleclust.reports.summary import summarise
from scaleclust.reports.trees import merge_tree_chart
from scaleclust.storage.location import Location, explained
from scaleclust.storage.permissions import restrictions_of
from scaleclust.storage.publishing import keep_apart
from scaleclust.storage.single_files import staged_file


def report_html(result: str) -> str:
    summary = summarise(result)
    is_fit = summary["kind"] == "clustering"
    pictures = _charts(load_estimator(Location.parse(result)), summary) if is_fit else []
    return page.report(summary, pictures)


def write_report(result: str, output: str, *, overwrite: bool) -> None:
    """An earlier report is replaced without asking, since it can be made again."""
    place = Location.parse(output)
    keep_apart(place, (Location.parse(result),))
    with explained(f"write to {place}", OutputError):
        if place.is_file() and not overwrite:
            with place.open() as file:
                if page.SIGNATURE not in file.read(1024):
                    raise OutputError(f"{place} exists and is no report. Pass --overwrite.")
    with staged_file(place, restrictions_of([Location.parse(result)])) as staged:
        staged.write_bytes(report_html(result).encode())


def _charts(estimator: Any, summary: dict[str, Any]) -> list[charts.Chart]:
    run, palette, made = estimator._run, charts.Palette.of(summary), []
    if sample := run.sample():
        rows, labels = sample
        made.append(
            map_chart(rows, run.named(labels), metric_of(run.clustering, run.origin), palette)
        )
    for picture in estimator._pictures():
        match picture:
            case MergeTree():
                made.append(merge_tree_chart(picture, run.named(run.clusters().labels), palette))
            case BlockMatrix():
                made.append(charts.matrix_chart(picture, run.record.lineage.label_ids, palette))
            case Curves():
                made.append(charts.curves_chart(picture))
    return made
