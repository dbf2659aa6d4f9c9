"""What a forecast knows of a job's input."""

from typing import NamedTuple


class Shape(NamedTuple):
    """The defaults are the least that the data could demand, for when no sample was read."""

    n_rows: int
    n_columns: int
    values_per_row: float
    is_sparse: bool = False
    has_graph: bool = False
    has_previous: bool = False
    n_entries: int | None = None
    """Twice the edges of a given graph that is not a kNN graph."""
    dimension: float = 1.0
    """The intrinsic dimension."""
    visits: float = 0.0
    """How many other shards hold a row's neighbours."""
