"""The parameters of a neighbour search, for `knn_graph` and the graph engines alike."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from scaleclust.core.parameters import Parameters
from scaleclust.preprocessing.parameters import PreprocessingParameters

MetricName = Literal[
    "euclidean",
    "sqeuclidean",
    "cosine",
    "correlation",
    "hellinger",
    "manhattan",
    "chebyshev",
    "canberra",
    "braycurtis",
    "hamming",
    "jaccard",
    "dice",
]
DEFAULT_NEIGHBORS = 15


@dataclass(kw_only=True, eq=False, repr=False)
class NeighborParameters(Parameters):
    n_neighbors: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Neighbours of each row, itself left out. By default 15, or all that a given graph has."""
    metric: MetricName | None = None
    """The distance between rows. By default Euclidean, or that of a given graph."""
    recall: Annotated[float, Field(gt=0, le=1)] = 0.98
    """The least share of true neighbours to find. 1 makes the search exact."""


@dataclass(kw_only=True, eq=False, repr=False)
class GraphParameters(NeighborParameters, PreprocessingParameters):
    """A graph built with preprocessing serves the fits that ask for the same."""
