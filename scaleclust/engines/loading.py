"""Opening a stored result as the object that saved it."""

import os
from typing import TYPE_CHECKING, Any

from scaleclust.core.errors import InputError
from scaleclust.engines import ENGINES
from scaleclust.engines.run import Run
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult

if TYPE_CHECKING:
    from scaleclust.engines.base import Engine

_NO_MODEL = {
    "graph": "is a graph, not a clustering. Give it to `fit --graph`.",
    "prediction": "holds predicted labels and no model. Open it with zarr.",
    "rows": "holds imported rows, not a clustering. Give it to `fit`.",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator or the graph that was saved at a path or URL."""
    result = StoredResult.open(Location.parse(path))
    return (
        NeighborGraph.load(result) if result.attributes["kind"] == "graph" else _estimator(result)
    )


def load_estimator(location: Location) -> "Engine":
    return _estimator(StoredResult.open(location))


def _estimator(result: StoredResult) -> "Engine":
    if reason := _NO_MODEL.get(result.attributes["kind"]):
        raise InputError(f"{result.location} {reason}")
    if (engine := result.attributes["engine"]) not in ENGINES:
        raise InputError(f"{result.location} needs the {engine} engine. Upgrade scaleclust.")
    run = Run.load(result)
    return ENGINES[engine].estimator().from_dict(run.origin.parameters)._adopt(run)
