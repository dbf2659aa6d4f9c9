"""What the engines that cluster a neighbour graph share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scaleclust.core.arrays import stack
from scaleclust.core.shape import Shape
from scaleclust.engines.base import Engine, label_blocks
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.sequel import Start
from scaleclust.lineage.matching import positions
from scaleclust.neighbors.demand import graph_phases
from scaleclust.neighbors.duplicates import require_defined
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.neighbors.reference import Reference, vote, wary
from scaleclust.quality.survey import row_hashes
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.forecast import Phase
from scaleclust.runtime.outputs import BlockArray


@dataclass(kw_only=True, eq=False, repr=False)
class GraphEngine(NeighborParameters, Engine):
    """It predicts by the `Reference` whose arrays and model its `Clustering` includes."""

    def _predict(self, runtime: Runtime, rows: Any, **inputs: Any) -> tuple[Any, Any]:
        clustering = self._clustering
        with runtime.stage("predict", rows.n_rows):
            reference = Reference.restore(clustering.arrays, clustering.model, rows.n_columns)
            require_defined(runtime, rows, reference.space.metric)
            ballot = reference.ballot(clustering.labels, clustering.confidence, weigh_noise=True)
            voted = label_blocks(runtime, rows, vote, wary(ballot))
            if len(reference.numbers) == len(clustering.labels):
                return voted
            return self._with_training_rows(runtime, rows, *voted)

    def _with_training_rows(
        self, runtime: Runtime, rows: Rows, labels: BlockArray, confidence: BlockArray
    ) -> tuple[Any, Any]:
        """Give a training row its own label, which a vote among a sample may not."""
        if (known := self._run.identities().hashes) is None:
            return labels, confidence
        source = positions(known(), stack(runtime.map(row_hashes, rows.original or rows.blocks)))
        if not (is_known := source >= 0).any():
            return labels, confidence
        fitted = self._clustering
        return (
            np.where(is_known, fitted.labels[source], labels.gather(runtime)),
            np.where(is_known, fitted.confidence[source], confidence.gather(runtime)),
        )

    def _phases(self, shape: Shape) -> list[Phase]:
        return graph_phases(shape, self)

    def _continue(self, runtime: Runtime, rows: Any, start: Start, **inputs: Any) -> Clustering:
        """Any labels suit a reference, once it is chosen again to favour their edges."""
        fresh = start.fresh
        reference = Reference.restore(fresh.arrays, fresh.model, rows.n_columns)
        if reference.is_full(rows):
            everyone = np.arange(rows.n_rows, dtype=np.int32)
            reference = Reference.among(
                runtime, rows, everyone, reference.space, start.labels, start.confidence
            )
        arrays = fresh.arrays | reference.arrays()
        return replace(fresh, labels=start.labels, confidence=start.confidence, arrays=arrays)
