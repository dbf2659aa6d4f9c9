"""Opening a stored result as the object that saved it."""

import os
from typing import Any

from scaleclust.core.errors import InputError
from scaleclust.engines import ENGINES
from scaleclust.engines.clustering import Clustering
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator or the graph that was saved at a path or URL."""
    result = StoredResult.open(Location.parse(path))
    if result.attributes["kind"] == "graph":
        return NeighborGraph.load(result)
    if result.attributes["kind"] == "prediction":
        raise InputError(
            f"{result.location} holds predicted labels and no model. Open it with zarr."
        )
    if (engine := result.attributes["engine"]) not in ENGINES:
        raise InputError(f"{result.location} needs the {engine} engine. Upgrade scaleclust.")
    clustering, origin = Clustering.load(result)
    return ENGINES[engine].estimator().from_dict(origin.parameters)._adopt(clustering, origin)
