"""The engine's own parameters."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scaleclust.core.errors import ParameterError
from scaleclust.neighbors.parameters import NeighborParameters

if TYPE_CHECKING:
    from scaleclust.engines.local_structure.descriptor import Descriptor

_LEAST_IN_CLASS = 3


@dataclass(kw_only=True, eq=False, repr=False)
class StructureParameters(NeighborParameters):
    n_neighbors: Annotated[int, Field(ge=2, le=30)] = 9  # ty: ignore[incompatible-mutable-override]
    """A neighbourhood is a point and this many of its nearest."""
    n_outliers: Annotated[int, Field(ge=0, le=5)] = 2
    """How many members of a neighbourhood may belong to other classes. 1 is faster."""
    structure_weight: Annotated[float, Field(ge=0, le=8)] | None = None
    """The power of the learnt likelihood; 0 goes by position alone. By default it is chosen."""
    scale_invariant: bool = False
    """Describe shape without size, so that a model holds at any density and in any units."""
    coverage: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of unlabelled rows to label, most confident first. The rest get -1."""
    max_clusters: Annotated[int, Field(ge=1, le=100)] = 9
    """The most clusters to try, with neither labels nor n_clusters."""
    max_iter: Annotated[int, Field(ge=1)] = 100
    """The most sweeps of belief propagation."""
    tol: Annotated[float, Field(ge=0)] = 1e-4
    """Stop once a sweep changes the beliefs by less than this, in mean total variation."""

    def descriptor(self, n_nodes: int, n_columns: int) -> "Descriptor":
        """Return the shape of a neighbourhood, which shrinks to fit if there are few nodes."""
        from scaleclust.engines.local_structure.descriptor import Descriptor

        if self.n_neighbors + 1 - self.n_outliers < _LEAST_IN_CLASS:
            raise ParameterError(
                f"n_outliers is {self.n_outliers}, which leaves under {_LEAST_IN_CLASS} of a "
                f"neighbourhood's {self.n_neighbors + 1} points to describe. Lower it, or raise "
                "n_neighbors."
            )
        size = min(self.n_neighbors + 1, n_nodes)
        n_outliers = min(self.n_outliers, max(size - _LEAST_IN_CLASS, 0))
        return Descriptor(size, n_outliers, n_columns, self.scale_invariant)
