"""`scaleclust show`: a result, for people or as JSON."""

from collections.abc import Iterator
from json import dumps
from typing import Any

from scaleclust.jobs.summary import summarise

_CLUSTERS_SHOWN = 20
_BAR_WIDTH = 30
_VALUES_SHOWN = 6


def show(result: str, /, *, json: bool = False) -> None:
    """Show a result's clusters, diagnostics and stage timings.

    Parameters
    ----------
    result
        A stored result or graph.
    json
        Print everything as JSON.
    """
    summary = summarise(result)
    print(dumps(summary, indent=2) if json else "\n".join(_lines(summary)))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    if summary["kind"] == "graph":
        yield f"{summary['path']}: the neighbour graph of {summary['n_rows']:,} rows"
    else:
        yield from _clusters(summary)
    for title in ("parameters", "diagnostics"):
        if entries := list(_flattened(summary[title])):
            yield f"\n{title}"
            width = max(len(name) for name, _ in entries)
            yield from (f"  {name:<{width}}  {value}" for name, value in entries)
    yield f"\n{'stage':<20}{'seconds':>10}{'rows':>15}{'edges':>16}"
    for stage, totals in summary["timings"].items():
        yield f"  {stage:<18}{totals['seconds']:>10.2f}{totals['rows']:>15,}{totals['edges']:>16,}"


def _clusters(summary: dict[str, Any]) -> Iterator[str]:
    noise = f", {summary['noise_rows']:,} of them noise" if summary["noise_rows"] else ""
    yield (
        f"{summary['path']}: {summary['n_clusters']:,} clusters in {summary['n_rows']:,} rows"
        f"{noise} ({summary['engine']})"
    )
    pairs = zip(summary["cluster_ids"], summary["cluster_sizes"], strict=True)
    largest = sorted(pairs, key=lambda pair: -pair[1])[:_CLUSTERS_SHOWN]
    yield f"\n{'cluster':<9}{'rows':>13}"
    for cluster, size in largest:
        yield f"  {cluster:<7}{size:>13,}  {'#' * round(_BAR_WIDTH * size / largest[0][1])}"
    if (hidden := summary["n_clusters"] - len(largest)) > 0:
        yield f"  and {hidden:,} more; --json lists them all"


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        more = [f"... ({len(value):,} in all)"] if len(value) > _VALUES_SHOWN else []
        return ", ".join([*map(_text, value[:_VALUES_SHOWN]), *more])
    return f"{value:.6g}" if isinstance(value, float) else str(value)
