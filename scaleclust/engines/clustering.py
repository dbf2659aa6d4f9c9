"""What a fit produces, and its stored form."""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.runtime import Runtime
from scaleclust.runtime.outputs import BlockArray
from scaleclust.runtime.saving import save_result, stored_values
from scaleclust.storage.results import StoredResult


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a clustering came about. Each field is an attribute of the stored result."""

    engine: str
    parameters: dict[str, Any]
    seed: int
    fingerprint: str | None
    n_columns: int | None
    column_names: list[str] | None
    in_memory: bool
    timings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Clustering:
    """An engine's answer and its model: only arrays and JSON values, so that all can be stored."""

    labels: Any
    """int32, -1 for noise: an array or a `BlockArray`, in input order."""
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
            cluster_ids=ids[ids != -1],
            cluster_sizes=counts[ids != -1],
        )

    def save(
        self, path: str | os.PathLike[str], origin: Origin, kind: str, *, overwrite: bool
    ) -> None:
        per_row = {"labels": self.labels, "confidence": self.confidence} | self.row_arrays
        clusters = {"cluster_ids": self.cluster_ids, "cluster_sizes": self.cluster_sizes}
        arrays = per_row | clusters | self.arrays | (self.graph.arrays() if self.graph else {})
        attributes = asdict(origin) | {
            "kind": kind,
            "n_rows": len(self.labels),
            "n_clusters": len(self.cluster_ids),
            "highest_cluster_id": int(self.cluster_ids.max(initial=-1)),
            "preprocessing": [],
            "model": self.model,
            "model_arrays": list(self.arrays),
            "row_arrays": list(self.row_arrays),
            "diagnostics": self.diagnostics,
            "graph": self.graph and self.graph.describe(),
        }
        with Runtime.start(origin.engine) as runtime:
            rows = (*per_row, "graph_node_of_row")
            save_result(runtime, path, attributes, arrays, rows, overwrite=overwrite)

    @classmethod
    def load(cls, result: StoredResult) -> tuple["Clustering", Origin]:
        attributes = result.attributes

        def read(*names: str) -> dict[str, Any]:
            return {name: stored_values(result, name) for name in names}

        clustering = cls(
            **read("labels", "confidence", "cluster_ids", "cluster_sizes"),
            row_arrays=read(*attributes["row_arrays"]),
            arrays=read(*attributes["model_arrays"]),
            model=attributes["model"],
            diagnostics=attributes["diagnostics"],
            graph=NeighborGraph.load(result) if attributes["graph"] else None,
        )
        return clustering, Origin(**{f.name: attributes[f.name] for f in fields(Origin)})


def _count(labels: Array) -> tuple[Array, Array]:
    if labels.min() < -1 or labels.max() > len(labels):
        return np.unique(labels, return_counts=True)
    counts = np.bincount(labels + 1)
    (used,) = np.nonzero(counts)
    return (used - 1).astype(labels.dtype), counts[used]
