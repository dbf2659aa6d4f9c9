"""What an engine produces, and how it came about."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.errors import InputError
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.outputs import BlockArray
from scaleclust.storage.location import Location
from scaleclust.storage.permissions import Restrictions
from scaleclust.storage.roles import ColumnNames, Selected

_STORED_AS_THEY_ARE = (
    "engine",
    "parameters",
    "seed",
    "fingerprint",
    "n_columns",
    "column_names",
    "in_memory",
    "timings",
)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a clustering came about."""

    engine: str
    parameters: dict[str, Any]
    seed: int
    fingerprint: str | None
    n_columns: int | None
    column_names: list[str] | None
    in_memory: bool
    timings: dict[str, Any]
    selected: Selected
    inputs: tuple[Location, ...] = ()
    """Where the rows lie, so that no result is written there."""
    restrictions: Restrictions = ()
    """Who may not read the inputs, and so may not read a result."""

    def attributes(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in _STORED_AS_THEY_ARE}
        return stored | {"selected": self.selected._asdict()}

    @classmethod
    def restore(cls, attributes: dict[str, Any], restrictions: Restrictions) -> "Origin":
        stored = {name: attributes[name] for name in _STORED_AS_THEY_ARE}
        return cls(**stored, selected=Selected(**attributes["selected"]), restrictions=restrictions)

    def aligned(self, rows: Rows, model: str) -> Rows:
        """Return new rows with the fit's columns: by name if both have names, else by position."""
        if rows.column_names and self.column_names and rows.column_names != self.column_names:
            positions = ColumnNames(rows.column_names, "X").positions(self.column_names)
            return rows.with_columns(positions)
        if fault := self.mismatch(rows, model):
            raise InputError(fault)
        return rows

    def mismatch(self, rows: Rows, model: str) -> str | None:
        """Say why a model of this origin cannot label the rows, if it cannot."""
        if rows.n_columns != self.n_columns:
            return (
                f"X has {rows.n_columns} features, but {model} is expecting "
                f"{self.n_columns or 0} features as input."
            )
        if rows.column_names and self.column_names and rows.column_names != self.column_names:
            return (
                f"The columns are {rows.column_names[:10]}, but the model was fitted on "
                f"{self.column_names[:10]}. Give the same names in the same order."
            )
        return None


@dataclass(frozen=True, kw_only=True)
class Clustering:
    """An engine's answer and its model: only arrays and JSON values, so that all can be stored."""

    labels: Any
    """int32 from 0, and -1 for noise: an array or a `BlockArray`, in input order."""
    confidence: Any
    """float32, from 0 to 1."""
    row_arrays: dict[str, Any] = field(default_factory=dict)
    """Any more values that each input row has."""
    arrays: dict[str, Array] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    """The parts of the model that are not arrays."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    graph: NeighborGraph | None = None
    """Stored with the result, for an engine that needs it again."""
    n_labels: int = 0
    """How many labels the model can give, if that may be more than it gave."""
    class_ids: Array | None = None
    """The id of each label, if the user's classes decide them."""
    is_pointwise: bool = True
    """Whether a row's label follows from its own values, rather than from the rows around it."""
    cluster_ids: Array = field(default_factory=lambda: np.empty(0, np.int32))
    cluster_sizes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """`finished` counts these: the labels in use other than -1, and the rows of each."""

    def finished(self, runtime: Runtime) -> "Clustering":
        """Count the clusters, and move everything to where it outlives the Dask client."""

        def settled(values: Any) -> Any:
            return values.settled(runtime) if isinstance(values, BlockArray) else values

        labels = settled(self.labels)
        if isinstance(labels, BlockArray):
            ids, counts = map(np.concatenate, zip(*runtime.map(_count, labels.blocks), strict=True))
            ids, position = np.unique(ids, return_inverse=True)
            counts = np.bincount(position, counts).astype(np.int64)
        else:
            ids, counts = _count(labels)
        return replace(
            self,
            labels=labels,
            confidence=settled(self.confidence),
            row_arrays={name: settled(values) for name, values in self.row_arrays.items()},
            graph=self.graph and self.graph.settled(runtime),
            n_labels=max(self.n_labels, int(ids.max()) + 1),
            cluster_ids=ids[ids != -1],
            cluster_sizes=counts[ids != -1],
        )

    @property
    def label_sizes(self) -> Array:
        return np.bincount(self.cluster_ids, self.cluster_sizes, self.n_labels)


def _count(labels: Array) -> tuple[Array, Array]:
    counts = np.bincount(labels + 1)
    (used,) = np.nonzero(counts)
    return (used - 1).astype(labels.dtype), counts[used]
