"""Local-structure belief propagation, after Rosales, Achan and Frey (ICML 2004)."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.utils import ClassifierTags, Tags

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError, ScaleclustWarning
from scaleclust.core.pictures import Curves, Picture
from scaleclust.core.shape import Shape
from scaleclust.engines.base import Engine
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.local_structure.classes import Classes
from scaleclust.engines.local_structure.coverage import ErrorCurve, covered
from scaleclust.engines.local_structure.parameters import StructureParameters
from scaleclust.engines.run import Run
from scaleclust.neighbors.demand import graph_phases, list_bytes, reference_bytes
from scaleclust.runtime import Runtime
from scaleclust.runtime.forecast import Phase
from scaleclust.runtime.outputs import gathered
from scaleclust.runtime.space import TASK_BYTES
from scaleclust.storage.columns import read_labels

if TYPE_CHECKING:
    from scaleclust.engines.local_structure.labelling import Posterior


@dataclass(kw_only=True, eq=False, repr=False)
class LocalStructure(StructureParameters, Engine):
    """Separates classes that overlap in space but differ in local shape.

    It learns what each class looks like from a labelled example, from a few labels, or from none,
    and finds it by sum-product inference over every point's neighbourhood.
    """

    engine_name: ClassVar[str] = "local-structure"
    learns_from_labels: ClassVar[bool] = True
    ruled_out_checks: ClassVar[dict[str, str]] = {
        "check_methods_subset_invariance": "A row's label depends on the rows around it.",
    }

    def fit(
        self, X: Any, y: Any = None, *, graph: Any = None, ids: Any = None, previous: Any = None
    ) -> Self:
        """Learn the classes, and label every row.

        Parameters
        ----------
        X
            A Zarr path, URL or array, a Dask or NumPy array, a data frame or a sparse matrix.
        y
            Each row's class, as integers or text, with -1 for no label; or a Zarr path to them.
            The classes set the number of clusters. With no `y`, classes are found by EM.
        graph
            A graph of `X` from `knn_graph`, or its path.
        ids
            An id for each row, or the name of a column or array of `X` that holds them.
        previous
            A fitted estimator, a result or a folder of results, whose cluster ids are kept.
        """
        return self._fit(X, y=y, graph=graph, ids=ids, previous=previous)

    def fit_predict(self, X: Any, y: Any = None, **inputs: Any) -> Any:
        """Fit, using any labels in `y`, and return `labels_`."""
        return self.fit(X, y, **inputs).labels_

    def predict(self, X: Any, *, graph: Any = None) -> Any:
        """Label a whole point set. A row's label depends on the rows around it."""
        return self.predict_with_confidence(X, graph=graph)[0]

    def predict_proba(self, X: Any, *, graph: Any = None) -> Any:
        """Return the posterior of a whole point set: float32, (rows, classes)."""
        return self._apply(
            X, lambda runtime, rows: self._posterior(runtime, rows, graph).probabilities(runtime)
        )

    def error_curve(self, y: Any, X: Any = None) -> ErrorCurve:
        """Return the error against the share of rows labelled, given their true classes.

        This scores the prediction for `X`, or else those fitted rows that were given no label. It
        skips rows where `y` is -1.
        """
        from scaleclust.engines.local_structure.prediction import recall

        with Runtime.start(self.engine_name) as runtime:
            if X is None:
                posterior = recall(self._clustering)
            else:
                posterior = self._posterior(runtime, self._new_rows(runtime, X), None)
            codes, confidence = posterior.winners(runtime)
        scored, is_wrong = Classes(self.classes_).mistakes(codes, read_labels(y, len(codes)))
        if X is None:
            is_inferred = self._inferred_rows()
            is_wrong = is_wrong[is_inferred[scored]]
            scored &= is_inferred
        if not scored.any():
            raise InputError(
                "The fit took the labels of these rows as given, so they cannot show its errors. "
                "Call error_curve(y, X) to run the model on them, or read error_curve_."
            )
        return ErrorCurve.of(confidence[scored], is_wrong)

    @property
    def classes_(self) -> Array:
        """The class values, in the order of `predict_proba`'s columns."""
        return self._classes.values if self._had_labels else self._run.named(self._classes.ids)

    @property
    def top_classes_(self) -> Any:
        """Each row's few likeliest classes, best first."""
        top = self._clustering.row_arrays["top_labels"]
        return self._shown(self._per_row(top if self._had_labels else self._run.named(top)))

    @property
    def top_probabilities_(self) -> Any:
        """The posterior probability of each of `top_classes_`."""
        return self._per_row(self._clustering.row_arrays["top_probabilities"])

    @property
    def structure_weight_(self) -> float:
        """The weight that learnt structure was given. 0 means that position alone was used."""
        return self._clustering.diagnostics["structure_weight"]

    @property
    def error_curve_(self) -> ErrorCurve | None:
        """The error against the share of rows labelled, on labels that the fit held out."""
        arrays, names = self._clustering.arrays, [f"curve_{name}" for name in ErrorCurve._fields]
        return ErrorCurve(*(arrays[name] for name in names)) if names[0] in arrays else None

    @property
    def scores_(self) -> dict[int, float]:
        """With no labels: how distinct the classes are, for each number of them that was tried."""
        scores = self._clustering.diagnostics.get("scores", {})
        return {int(count): score for count, score in scores.items()}

    @property
    def n_iter_(self) -> int:
        """The sweeps that inference took."""
        return self._clustering.diagnostics["sweeps"]

    @property
    def residual_(self) -> float:
        """The mean total-variation change of the beliefs in the last sweep."""
        return self._clustering.diagnostics["residual"]

    @property
    def converged_(self) -> bool:
        return self._clustering.diagnostics["converged"]

    @property
    def _classes(self) -> Classes:
        return Classes(np.array(self._clustering.model["classes"]))

    def _cluster(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        from scaleclust.engines.local_structure import fitting

        if inputs["y"] is None:
            return fitting.cluster(runtime, rows, self, self.n_clusters, inputs["graph"])
        result = fitting.classify(runtime, rows, self, inputs["y"], inputs["graph"])
        if self.n_clusters not in (None, count := len(result.model["classes"])):
            warnings.warn(
                f"n_clusters is {self.n_clusters}, but the {count} classes in y decide it.",
                ScaleclustWarning,
                stacklevel=2,
            )
        return replace(result, class_ids=Classes(np.array(result.model["classes"])).ids)

    def _phases(self, shape: Shape) -> list[Phase]:
        """Tables of likelihoods are foreseen only for rows on curves and surfaces."""
        from scaleclust.engines.local_structure.layout import MOST_CLASSES, Footprint
        from scaleclust.engines.local_structure.pilot import pilot_bytes

        n, lists, count = shape.n_rows, list_bytes(shape, self), self.n_clusters or 4
        each = Footprint.of(self.descriptor(n, shape.n_columns), count * (count <= MOST_CLASSES))
        tables = n * each.table * (shape.dimension <= 4)
        held = (lists, lists / 2, tables, *[n * each.messages] * 2, *[2 * n * each.beliefs] * 2)
        task, seconds = min(TASK_BYTES / 2, n * each.sweep), 2e-8 * (n * each.messages + tables)
        return [
            *graph_phases(shape, self),
            Phase((lists,), driver=16 * n + pilot_bytes(each, n, shape.values_per_row)),
            Phase(held, task, 60 * n + reference_bytes(shape), seconds, min(5, 1e-4 * n), 2),
        ]

    def _pictures(self) -> list[Picture]:
        pictures: list[Picture] = []
        if residuals := self._clustering.diagnostics.get("residuals"):
            logs = np.log10(np.maximum(residuals, np.finfo(np.float32).eps)).tolist()
            line = (np.arange(1.0, len(logs) + 1).tolist(), logs)
            pictures.append(Curves("Convergence", "sweep", "log10 of the residual", {"": line}))
        if curve := self.error_curve_:
            line = ((100 * curve.coverage).tolist(), (100 * curve.error).tolist())
            title = "Error on held-out labels"
            pictures.append(Curves(title, "most confident % of rows", "% wrong", {"": line}))
        return pictures

    def _adopt(self, run: Run) -> Self:
        super()._adopt(run)
        self.labels_ = self._shown(self.labels_)
        return self

    def _shown(self, ids: Any) -> Any:
        return self._classes.shown(ids)

    @property
    def _had_labels(self) -> bool:
        return self._clustering.diagnostics["mode"] != "no labels"

    def _predict(self, runtime: Runtime, rows: Any, **inputs: Any) -> tuple[Any, Any]:
        prediction = self._prediction(runtime, rows, **inputs)
        return prediction.labels, prediction.confidence

    def _prediction(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        model = self._classes.model()
        posterior = self._posterior(runtime, rows, inputs.get("graph"))
        with runtime.stage("labels"):
            codes, confidence = posterior.winners(runtime)
        labels = covered(codes, confidence, self.checked().coverage)
        if posterior.familiarity is not None:
            confidence = confidence * posterior.familiarity
        return Clustering(
            labels=labels, confidence=confidence, model=model, diagnostics=posterior.diagnostics
        )

    def _posterior(self, runtime: Runtime, rows: Any, graph: Any) -> "Posterior":
        from scaleclust.engines.local_structure.prediction import predict

        stopping = {"max_iter": self.max_iter, "tol": self.tol}
        settings = self.from_dict(self._origin.parameters | stopping)
        return predict(runtime, rows, settings, self._clustering, graph)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags()
        return tags

    def _inferred_rows(self) -> Array:
        """Return which of the fitted rows the model labelled, rather than the user."""
        clustering = self._clustering
        if (is_given := clustering.row_arrays.get("is_given")) is not None:
            return ~gathered(is_given)
        return np.full(len(clustering.labels), not self._had_labels)
