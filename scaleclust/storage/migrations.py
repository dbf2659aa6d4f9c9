"""Reading results of earlier formats as if they had the current one."""

from typing import Any

import numpy as np

from scaleclust.core.arrays import Array

_INT32 = np.iinfo(np.int32)


def upgraded(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the attributes, and the arrays that the current format would have stored too."""
    if attributes["format_version"] > 1 or attributes["kind"] == "graph":
        return attributes, {}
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
