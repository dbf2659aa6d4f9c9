"""Where the input's rows live, and how to read a range of them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import MAX_ROWS, Array, Matrix
from scaleclust.core.errors import InputError
from scaleclust.storage import zarr_arrays
from scaleclust.storage.arrays_in_memory import is_labelled_array, mapped_file, number_matrix
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import Restrictions
from scaleclust.storage.roles import Selected, is_numbering, spelled
from scaleclust.storage.snapshots import Snapshot

ROWS = "X"


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A matrix of real numbers with one row for each thing to cluster."""

    data: Any
    name: str = "X"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored_values: int | None = None
    """How many values a sparse matrix stores; None for a dense one."""
    chunk_rows: int = 1
    """Reading fewer rows than this costs as much as reading this many."""
    chunk_bytes: int = 0
    """The decoded size of one chunk."""
    sampled_rows: int | None = None
    """Set if only so many of the first rows can be read, as for a forecast."""
    in_memory: bool = False
    is_mapped: bool = False
    """Whether the memory is a file's, which may be rewritten."""
    column_names: list[str] | None = None
    selected: Selected = Selected()  # noqa: RUF009 - a tuple cannot change
    locations: tuple[Location, ...] = ()
    """Where the rows are stored, if that is known: no result may be written there."""
    restrictions: Restrictions = ()
    snapshot: Snapshot | None = None
    """The state of the stored rows when they were opened."""
    beside: dict[str, Any] = field(default_factory=dict)
    """Other values that each row has, not yet read. Any ids are under `IDS`."""
    has_given_ids: bool = False
    """Whether the user named the ids, rather than the input implying them."""
    lease: Any = None
    """Keeps a converted copy of the input in being."""

    def __getstate__(self) -> dict[str, Any]:
        # A task that reads rows needs none of these.
        return vars(self) | {"beside": {}, "lease": None, "snapshot": None, "column_names": None}

    def __post_init__(self) -> None:
        if len(self.shape) != 2:
            raise InputError(
                f"{self.name} has shape {self.shape}, but a matrix of rows by columns is needed. "
                "Reshape your data: (n, 1) for one column, or (n, -1) to flatten each item."
            )
        for size, unit in zip(self.shape, ("sample", "feature"), strict=True):
            if size == 0:
                raise InputError(
                    f"{self.name} is empty: it has 0 {unit}(s) (shape={self.shape}) while a "
                    "minimum of 1 is required."
                )
        if self.shape[0] > MAX_ROWS:
            raise InputError(f"{self.name} has {self.shape[0]:,} rows; the limit is {MAX_ROWS:,}.")
        zarr_arrays.require_numbers(self, self.name)

    @property
    def values_per_row(self) -> float:
        """A row's size in values, with a sparse value's index counted as one more."""
        if self.stored_values is None:
            return self.shape[1]
        return 2 * self.stored_values / self.shape[0] + 1

    @property
    def column_labels(self) -> list[str] | None:
        """The columns' names, or the numbers that stand for names."""
        return self.column_names or self.selected.labels

    def with_labels(self, labels: Array | None) -> Self:
        """Name the columns by an index or a coordinate, if it has a value for each."""
        if labels is None or labels.shape != self.shape[1:]:
            return self
        names = spelled(
            labels.astype(np.dtypes.StringDType()) if labels.dtype.kind == "S" else labels
        )
        if is_numbering(names):
            return replace(self, selected=self.selected._replace(columns=names))
        return replace(self, column_names=names)

    def read(self, rows: slice) -> Matrix:
        return self.data[rows]


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 if it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def in_memory(X: Any) -> Source:
    """Describe an array or a sparse matrix."""
    if sparse.issparse(X):
        matrix = sparse.csr_array(X)
        return Source(
            data=matrix,
            shape=matrix.shape,
            dtype=matrix.dtype,
            stored_values=matrix.nnz,
            in_memory=True,
            is_mapped=bool(mapped_file(matrix)),
        )
    array = number_matrix(X)
    is_mapped = isinstance(X, np.memmap) or bool(mapped_file(array))
    source = Source(
        data=array, shape=array.shape, dtype=array.dtype, in_memory=True, is_mapped=is_mapped
    )
    if is_labelled_array(X) and X.dims[1] in X.coords:
        return source.with_labels(np.asarray(X.coords[X.dims[1]]))
    return source
