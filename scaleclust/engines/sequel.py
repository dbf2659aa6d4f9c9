"""A fit that goes on from an earlier run."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ScaleclustWarning
from scaleclust.engines.clustering import Clustering, Origin
from scaleclust.engines.run import Run
from scaleclust.lineage.carrying import Carried
from scaleclust.lineage.changes import Clusters
from scaleclust.lineage.succession import Earlier, Succession
from scaleclust.quality.survey import Probe
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.outputs import gathered
from scaleclust.storage.roles import folded
from scaleclust.storage.sources import Source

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


def reordering(origin: Origin, source: Source) -> list[int] | None:
    """Return where the source has each of a fit's columns, if it has those in another order."""
    fitted, given = origin.column_names or origin.selected.labels, source.column_labels
    if not (fitted and given) or fitted == given or len(fitted) != len(given):
        return None
    fitted, given = ([folded(name) for name in names] for names in (fitted, given))
    position = {name: at for at, name in enumerate(given)}
    if fitted == given or len(position) < len(given) or position.keys() != set(fitted):
        return None
    return [position[name] for name in fitted]


def require_shared_rows(run: Run, source: Source, ids: Array | None) -> None:
    """Without ids a row is known by its values, in the order of the columns."""
    by_ids = ids is not None and run.record.ids is not None
    by_position = not run.clustering.is_pointwise and len(run.clustering.labels) == source.shape[0]
    if not (by_ids or by_position) and reordering(run.origin, source):
        fitted = run.origin.column_names or run.origin.selected.columns or []
        raise InputError(
            f"{source.name} has the previous run's columns in another order, so none of its rows "
            f"would be recognised. Put them in that run's order, {fitted[:10]}; for a table, list "
            "them in --columns (columns= in open_rows)."
        )


class Sequel:
    def __init__(
        self,
        before: "Engine",
        runtime: Runtime,
        raw: Rows | None,
        fresh: Clustering,
        ids: Array | None,
        *,
        is_reordered: bool,
    ) -> None:
        self._before, self._runtime, self._fresh = before, runtime, fresh
        self._carried: Carried | None = None
        run = before._run
        self._has_same_columns = raw is None or not (is_reordered or run.origin.mismatch(raw, ""))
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
        if not (self._has_same_columns or (lineage.changes or {}).get("shared_rows")):
            warnings.warn(
                "The columns differ from the previous run's, and no row was recognised, so no "
                "cluster id is passed on. Give both runs ids, or the same columns.",
                ScaleclustWarning,
                stacklevel=2,
            )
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
