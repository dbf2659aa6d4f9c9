"""The contextual block model's parameters and results."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.core.pictures import BlockMatrix, Curves, Picture
from scaleclust.core.shape import Shape
from scaleclust.engines.base import label_blocks
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.csbm.choices import FeatureKind, Init, Method
from scaleclust.engines.graph_engine import GraphEngine
from scaleclust.engines.sequel import Start
from scaleclust.neighbors.demand import list_bytes, reference_bytes
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.forecast import Phase


class SignalToNoise(NamedTuple):
    graph: float
    features: float


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualSBM(GraphEngine):
    """Cluster a graph and its node features together, by iterative refinement.

    After Braun, Tyagi and Biernacki, "An iterative clustering algorithm for the Contextual
    Stochastic Block Model with optimality guarantees" (ICML 2022).
    """

    engine_name: ClassVar[str] = "csbm"
    takes_any_graph: ClassVar[bool] = True

    method: Method = "soft"
    """The rule that moves nodes: soft and degree-corrected, or one of the three published ones."""
    init: Init = "auto"
    """Where the rounds start. By default several starts compete."""
    features: FeatureKind = "auto"
    """Text is reduced to 64 topics by tf-idf and SVD. By default, wide and mostly zero is text."""
    max_iter: Annotated[int, Field(ge=0)] = 40
    """The most rounds from one start."""
    tol: Annotated[float, Field(ge=0)] = 1e-3
    """Stop once a round would move no more than this share of the nodes."""
    max_clusters: Annotated[int, Field(ge=2)] = 24
    """The most clusters to try when their number is not given."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        graph: Any = None,
        init_labels: Any = None,
        ids: Any = None,
        previous: Any = None,
    ) -> Self:
        """Cluster the nodes.

        Parameters
        ----------
        X
            One row of features for each node, dense or sparse, or None.
        y
            Ignored.
        graph
            A sparse matrix, an edge list, a Zarr path to either, or a kNN graph. By default, the
            kNN graph of `X`.
        init_labels
            Labels to start from, with -1 for unknown: an array, a fitted estimator or a path.
        ids
            An id for each row, or the name of a column or array of `X` that holds them.
        previous
            A fitted estimator, a result or a folder of results, whose cluster ids are kept.
        """
        return self._fit(X, graph=graph, init_labels=init_labels, ids=ids, previous=previous)

    def predict(self, X: Any, *, graph: Any = None) -> Any:
        """Return the labels of a new graph's nodes, or of rows with no graph."""
        return self.predict_with_confidence(X, graph=graph)[0]

    @property
    def connectivity_(self) -> Array:
        """(K, K): the mean weight between two clusters' nodes; with no weights, a probability."""
        return self._clustering.arrays["connectivity"]

    @property
    def means_(self) -> Array:
        """(K, features): each cluster's mean row, after any preprocessing."""
        arrays = self._clustering.arrays
        if not len(terms := arrays.get("feature_terms", ())):
            return arrays["means"]
        n_columns = self._clustering.model.get("n_columns", self.n_features_in_)
        means = np.zeros((len(arrays["means"]), n_columns))
        means[:, terms] = arrays["means"]
        return means

    @property
    def snr_(self) -> SignalToNoise:
        """The graph's and the features' ratio, for the two clusters hardest to tell apart."""
        diagnostics = self._clustering.diagnostics
        return SignalToNoise(diagnostics["graph_snr"], diagnostics["feature_snr"])

    @property
    def error_bound_(self) -> float:
        """exp(-(SNR1 + SNR2)): the order of the share of misplaced nodes, if the model holds."""
        return self._clustering.diagnostics["error_bound"]

    @property
    def objective_(self) -> Array:
        """The objective at the winning start, and after each of its rounds."""
        return self._clustering.arrays["objective"]

    @property
    def n_iter_(self) -> int:
        return self._clustering.diagnostics["rounds"]

    def _load_rows(self, runtime: Runtime, X: Any) -> Rows | None:
        return None if X is None else super()._load_rows(runtime, X)

    def _cluster(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        from scaleclust.engines.csbm.algorithm import cluster

        return cluster(runtime, rows, self, inputs["network"], inputs["init_labels"])

    def _shared_inputs(self, runtime: Runtime, rows: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        from scaleclust.engines.csbm.algorithm import network_of

        return inputs | {"network": network_of(runtime, rows, self, inputs["graph"])}

    def _continue(self, runtime: Runtime, rows: Any, start: Start, **inputs: Any) -> Clustering:
        from scaleclust.engines.csbm.continuing import continued

        return continued(runtime, rows, self, inputs["network"], start)

    def _phases(self, shape: Shape) -> list[Phase]:
        n, lists = shape.n_rows, 0 if shape.n_entries else list_bytes(shape, self)
        entries, features = (
            shape.n_entries or lists / 4,
            4 * n * min(shape.n_columns, 64 if shape.is_sparse else 2**31),
        )
        task, searches = min(80e6, 20 * entries), 1 if self.n_clusters else 8
        return [
            *super()._phases(shape),
            Phase((lists, 12 * entries, 8 * entries), task, 10 * n, 7e-8 * entries),
            Phase(
                (lists, 4 * entries, features),
                task + 32 * n,
                80 * n + reference_bytes(shape),
                searches * (2e-7 * entries + 2e-8 * features),
                passes=3,
            ),
        ]

    def _pictures(self) -> list[Picture]:
        objective = self.objective_.tolist()
        return [
            BlockMatrix("Connectivity between clusters", self.connectivity_),
            Curves(
                "Convergence", "round", "objective", {"": (list(range(len(objective))), objective)}
            ),
        ]

    def _new_rows(self, runtime: Runtime, X: Any) -> Rows | None:
        if X is not None and self._origin.n_columns is None:
            raise InputError("This model was fitted with no features. Give None, and a graph.")
        return super()._new_rows(runtime, X)

    def _predict(self, runtime: Runtime, rows: Any, **inputs: Any) -> tuple[Any, Any]:
        from scaleclust.engines.csbm import prediction

        fitted = self._clustering
        if (graph := inputs.get("graph")) is not None:
            options = self.from_dict(self._origin.parameters)
            return prediction.label_graph(runtime, rows, options, fitted, graph)
        if rows is None:
            raise InputError("There is nothing to label. Give X, graph, or both.")
        if "reference" in fitted.model:
            return super()._predict(runtime, rows)
        with runtime.stage("predict", rows.n_rows):
            return label_blocks(
                runtime, rows, prediction.label_rows, prediction.RowModel.of(fitted)
            )
