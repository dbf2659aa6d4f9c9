"""A fit that goes on from an earlier run."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.run import Run
from scaleclust.lineage.carrying import Carried
from scaleclust.lineage.changes import Clusters
from scaleclust.lineage.succession import Earlier, Succession
from scaleclust.quality.survey import Probe
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.outputs import gathered

if TYPE_CHECKING:
    from scaleclust.engines.base import Engine


class Start(NamedTuple):
    """What an engine has in order to go on from an earlier run."""

    labels: Array
    """The earlier clusters where they still stand, and the fresh ones elsewhere."""
    confidence: Array
    fresh: Clustering
    """A fit that knows nothing of the earlier run."""
    earlier: Clustering


def clusters_of(run: Run) -> Clusters:
    """Return a run's clusters, with the user's classes if its ids only stand for them."""
    return run.clusters()._replace(classes=run.clustering.model.get("label_values"))


class Sequel:
    def __init__(
        self,
        before: "Engine",
        runtime: Runtime,
        raw: Rows | None,
        fresh: Clustering,
        ids: Array | None,
    ) -> None:
        self._before, self._runtime, self._fresh = before, runtime, fresh
        self._carried: Carried | None = None
        run = before._run
        self._has_same_columns = raw is None or not run.origin.mismatch(raw, "")
        is_usable = run.can_predict and run.clustering.is_pointwise
        can_predict = raw and self._has_same_columns and is_usable
        earlier = Earlier(
            clusters_of(run),
            gathered(run.clustering.confidence),
            run.identities(),
            run.record.lineage,
            self._predict if can_predict else None,
        )
        self._succession = Succession(
            runtime, earlier, raw, len(fresh.labels), ids, fresh.is_pointwise
        )

    def clustering(self, engine: "Engine", rows: Rows | None, inputs: dict[str, Any]) -> Clustering:
        """Return the earlier clusters as far as they still stand, or else the fresh fit."""
        runtime, fresh, earlier = self._runtime, self._fresh, self._before._clustering
        if not self._is_same_job(engine, inputs):
            return fresh
        with runtime.stage("carry over"):
            carried = self._succession.carry(gathered(fresh.labels), engine.n_clusters)
        if (carried.earlier < 0).all():
            return fresh
        inherited = self._succession.inherited.confidence
        confidence = np.where(carried.is_kept, inherited, gathered(fresh.confidence))
        runtime.depend_on(carried.labels, confidence, earlier.model)
        start = Start(carried.labels, confidence, fresh, earlier)
        if (clustering := engine._continue(runtime, rows, start, **inputs)) is not fresh:
            self._carried = carried
        return clustering

    @property
    def probe(self) -> Probe | None:
        """Clusters that are carried over must go on being measured in the same way."""
        return self._succession.earlier.lineage.probe if self._carried else None

    def in_series(self, run: Run) -> Run:
        """Give a run's clusters their ids, and note what has changed."""
        with self._runtime.stage("carry over"):
            lineage, clusters = run.record.lineage, clusters_of(run)
            if run.clustering.class_ids is None:
                lineage = self._succession.continued(lineage, clusters, self._carried)
            lineage = self._succession.with_changes(lineage, clusters)
        return run._replace(record=replace(run.record, lineage=lineage))

    def _predict(self, runtime: Runtime, raw: Rows) -> tuple[Any, Any]:
        return self._before._predict(
            runtime, self._before._run.record.transform.applied(runtime, raw)
        )

    def _is_same_job(self, engine: "Engine", inputs: dict[str, Any]) -> bool:
        """Other settings or columns, or labels from the user, ask for other clusters."""
        is_guided = any(inputs.get(name) is not None for name in ("y", "init_labels"))
        if type(self._before) is not type(engine) or is_guided or not self._has_same_columns:
            return False
        settings = self._before._origin.parameters | {"random_state": engine.random_state}
        return engine.from_dict(settings).as_dict() == engine.as_dict()
