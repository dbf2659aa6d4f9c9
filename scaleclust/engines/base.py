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
from scaleclust.core.parameters import Parameters
from scaleclust.engines.clustering import Clustering, Origin
from scaleclust.runtime import Rows, Runtime, load_rows
from scaleclust.runtime.outputs import BlockArray, deliver, lazy
from scaleclust.storage.location import Location
from scaleclust.storage.publishing import keep_apart


class NotFittedError(ScaleclustError, exceptions.NotFittedError):
    """A result was asked of an estimator before `fit`."""


@dataclass(kw_only=True, eq=False, repr=False)
class Engine(Parameters, ClusterMixin, BaseEstimator):
    """An engine adds parameters as fields, a `fit` that calls `_fit`, `_cluster` and `_predict`.

    Its fitted attributes are properties that read `self._clustering`, so a loaded result has them
    all. It imports its algorithm inside those methods, so that parsing a command stays quick.
    """

    engine_name: ClassVar[str]
    learns_from_labels: ClassVar[bool] = False
    """Whether `fit` uses its `y`."""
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

    def _load_rows(self, runtime: Runtime, X: Any) -> Rows | None:
        """An engine that can do without features returns None for them."""
        if X is None:
            raise InputError(f"The {self.engine_name} engine needs input rows.")
        return load_rows(runtime, X)

    def _fit(self, X: Any, **inputs: Any) -> Self:
        checked = self.checked()
        with Runtime.start(self.engine_name) as runtime:
            rows = self._load_rows(runtime, X)
            runtime.identify(rows.fingerprint if rows else "", checked.as_dict())
            clustering = checked._cluster(runtime, rows, **inputs).finished(runtime)
        origin = Origin(
            engine=self.engine_name,
            parameters=checked.as_dict(),
            seed=checked.seed,
            fingerprint=rows.fingerprint if rows else None,
            n_columns=rows.n_columns if rows else None,
            column_names=rows.column_names if rows else None,
            in_memory=rows is None or rows.in_memory,
            timings=runtime.timings,
        )
        self._inputs = rows.locations if rows else ()
        return self._adopt(clustering, origin)

    def _adopt(self, clustering: Clustering, origin: Origin) -> Self:
        self._fitted = (clustering, origin)
        self.labels_ = self._per_row(clustering.labels)
        self.confidence_ = self._per_row(clustering.confidence)
        self.n_clusters_ = len(clustering.cluster_ids)
        self.cluster_sizes_ = clustering.cluster_sizes
        self.diagnostics_ = clustering.diagnostics
        self.timings_ = origin.timings
        self.n_features_in_ = origin.n_columns or 0
        vars(self).pop("feature_names_in_", None)
        if origin.column_names:
            self.feature_names_in_ = np.array(origin.column_names, dtype=object)
        return self

    def _derive(
        self, changes: dict[str, Any], compute: Callable[[Self, Runtime], Clustering]
    ) -> Self:
        """Return a new fitted estimator with other parameters, computed from this one's model."""
        derived = self.from_dict(self._origin.parameters | changes)
        with Runtime.start(self.engine_name) as runtime:
            clustering = compute(derived, runtime).finished(runtime)
        origin = replace(self._origin, parameters=derived.as_dict(), timings=runtime.timings)
        return derived._adopt(clustering, origin)

    @property
    def _clustering(self) -> Clustering:
        return self._require_fitted()[0]

    @property
    def _origin(self) -> Origin:
        return self._require_fitted()[1]

    def _require_fitted(self) -> tuple[Clustering, Origin]:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _per_row(self, values: Array | BlockArray) -> Any:
        """Return values of the training rows in the form that their input calls for."""
        if not self._origin.in_memory:
            return lazy(values)
        return values if isinstance(values, np.ndarray) else np.concatenate(list(values.blocks))

    def predict(self, X: Any) -> Any:
        """Return the labels of new rows."""
        return self._apply(X, lambda runtime, rows: self._predict(runtime, rows)[0])

    def _apply(self, X: Any, compute: Callable[[Runtime, Any], Array | BlockArray]) -> Any:
        """Compute values for new rows, in the form that their input calls for."""
        with Runtime.start(self.engine_name) as runtime:
            rows = self._new_rows(runtime, X)
            return deliver(runtime, compute(runtime, rows), in_memory=not rows or rows.in_memory)

    def _new_rows(self, runtime: Runtime, X: Any) -> Rows | None:
        origin = self._origin
        if (rows := self._load_rows(runtime, X)) is None:
            return None
        if rows.n_columns != origin.n_columns:
            raise InputError(
                f"X has {rows.n_columns} features, but {type(self).__name__} is expecting "
                f"{origin.n_columns} features as input."
            )
        if rows.column_names and origin.column_names and rows.column_names != origin.column_names:
            raise InputError(
                f"The columns are {rows.column_names[:10]}, but the model was fitted on "
                f"{origin.column_names[:10]}. Give the same names in the same order."
            )
        return rows

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the labels and the model as a Zarr group, whole or not at all."""
        keep_apart(Location.parse(path), vars(self).get("_inputs", ()))
        self._clustering.save(path, self._origin, "clustering", overwrite=overwrite)

    def save_prediction(
        self, X: Any, path: str | os.PathLike[str], *, overwrite: bool = False, **inputs: Any
    ) -> None:
        """Write the labels and confidence of new rows as a Zarr group."""
        with Runtime.start(self.engine_name) as runtime:
            rows = self._new_rows(runtime, X)
            keep_apart(Location.parse(path), rows.locations if rows else ())
            prediction = self._prediction(runtime, rows, **inputs).finished(runtime)
        origin = replace(
            self._origin, fingerprint=rows.fingerprint if rows else None, timings=runtime.timings
        )
        prediction.save(path, origin, "prediction", overwrite=overwrite)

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
