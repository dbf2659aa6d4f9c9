"""What a result holds, read without its per-row arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult

_ATTRIBUTES = (
    *("kind", "engine", "created", "n_rows", "n_columns", "n_clusters", "parameters", "seed"),
    *("preprocessing", "fingerprint", "quality", "failed_gates", "changes", "diagnostics"),
    *("timings", "format_version", "versions"),
)
_VALUES_SHOWN = 6


def summarise(path: str) -> dict[str, Any]:
    result = StoredResult.open(Location.parse(path))
    values = lambda name: result.values(name) if result.has(name) else None  # noqa: E731
    return {"path": str(result.location)} | summary_of(result.attributes, values)


def summary_of(attributes: dict[str, Any], values: Callable[[str], Any]) -> dict[str, Any]:
    """`values` returns a small array by its name, or None."""
    summary = {name: attributes[name] for name in _ATTRIBUTES if name in attributes}
    if (ids := values("cluster_ids")) is None:
        return summary
    summary |= {"cluster_ids": ids.tolist(), "cluster_sizes": values("cluster_sizes").tolist()}
    summary["noise_rows"] = summary["n_rows"] - sum(summary["cluster_sizes"])
    if classes := attributes["model"].get("label_values"):
        summary["cluster_names"] = [classes[each] for each in ids]
    if (rows := values("exemplar_rows")) is not None:
        in_use = np.isin(values("label_ids"), ids)
        summary["exemplar_rows"] = _listed(rows[in_use], rows[in_use] >= 0)
        if (named := values("exemplar_ids")) is not None:
            summary["exemplar_ids"] = _listed(named[in_use], rows[in_use] >= 0)
    return summary


def _listed(table: Array, is_filled: Array) -> list[list[Any]]:
    return [row[:count] for row, count in zip(table.tolist(), is_filled.sum(axis=1), strict=True)]


def largest_clusters(summary: dict[str, Any], count: int) -> list[tuple[int, str, int, list[str]]]:
    """Return the id, name, size and exemplars of the largest clusters."""
    ids, sizes = summary["cluster_ids"], summary["cluster_sizes"]
    names = summary.get("cluster_names", ids)
    exemplars = summary.get("exemplar_ids") or summary.get("exemplar_rows") or [[]] * len(ids)
    order = sorted(range(len(ids)), key=lambda at: -sizes[at])[:count]
    return [(ids[at], str(names[at]), sizes[at], list(map(str, exemplars[at]))) for at in order]


def flattened(values: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Return nested values as pairs of a dotted name and a short text."""
    entries = []
    for name, value in values.items():
        if isinstance(value, dict):
            entries += flattened(value, f"{prefix}{name}.")
        elif value is not None:
            entries.append((prefix + name, _text(value)))
    return entries


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"from", "into"}:
        ends = (" + ".join(map(str, np.ravel(value[end]))) for end in ("from", "into"))
        return " -> ".join(ends)
    if isinstance(value, list):
        more = [f"... ({len(value):,} in all)"] if len(value) > _VALUES_SHOWN else []
        return ", ".join([*map(_text, value[:_VALUES_SHOWN]), *more]) or "none"
    if isinstance(value, int) and abs(value) > 9999:
        return f"{value:,}"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def sections(summary: dict[str, Any]) -> dict[str, list[tuple[str, str]]]:
    """Return the summary's tables of names and values, by their titles."""
    steps = {
        s["step"]: {k: v for k, v in s.items() if k != "step"} or True
        for s in summary.get("preprocessing", ())
    }
    tables = {
        "quality": summary.get("quality"),
        "changes since the previous run": summary.get("changes"),
        "parameters": summary.get("parameters"),
        "preprocessing": steps,
        "diagnostics": summary.get("diagnostics"),
    }
    return {
        title: entries for title, values in tables.items() if (entries := flattened(values or {}))
    }
