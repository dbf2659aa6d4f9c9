"""Reading results of earlier formats as if they had the current one."""

from typing import Any

import numpy as np

from scaleclust.core.arrays import Array

_INT32 = np.iinfo(np.int32)


def upgraded(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the attributes, and the arrays that the current format would have stored too."""
    implied: dict[str, Array] = {}
    if attributes.get("kind") not in ("clustering", "prediction"):
        return attributes, implied
    if attributes["format_version"] < 2:
        attributes, implied = _from_format_1(attributes)
    if "selected" not in attributes:
        attributes = attributes | {"selected": _selected_by_job(attributes)}
    return attributes, implied


def _selected_by_job(attributes: dict[str, Any]) -> dict[str, Any]:
    """Up to format 2, only a job's notes say which parts of the input were read."""
    notes = attributes.get("notes")
    job = notes["job"] if isinstance(notes, dict) and notes.keys() == {"job", "job_id"} else {}
    key, names = job.get("key"), attributes["column_names"]
    columns = names or job.get("columns") or ([key] if key and "/" not in key else None)
    return {"key": key, "columns": columns, "has_lists": not names, "ids": job.get("ids")}


def _from_format_1(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    model, engine = attributes["model"], attributes["engine"]
    table = model.get("bic_table", ())
    count = next((row["n_clusters"] for row in table if row["status"] == "chosen"), 0)
    ids = np.arange(
        max(count, attributes["highest_cluster_id"] + 1)
        if "classes" not in model
        else len(model["classes"])
    )
    if (classes := model.get("classes")) is not None:
        if all(type(each) is int and _INT32.min <= each <= _INT32.max for each in classes):
            ids = np.array(classes)
        else:
            model = model | {"label_values": classes}
    added = {
        "model": model,
        "created": "",
        "is_pointwise": engine != "local-structure" and (engine != "csbm" or "reference" in model),
        "record_arrays": ["label_ids"],
        "series": {"name": attributes["id"], "normalized": False},
        "changes": None,
        "quality": {},
        "failed_gates": [],
        "is_cut": False,
    }
    return attributes | added, {"label_ids": ids.astype(np.int32)}
