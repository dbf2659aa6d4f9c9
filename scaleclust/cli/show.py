"""`scaleclust show`: a result, for people or as JSON."""

from collections.abc import Iterator
from json import dumps
from textwrap import wrap
from typing import Any

from scaleclust.reports.summary import largest_clusters, sections, summarise

_CLUSTERS_SHOWN = 20
_BAR_WIDTH = 20


def show(result: str, /, *, json: bool = False) -> None:
    """Show a result's clusters, exemplars, quality, changes and stage timings.

    Parameters
    ----------
    result
        A stored result or graph.
    json
        Print everything as JSON.
    """
    print_summary(summarise(result), json=json)


def print_summary(summary: dict[str, Any], *, json: bool = False) -> None:
    print(dumps(summary, indent=2) if json else "\n".join(map(printable, _lines(summary))))


def printable(line: str) -> str:
    """Keep control characters in users' ids and names away from the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def table_lines(entries: list[tuple[str, str]]) -> Iterator[str]:
    width = max(len(name) for name, _ in entries)
    return (f"  {name:<{width}}  {value}" for name, value in entries)


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    path, rows = summary["path"], f"{summary['n_rows']:,} rows"
    if summary["kind"] == "rows":
        yield f"{path}: {rows} of {summary['n_columns']:,} columns"
        return
    if summary["kind"] == "graph":
        yield f"{path}: the neighbour graph of {rows}"
    else:
        noise = f", {summary['noise_rows']:,} of them noise" if summary["noise_rows"] else ""
        yield f"{path}: {summary['n_clusters']:,} clusters in {rows}{noise} ({summary['engine']})"
        yield from (f"failed a gate: {failure}" for failure in summary["failed_gates"])
        if evidence := summary["diagnostics"].get("evidence"):
            yield from wrap(f"One cluster holds most of the rows. {evidence}", 100)
        if levels := summary["diagnostics"].get("levels"):
            yield f"levels: {', '.join(f'{count:,}' for count in levels)} clusters"
        yield from _clusters(summary)
    for title, entries in sections(summary).items():
        yield from ("", title, *table_lines(entries))
    yield from ("", f"{'stage':<20}{'seconds':>10}{'rows':>15}{'edges':>16}")
    for stage, totals in summary["timings"].items():
        yield f"  {stage:<18}{totals['seconds']:>10.2f}{totals['rows']:>15,}{totals['edges']:>16,}"


def _clusters(summary: dict[str, Any]) -> Iterator[str]:
    largest = largest_clusters(summary, _CLUSTERS_SHOWN)
    kind = "ids" if "exemplar_ids" in summary else "rows"
    yield from ("", f"{'cluster':<9}{'rows':>13}{'':{_BAR_WIDTH + 4}}exemplar {kind}")
    for _, name, size, exemplars in largest:
        bar = "#" * round(_BAR_WIDTH * size / largest[0][2])
        yield f"  {name:<7}{size:>13,}  {bar:<{_BAR_WIDTH}}  {', '.join(exemplars):.200}"
    if (hidden := summary["n_clusters"] - len(largest)) > 0:
        yield f"  and {hidden:,} more; --json lists them all"
