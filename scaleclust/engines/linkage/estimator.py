"""The robust single linkage estimator."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from scaleclust.core.errors import ParameterError
from scaleclust.core.pictures import MergeTree, Picture
from scaleclust.core.shape import Shape
from scaleclust.engines.clustering import Clustering
from scaleclust.engines.graph_engine import GraphEngine
from scaleclust.engines.levels import Levels
from scaleclust.engines.run import Run
from scaleclust.neighbors.demand import list_bytes, reference_bytes
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.forecast import Phase

if TYPE_CHECKING:
    from scaleclust.engines.linkage.algorithm import Recipe
    from scaleclust.engines.linkage.flat import Cut, Flat
    from scaleclust.engines.linkage.tree import ClusterTree

Selection = Literal["excess_of_mass", "leaves"]
_LEAST_DEFAULT_SAMPLES = 5


@dataclass(kw_only=True, eq=False, repr=False)
class RobustSingleLinkage(GraphEngine):
    """The density cluster tree of Chaudhuri and Dasgupta, and flat clusters from it.

    At radius r the tree holds the rows that have `min_samples` rows within r, and joins those that
    are within `alpha` * r of each other.
    """

    engine_name: ClassVar[str] = "linkage"

    min_samples: Annotated[int, Field(ge=1)] | None = None
    """The rows in the ball that measures a row's density, itself included. By default ln(n) / 2,
    and at least 5, with the copies of a row counted once."""
    alpha: Annotated[float, Field(ge=1)] = 1.0
    """How many radii apart rows may be and still join. 1 gives HDBSCAN's tree; the theory asks
    for 1.41 to 2."""
    method: Literal["robust", "split"] = "robust"
    """The estimator. The split tree joins neighbours in the graph, however far apart."""
    exact: bool | None = None
    """Whether to find the exact tree, which takes quadratic time beyond 10 columns. By default,
    wherever that is cheap."""
    recall: Annotated[float, Field(gt=0, le=1)] = 0.998
    """The least share of true neighbours to find, for a tree that is not exact."""
    min_cluster_size: Annotated[int, Field(ge=2)] | None = None
    """The fewest rows of a cluster. By default a cluster must instead be denser than its
    surroundings by more than chance."""
    selection: Selection | None = None
    """Which clusters to take, if neither n_clusters nor height is given. By default those that
    agree most with all levels, or excess_of_mass if min_cluster_size is given."""
    height: Annotated[float, Field(ge=0)] | None = None
    """Take the clusters at this radius."""
    assign_noise: bool = False
    """Give each noise row to the cluster that is nearest along the tree, and then, if there is a
    neighbour graph, to the commonest one among its neighbours."""

    def fit(
        self, X: Any, y: Any = None, *, graph: Any = None, ids: Any = None, previous: Any = None
    ) -> Self:
        """Build the tree of `X` and cut it. `graph` is one from `knn_graph`, or its path.

        `ids` names the rows. `previous`, a fitted estimator or a path, passes on its cluster ids.
        """
        return self._fit(X, graph=graph, ids=ids, previous=previous)

    def cut(
        self,
        n_clusters: int | None = None,
        *,
        height: float | None = None,
        selection: Selection | None = None,
        min_cluster_size: int | None = None,
        assign_noise: bool | None = None,
    ) -> Self:
        """Return a fitted estimator with other clusters of the same tree.

        `selection`, `min_cluster_size` and `assign_noise` keep their values unless they are given.
        """
        given = {
            "selection": selection,
            "min_cluster_size": min_cluster_size,
            "assign_noise": assign_noise,
        }
        changes = {name: value for name, value in given.items() if value is not None}

        def recut(derived: Self, runtime: Runtime) -> Clustering:
            flat = derived._flatten(runtime, self.tree_, self._clustering.graph)
            return _with_clusters(self._clustering, self.tree_, flat)

        return self._derive(changes | {"n_clusters": n_clusters, "height": height}, recut)

    @cached_property
    def tree_(self) -> "ClusterTree":
        from scaleclust.engines.linkage.tree import ClusterTree

        return ClusterTree.restore(self._clustering.arrays, self._clustering.model)

    @property
    def outlier_score_(self) -> Any:
        """float32, from 0 to 1: how much sparser each row is than the peak of its cluster."""
        return self._per_row(self._clustering.row_arrays["outlier_score"])

    def _adopt(self, run: Run) -> Self:
        vars(self).pop("tree_", None)
        return super()._adopt(run)

    def _cluster(self, runtime: Runtime, rows: Any, **inputs: Any) -> Clustering:
        from scaleclust.engines.linkage.algorithm import grow_tree
        from scaleclust.neighbors.reference import Reference

        self._cut()  # so that settings at odds are refused before the work
        tree, first_rows, space, route, _, graph = grow_tree(
            runtime, rows, self._recipe(rows), inputs["graph"]
        )
        flat = self._flatten(runtime, tree, graph)
        reference = Reference.among(runtime, rows, first_rows, space, flat.labels, flat.confidence)
        facts = {"exact": tree.exact, "min_samples": tree.min_samples, "dimension": tree.dimension}
        uncut = Clustering(
            labels=None,
            confidence=None,
            arrays=tree.arrays() | reference.arrays(),
            model=tree.model() | reference.model(),
            diagnostics=facts | route,
            graph=graph,
        )
        return _with_clusters(uncut, tree, flat)

    def _phases(self, shape: Shape) -> list[Phase]:
        from scaleclust.engines.linkage.algorithm import takes_kd_tree

        n, lists = shape.n_rows, list_bytes(shape, self)
        cutting = Phase(driver=100 * n + reference_bytes(shape), serial_seconds=3e-7 * n, passes=1)
        if takes_kd_tree(shape, self.metric or "euclidean", self.exact, self.method == "split"):
            return [
                Phase(driver=(110 + 12 * shape.n_columns) * n, seconds=5e-7 * n * shape.n_columns),
                cutting,
            ]
        spanning = Phase((lists, 24 * n), min(80e6, 20 * lists), 60 * n, 3e-8 * lists, passes=6)
        return [*super()._phases(shape), spanning, cutting]

    def _pictures(self) -> list[Picture]:
        from scaleclust.engines.linkage.hierarchy_kernels import merge_children

        tree = self.tree_
        children = merge_children(tree.edges.sources, tree.edges.targets)
        return [MergeTree("Cluster tree", "radius", children, tree.edges.weights, tree.node_of_row)]

    def _recipe(self, rows: Rows) -> "Recipe":
        from scaleclust.engines.linkage.algorithm import Recipe

        default = max(_LEAST_DEFAULT_SAMPLES, math.ceil(math.log(rows.n_rows) / 2))
        min_samples = self.min_samples or min(default, rows.n_rows)
        if min_samples > rows.n_rows:
            raise ParameterError(
                f"min_samples is {min_samples}, but there are only {rows.n_rows} rows. Lower it."
            )
        is_split, is_default = self.method == "split", self.min_samples is None
        return Recipe(min_samples, self.alpha, is_split, self.exact, self, is_default)

    def _cut(self) -> "Cut":
        from scaleclust.engines.linkage.flat import Cut

        if self.n_clusters and self.height is not None:
            raise ParameterError("n_clusters and height each decide the clusters. Give only one.")
        return Cut(*(getattr(self, name) for name in Cut._fields))

    def _flatten(self, runtime: Runtime, tree: "ClusterTree", graph: Any) -> "Flat":
        from scaleclust.engines.linkage.flat import flatten
        from scaleclust.engines.linkage.graph_forest import LocalGraph

        with runtime.stage("clusters", tree.n_rows):
            return flatten(tree, self._cut(), graph and LocalGraph(runtime, graph).vote)

    def _levels_with(self, runtime: Runtime, counts: list[int]) -> Levels:
        fitted = self.from_dict(self._origin.parameters | {"height": None})
        graph, nested = self._clustering.graph, []
        for count in reversed(counts):
            fitted.n_clusters = count
            labels = fitted._flatten(runtime, self.tree_, graph).labels
            nested.insert(0, labels)
            # The finest level decides what is noise, and whole clusters of it make the others.
            fitted.assign_noise, graph = True, None
        levels = Levels.of_majorities(nested)
        return levels._replace(finest=levels.finest[self.tree_.node_of_row])


def _with_clusters(clustering: Clustering, tree: "ClusterTree", flat: "Flat") -> Clustering:
    diagnostics = {name: v for name, v in clustering.diagnostics.items() if name != "evidence"}
    cut = replace(
        clustering,
        n_labels=0,
        labels=flat.labels[tree.node_of_row],
        confidence=flat.confidence[tree.node_of_row],
        row_arrays={"outlier_score": flat.outlier_scores[tree.node_of_row]},
        diagnostics=diagnostics | ({"evidence": flat.evidence} if flat.evidence else {}),
    )
    return flat.levels.added_to(cut)
