"""What the engines that cluster a neighbour graph share."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from scaleclust.core.arrays import block_bounds, stack
from scaleclust.core.parameters import checked_arguments
from scaleclust.core.shape import Shape
from scaleclust.engines.base import Engine, label_blocks
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.levels import Levels
from scaleclust.engines.sequel import Start
from scaleclust.lineage.matching import positions
from scaleclust.neighbors.demand import graph_phases
from scaleclust.neighbors.duplicates import require_defined
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.neighbors.reference import Reference, vote, wary
from scaleclust.quality.survey import row_hashes
from scaleclust.runtime import Blocks, Rows, Runtime
from scaleclust.runtime.forecast import Phase
from scaleclust.runtime.outputs import BlockArray

Counts = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1, max_length=64)]


@dataclass(kw_only=True, eq=False, repr=False)
class GraphEngine(NeighborParameters, Engine):
    """It predicts by the `Reference` whose arrays and model its `Clustering` includes."""

    def _predict(self, runtime: Runtime, rows: Any, **inputs: Any) -> tuple[Any, Any]:
        clustering = self._clustering
        labels, confidence = clustering.labels, clustering.confidence
        with runtime.stage("predict", rows.n_rows):
            reference = Reference.restore(clustering.arrays, clustering.model, rows.n_columns)
            require_defined(runtime, rows, reference.space.metric)

            def voted(rows: Rows) -> tuple[BlockArray, BlockArray]:
                ballot = reference.ballot(labels, confidence, weigh_noise=True)
                return label_blocks(runtime, rows, vote, wary(ballot))

            # A vote among a sample may not give a training row its own label.
            hashes = self._run.identities().hashes
            if len(reference.numbers) == len(labels) or hashes is None:
                return voted(rows)
            own = stack(runtime.map(row_hashes, rows.original or rows.blocks))
            source = positions(hashes(), own)
            if (is_new := source < 0).all():
                return voted(rows)
            found = labels[source], confidence[source]
            if is_new.any():
                for values, votes in zip(found, voted(rows.where(is_new)), strict=True):
                    values[is_new] = votes.gather(runtime)
            return found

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
        continued = replace(fresh, labels=start.labels, confidence=start.confidence, arrays=arrays)
        return Levels.restore(fresh).around(start.labels).added_to(continued)

    @checked_arguments
    def levels(self, counts: Counts | None = None) -> Any:
        """Return int32 labels of shape (rows, levels), from coarse to fine and strictly nested.

        By default these are up to 5 levels that the data support, with `labels_` among them.
        Otherwise there is one for each of `counts`. Noise is -1 at every level.
        """
        if counts is None:
            levels, ids = Levels.restore(self._clustering), self._run.record.lineage.label_ids
        else:
            with Runtime.start(self.engine_name) as runtime:
                levels = self._levels_with(runtime, sorted(set(counts)))
            ids = np.arange(max(counts), dtype=np.int32)
        table, bounds = levels.padded_table(ids), block_bounds(len(levels.finest), 8)
        blocks = Blocks.split(levels.finest, bounds).apply(table.__getitem__)
        return self._per_row(BlockArray(blocks, bounds, np.int32, table.shape[1:]))

    def _levels_with(self, runtime: Runtime, counts: list[int]) -> Levels:
        """Return a level for each of the rising counts."""
        raise NotImplementedError
