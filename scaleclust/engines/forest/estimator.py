"""The forest's parameters and public methods."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from scaleclust.core.arrays import Array
from scaleclust.core.parameters import checked_arguments
from scaleclust.core.pictures import Picture
from scaleclust.core.shape import Shape
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.graph_engine import GraphEngine
from scaleclust.engines.levels import Levels
from scaleclust.engines.sequel import Start
from scaleclust.neighbors.demand import list_bytes, reference_bytes
from scaleclust.quality.agreement import Overlaps
from scaleclust.runtime import Runtime
from scaleclust.runtime.forecast import Phase

if TYPE_CHECKING:
    from scaleclust.engines.forest.draws import PartitionDraws


@dataclass(kw_only=True, eq=False, repr=False)
class BayesianSpanningForest(GraphEngine):
    """Clusters from the Bayesian spanning forest on the neighbour graph.

    `sample_partitions` and `root_memberships` are the model's posterior. The labels and the
    confidence are our decision rule on it.
    """

    engine_name: ClassVar[str] = "forest"

    resolution: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """Without n_clusters, make this many times the natural number of clusters."""
    min_cluster_size: Annotated[int, Field(ge=1)] | None = None
    """The fewest rows in a cluster. By default 10, or fewer if n_clusters needs that."""

    def fit(
        self, X: Any, y: Any = None, *, graph: Any = None, ids: Any = None, previous: Any = None
    ) -> Self:
        """Cluster the rows of `X`. `graph` is their graph from `knn_graph`, or its path.

        `ids` names the rows. `previous`, a fitted estimator or a path, passes on its cluster ids.
        """
        return self._fit(X, graph=graph, ids=ids, previous=previous)

    def _cluster(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        from scaleclust.engines.forest import algorithm

        return algorithm.fit(runtime, rows, self, inputs["graph"])

    def _continue(self, runtime: Runtime, rows: Any, start: Start, **inputs: Any) -> Clustering:
        """Each cluster has the root weights of the fresh cluster that it most overlaps."""
        clustering = super()._continue(runtime, rows, start)
        table = Overlaps.of(start.labels, start.fresh.labels)
        order = np.argsort(table.counts, kind="stable")
        nearest = np.zeros(table.left.max() + 1, int)
        nearest[table.left[order]] = table.right[order]
        weights = {
            name: clustering.arrays[name][nearest]
            for name in ("cluster_escape", "cluster_cohesion")
        }
        return replace(clustering, arrays=clustering.arrays | weights)

    def _phases(self, shape: Shape) -> list[Phase]:
        n, lists = shape.n_rows, list_bytes(shape, self)
        edges, task = 1.55 * lists, min(100e6, 20 * lists)
        return [
            *super()._phases(shape),
            Phase((lists, edges, edges), task, 45 * n, 6e-9 * lists),
            Phase((lists, edges, 0.75 * edges, 0.6 * edges), task, 60 * n, 3e-8 * lists),
            Phase(
                (lists, edges), task, 100 * n + reference_bytes(shape), 5e-9 * lists, 2e-7 * n, 1
            ),
        ]

    def _pictures(self) -> list[Picture]:
        from scaleclust.engines.forest import posterior

        return posterior.merge_tree(self._clustering)

    def cut(self, n_clusters: int | None = None, *, resolution: float | None = None) -> Self:
        """Return what a fit with these settings would give, with no neighbour search."""
        from scaleclust.engines.forest import algorithm
        from scaleclust.engines.forest.decide import Request

        changes: dict[str, Any] = {"n_clusters": n_clusters}
        if resolution is not None:
            changes["resolution"] = resolution

        def recut(settings: Self, runtime: Runtime) -> Clustering:
            request = Request(settings.n_clusters, settings.resolution, settings.min_cluster_size)
            return algorithm.recut(runtime, self._clustering, request)

        return self._derive(changes, recut)

    def _levels_with(self, runtime: Runtime, counts: list[int]) -> Levels:
        from scaleclust.engines.forest import algorithm
        from scaleclust.engines.forest.decide import Request

        smallest = self._origin.parameters["min_cluster_size"]
        request = Request(counts[-1], 1.0, smallest, tuple(counts[-2::-1]))
        return Levels.restore(algorithm.recut(runtime, self._clustering, request).finished(runtime))

    @property
    def escape_(self) -> Array:
        """For each cluster, the root weight below which it joins the rest."""
        return self._clustering.arrays["cluster_escape"]

    @property
    def cohesion_(self) -> Array:
        """For each cluster, the root weight above which it falls apart."""
        return self._clustering.arrays["cluster_cohesion"]

    @checked_arguments
    def sample_partitions(
        self,
        n_draws: Annotated[int, Field(ge=1)],
        *,
        root_weight: Annotated[float, Field(gt=0)] | None = None,
        random_state: Annotated[int, Field(ge=0)] | None = None,
    ) -> "PartitionDraws":
        """Draw exact partitions from the posterior, by Wilson's algorithm, across the workers.

        Parameters
        ----------
        n_draws
            How many partitions to draw.
        root_weight
            q, where a node's root weight is q times its degree. A draw then has about n q more
            trees than the graph has components. By default the draws are conditioned on the
            clusters: the more confident half of each is contracted to one node, with q = 1.
        random_state
            The seed. By default the fit's.
        """
        from scaleclust.engines.forest import posterior

        seed = self._origin.seed if random_state is None else random_state
        with Runtime.start(self.engine_name) as runtime:
            return posterior.sample(runtime, self._clustering, n_draws, root_weight, seed)

    @checked_arguments
    def root_memberships(
        self,
        top: Annotated[int, Field(ge=1, le=64)] = 3,
        *,
        root_weight: Annotated[float, Field(ge=1e-3)] = 1.0,
        tol: Annotated[float, Field(ge=1e-7, lt=1)] = 1e-3,
    ) -> tuple[Any, Any]:
        """Return the clusters in which each row's root most probably lies, and the probabilities.

        Both have shape (rows, top), most probable first, padded with -1 and 0. They solve
        (L + Q) U = Q Y to within `tol`, where Y marks the labels and Q is `root_weight` times the
        degrees. Where more than `top` clusters meet, the probabilities are lower bounds.
        """
        from scaleclust.engines.forest import posterior

        with Runtime.start(self.engine_name) as runtime:
            found = posterior.memberships(runtime, self._clustering, top, root_weight, tol)
        return self._per_row(self._run.named(found.labels)), self._per_row(found.shares)
