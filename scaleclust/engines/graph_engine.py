"""What the engines that cluster a neighbour graph share."""

from dataclasses import dataclass
from typing import Any

from scaleclust.engines.base import Engine, label_blocks
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.runtime import Runtime


@dataclass(kw_only=True, eq=False, repr=False)
class GraphEngine(NeighborParameters, Engine):
    """It predicts by the `Reference` whose arrays and model its `Clustering` includes."""

    def _predict(self, runtime: Runtime, rows: Any, **inputs: Any) -> tuple[Any, Any]:
        from scaleclust.neighbors.duplicates import require_defined
        from scaleclust.neighbors.reference import Reference, vote

        clustering = self._clustering
        with runtime.stage("predict", rows.n_rows):
            reference = Reference.restore(clustering.arrays, clustering.model, rows.n_columns)
            require_defined(runtime, rows, reference.space.metric)
            ballot = reference.ballot(clustering.labels, clustering.confidence)
            return label_blocks(runtime, rows, vote, ballot)
