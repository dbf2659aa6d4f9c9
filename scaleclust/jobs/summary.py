"""What a stored result holds, read without its per-row arrays."""

from typing import Any

from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult

_ATTRIBUTES = (
    "kind",
    "engine",
    "n_rows",
    "n_columns",
    "n_clusters",
    "parameters",
    "seed",
    "fingerprint",
    "diagnostics",
    "timings",
    "format_version",
    "versions",
)


def summarise(path: str) -> dict[str, Any]:
    result = StoredResult.open(Location.parse(path))
    summary = {name: result.attributes[name] for name in _ATTRIBUTES if name in result.attributes}
    if summary["kind"] != "graph":
        for name in ("cluster_ids", "cluster_sizes"):
            summary[name] = result.read(result.array(name)).tolist()
        summary["noise_rows"] = summary["n_rows"] - sum(summary["cluster_sizes"])
    return {"path": str(result.location)} | summary
