"""What every estimator shares: checking, fitting, predicting, saving."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ScaleclustError
from scaleclust.core.parameters import explained_as_parameters
from scaleclust.core.pictures import Picture
from scaleclust.core.shape import Shape
from scaleclust.engines import fitting, planning
from scaleclust.engines.clustering import Clustering, Origin
from scaleclust.engines.run import Run
from scaleclust.engines.sequel import Start, reordering
from scaleclust.preprocessing.parameters import PreprocessingParameters
from scaleclust.runtime import Rows, Runtime, load_rows
from scaleclust.runtime.forecast import Forecast, Phase
from scaleclust.runtime.inputs import open_rows
from scaleclust.runtime.outputs import BlockArray, deliver, gathered, lazy
from scaleclust.storage.formats import format_named
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import keep_apart


class NotFittedError(ScaleclustError, exceptions.NotFittedError):
    """A result was asked of an estimator before `fit`."""


@dataclass(kw_only=True, eq=False, repr=False)
class Engine(PreprocessingParameters, ClusterMixin, BaseEstimator):
    """An engine adds parameters as fields, a `fit` that calls `_fit`, `_cluster` and `_predict`.

    Its fitted attributes are properties that read `self._clustering`, so a loaded result has them
    all. It imports its algorithm inside those methods, so that parsing a command stays quick. It
    sees preprocessed rows, and labels them from 0: cluster ids are given to labels on the way out.
    """

    engine_name: ClassVar[str]
    learns_from_labels: ClassVar[bool] = False
    """Whether `fit` uses its `y`."""
    takes_any_graph: ClassVar[bool] = False
    """Whether its `graph` may be other than a kNN graph."""
    ruled_out_checks: ClassVar[dict[str, str]] = {}
    """The scikit-learn checks that the engine's model rules out, each with the reason."""

    n_clusters: Annotated[int, Field(ge=1)] | None = None
    """How many clusters to make. By default the engine chooses."""

    def _cluster(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        """Run the algorithm. This is called on a copy whose parameters have been checked."""
        raise NotImplementedError

    def _predict(self, runtime: Runtime, rows: Any, **inputs: Any) -> tuple[Any, Any]:
        """Return the labels and confidence of new rows, as arrays or `BlockArray`s."""
        raise NotImplementedError

    def _prediction(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        """Return what is stored for new rows. An engine with more to report overrides this."""
        labels, confidence = self._predict(runtime, rows, **inputs)
        return Clustering(labels=labels, confidence=confidence)

    def _continue(self, runtime: Runtime, rows: Any, start: Start, **inputs: Any) -> Clustering:
        """Return the clustering that goes on from an earlier run's, or `start.fresh` itself."""
        return start.fresh

    def _phases(self, shape: Shape) -> list[Phase]:
        """Return what a fit will take. `bench/suites/forecast.py` checks the figures."""
        raise NotImplementedError

    def _pictures(self) -> list[Picture]:
        """Return what a report should show of the fitted model."""
        return []

    def _load_rows(self, runtime: Runtime, X: Any) -> Rows | None:
        """An engine that can do without features returns None for them."""
        if X is None:
            raise InputError(f"The {self.engine_name} engine needs input rows.")
        return load_rows(runtime, X)

    def _shared_inputs(self, runtime: Runtime, rows: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        """Work out, once, any input that both `_cluster` and `_continue` need."""
        return inputs

    def _fit(self, X: Any, **inputs: Any) -> Self:
        return self._adopt(fitting.fit(self.checked(), X, **inputs))

    def plan(self, X: Any, *, graph: Any = None, previous: Any = None) -> Forecast:
        """Forecast the memory, scratch space and time of `fit`, on the current resources."""
        with Runtime.start("plan") as runtime:
            resources = runtime.resources
        source = None if X is None else open_rows(X, glance=True)
        return planning.plan(
            self.checked(), source, graph, resources, has_previous=previous is not None
        )

    def _adopt(self, run: Run) -> Self:
        self._fitted, (clustering, origin, _) = run, run
        # Copies, so that an edit in place cannot reach the model.
        self.labels_ = self._per_row(run.named(clustering.labels)).copy()
        self.confidence_ = self._per_row(clustering.confidence).copy()
        self.n_clusters_ = len(clustering.cluster_ids)
        self.cluster_ids_ = run.named(clustering.cluster_ids)
        self.cluster_sizes_ = clustering.cluster_sizes
        self.changes_ = run.record.lineage.changes
        self.diagnostics_ = clustering.diagnostics
        self.timings_ = origin.timings
        self.n_features_in_ = origin.n_columns or 0
        vars(self).pop("feature_names_in_", None)
        if origin.column_names:
            self.feature_names_in_ = np.array(origin.column_names, dtype=object)
        return self

    def _require_unedited(self) -> None:
        clustering = self._clustering
        as_fitted = {
            "labels_": self._shown(self._run.named(gathered(clustering.labels))),
            "confidence_": gathered(clustering.confidence),
        }
        for name, fitted in as_fitted.items():
            values = getattr(self, name)
            if hasattr(values, "dask"):
                values = values.compute(scheduler="synchronous")
            if not np.array_equal(values, fitted):
                raise InputError(
                    f"{name} was edited after the fit, and no longer agrees with the model, which "
                    "is what is saved, judged, compared and continued. Keep edited labels in an "
                    "array of your own, or give them to an engine that takes init_labels."
                )

    def _derive(
        self, changes: dict[str, Any], compute: Callable[[Self, Runtime], Clustering]
    ) -> Self:
        """Return a new fitted estimator with other parameters, computed from this one's model."""
        derived = self.from_dict(self._origin.parameters | changes)
        with Runtime.start(self.engine_name) as runtime:
            clustering = compute(derived, runtime).finished(runtime)
        origin = replace(self._origin, parameters=derived.as_dict(), timings=runtime.timings)
        return derived._adopt(self._run.with_other_clusters(clustering, origin))

    @property
    def _run(self) -> Run:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def _clustering(self) -> Clustering:
        return self._run.clustering

    @property
    def _origin(self) -> Origin:
        return self._run.origin

    @property
    def ids_(self) -> Array | None:
        """Each row's id, if the rows have any."""
        return None if (ids := self._run.record.ids) is None else gathered(ids)

    @property
    def exemplars_(self) -> Array:
        """(clusters, 3): the numbers of rows typical of each of `cluster_ids_`, padded with -1."""
        return self._run.exemplars()[self._clustering.cluster_ids]

    @property
    def quality_(self) -> dict[str, Any]:
        """The measures that need no true labels, and after `judge` any that do."""
        return self._run.quality()

    def judge(self, truth: Any = None, **gates: float | None) -> list[str]:
        """Score against any true classes, and return the gates, such as max_churn, that fail.

        Both are saved with the result. One that has failed a gate is never taken as `previous`.
        """
        self._require_unedited()
        with explained_as_parameters("gates"):
            self._fitted = self._run.judged(truth, gates)
        return self._run.record.failed_gates

    def _per_row(self, values: Array | BlockArray) -> Any:
        """Return values of the training rows in the form that their input calls for."""
        return gathered(values) if self._origin.in_memory else lazy(values)

    def _shown(self, ids: Any) -> Any:
        """Return what the user calls these cluster ids."""
        return ids

    def predict(self, X: Any) -> Any:
        """Return the labels of new rows."""
        return self.predict_with_confidence(X)[0]

    def predict_with_confidence(self, X: Any, **inputs: Any) -> tuple[Any, Any]:
        """Return the labels of new rows and their confidence, which is low for unfamiliar rows."""
        with Runtime.start(self.engine_name) as runtime:
            rows = self._new_rows(runtime, X)
            labels, confidence = self._predict(runtime, rows, **inputs)
            in_memory = not rows or rows.in_memory
            return (
                self._shown(deliver(runtime, self._run.named(labels), in_memory=in_memory)),
                deliver(runtime, confidence, in_memory=in_memory),
            )

    def _apply(self, X: Any, compute: Callable[[Runtime, Any], Array | BlockArray]) -> Any:
        """Compute values for new rows, in the form that their input calls for."""
        with Runtime.start(self.engine_name) as runtime:
            rows = self._new_rows(runtime, X)
            return deliver(runtime, compute(runtime, rows), in_memory=not rows or rows.in_memory)

    def _new_rows(self, runtime: Runtime, X: Any) -> Rows | None:
        source = None if X is None else open_rows(X, like=self._origin.selected)
        if (rows := self._load_rows(runtime, source)) is None:
            return None
        if source and (positions := reordering(self._origin, source)):
            rows = replace(rows.with_columns(positions), column_names=self._origin.column_names)
        rows = self._origin.aligned(rows, type(self).__name__)
        return self._run.record.transform.applied(runtime, rows)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        notes: Any = None,
        store_rows: bool = True,
    ) -> None:
        """Write the labels, the model and any JSON `notes` as a Zarr group, whole or not at all.

        Without `store_rows` it holds no copy of an input row, and a graph engine cannot predict.
        """
        self._require_unedited()
        keep_apart(Location.parse(path, for_writing=True), self._origin.inputs)
        run = self._run if store_rows else self._run.without_rows()
        run.save(path, "clustering", overwrite=overwrite, notes=notes)

    def save_prediction(
        self,
        X: Any,
        path: str | os.PathLike[str],
        *,
        ids: Any = None,
        overwrite: bool = False,
        **inputs: Any,
    ) -> None:
        """Write the ids, labels and confidence of new rows as a Zarr group.

        A path that ends in .parquet, .csv or .tsv gets a table.
        """
        source = None if X is None else open_rows(X, ids=ids, like=self._origin.selected)
        output = Location.parse(path, for_writing=True)
        keep_apart(output, source.locations if source else ())
        row_ids = fitting.ids_of(source) if source else None
        with Runtime.start(self.engine_name) as runtime:
            rows = self._new_rows(runtime, source)
            prediction = self._prediction(runtime, rows, **inputs).finished(runtime)
        if source is None:
            row_ids = fitting.checked_ids(ids, len(prediction.labels))
        origin = replace(
            self._origin,
            fingerprint=rows and rows.fingerprint,
            timings=runtime.timings,
            restrictions=fitting.restrictions_on(source, ids, self, *inputs.values()),
        )
        run = self._run.for_new_rows(prediction, origin, row_ids)
        if format_named(output.path):
            run.export(output, overwrite=overwrite)
        else:
            run.save(path, "prediction", overwrite=overwrite)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if "_fitted" not in vars(self):
            return super()._repr_html_
        from scaleclust.reports.page import notebook_card

        return lambda: notebook_card(self._run.summary())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def label_blocks(
    runtime: Runtime, rows: Rows, function: Callable[..., tuple[Array, Array]], *arguments: Any
) -> tuple[BlockArray, BlockArray]:
    """Compute labels and confidence by `function(block, *arguments)`, and leave them in place."""
    pairs = runtime.keep(function, rows.blocks, *arguments, nbytes=8 * rows.n_rows)
    return (
        BlockArray(pairs.apply(itemgetter(0)), rows.bounds, np.int32),
        BlockArray(pairs.apply(itemgetter(1)), rows.bounds, np.float32),
    )
