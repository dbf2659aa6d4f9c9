"""The cluster tree, as users see it and as a result stores it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import ParameterError
from scaleclust.engines.linkage import forests
from scaleclust.engines.linkage import hierarchy_kernels as kernels
from scaleclust.engines.linkage.forest_kernels import least_in_groups
from scaleclust.graphs.kernels import Edges
from scaleclust.kernels.trees import subtree_sums


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusterTree:
    """A density cluster tree, held as a minimum spanning tree of the distinct rows.

    A row enters the tree at its core radius, and two rows merge at the greatest weight on the
    path between them. Heights are radii, in the metric's units.
    """

    edges: Edges
    """Between nodes, lightest first."""
    radii: Array
    """Each node's r_k."""
    node_of_row: Array
    min_samples: int
    n_columns: int
    dimension: float
    """The intrinsic dimension of the rows, at the scale of their nearest neighbours."""
    metric: str
    exact: bool
    counts_copies: bool = True
    """Whether copies count towards `min_samples`. If not, it is the tree of the distinct rows."""

    @property
    def n_rows(self) -> int:
        return len(self.node_of_row)

    @property
    def core_radii(self) -> Array:
        """Each row's r_k: the radius of the least ball about it that holds `min_samples` rows."""
        return self.radii[self.node_of_row]

    @cached_property
    def least_height(self) -> np.float32:
        """The least radius above zero, at which the density of a row's copies is capped."""
        heights = (self.radii, self.edges.weights)
        least = min(values.min(initial=np.inf, where=values > 0) for values in heights)
        return np.float32(least if least < np.inf else 1)

    def to_linkage(self) -> Array:
        """Return SciPy's linkage matrix of all rows, with radii as heights."""
        rows = np.arange(self.n_rows, dtype=np.int32)
        first_rows = least_in_groups(self.core_radii, self.node_of_row, len(self.radii))
        copies = Edges(rows, first_rows[self.node_of_row], self.core_radii)
        copies = forests.take(copies, copies.sources != copies.targets)
        edges = forests.merge(self.n_rows, copies, forests.renumbered(self.edges, first_rows))
        children = kernels.merge_children(edges.sources, edges.targets)
        sizes = subtree_sums(children, np.ones_like(rows))[self.n_rows :]
        return np.column_stack([np.sort(children), edges.weights, sizes]).astype(np.float64)

    def merge_heights(self, first: Any, second: Any) -> Array:
        """Return the radius at which rows `first[i]` and `second[i]` join, for each i."""
        left, right = (self.nodes_of(rows) for rows in np.broadcast_arrays(first, second))
        places, gaps = self.leaf_order
        between = kernels.range_maxima(gaps, places[left.ravel()], places[right.ravel()])
        return np.maximum(between.reshape(left.shape), self.radii[left])

    def nodes_of(self, rows: Any) -> Array:
        rows = np.asarray(rows)
        if rows.dtype.kind not in "iu" or not ((rows >= 0) & (rows < self.n_rows)).all():
            raise ParameterError(f"Rows of this tree are integers from 0 to {self.n_rows - 1:,}.")
        return self.node_of_row[rows]

    @cached_property
    def leaf_order(self) -> tuple[Array, Array]:
        """Each node's place in the dendrogram, and the height between each place and the next."""
        return kernels.leaf_order(kernels.merge_children(*self.edges[:2]), self.edges.weights)

    def arrays(self) -> dict[str, Array]:
        named = zip(("tree_sources", "tree_targets", "tree_heights"), self.edges, strict=True)
        return dict(named) | {"tree_radii": self.radii, "tree_node_of_row": self.node_of_row}

    def model(self) -> dict[str, Any]:
        names = ("min_samples", "n_columns", "dimension", "metric", "exact", "counts_copies")
        return {"tree": {name: getattr(self, name) for name in names}}

    @classmethod
    def restore(cls, arrays: dict[str, Array], model: dict[str, Any]) -> "ClusterTree":
        return cls(
            edges=Edges(arrays["tree_sources"], arrays["tree_targets"], arrays["tree_heights"]),
            radii=arrays["tree_radii"],
            node_of_row=arrays["tree_node_of_row"],
            **model["tree"],
        )

    def __repr__(self) -> str:
        kind = "exact" if self.exact else "approximate"
        return f"ClusterTree({self.n_rows:,} rows, min_samples={self.min_samples}, {kind})"
