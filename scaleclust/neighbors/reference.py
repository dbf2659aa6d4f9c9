"""A bounded set of training rows, by which a graph engine labels new rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, generator
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.neighbors import kernels
from scaleclust.neighbors.cells import search_cells, sort_into_cells
from scaleclust.neighbors.exact import TREE_COLUMNS, exact_lists, is_dense_euclidean
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Cells, Lists
from scaleclust.neighbors.metrics import Space
from scaleclust.runtime import Rows, Runtime

MOST_ROWS = 2**17
MOST_BYTES = 96e6
_VOTERS = 10
_SEARCHED_IN_FULL = 4096
_SPREAD = 0.5
_DOUBT_WEIGHT = 200
_CSR_PARTS = ("data", "indices", "indptr")


class Ballot(NamedTuple):
    """What a task needs in order to label rows."""

    space: Space
    cells: Cells
    labels: Array
    confidence: Array


@dataclass(frozen=True)
class Reference:
    numbers: Array
    """The input rows that were kept, in rising order."""
    rows: Any
    """Those rows, as `space` prepares them."""
    space: Space

    @classmethod
    def choose(
        cls, runtime: Runtime, rows: Rows, graph: NeighborGraph, labels: Array, confidence: Array
    ) -> "Reference":
        """Choose among a graph's nodes. `labels` and `confidence` are per node."""
        return cls.among(runtime, rows, graph.first_rows(), graph.space, labels, confidence)

    @classmethod
    def among(
        cls,
        runtime: Runtime,
        rows: Rows,
        numbers: Array,
        space: Space,
        labels: Array,
        confidence: Array,
    ) -> "Reference":
        """Keep all these rows if they fit. Else favour small clusters and the edges of clusters."""
        size = int(min(MOST_ROWS, max(MOST_BYTES / 4 / rows.values_per_row, _VOTERS)))
        with runtime.stage("reference"):
            if len(numbers) > size:
                keys = generator(0, "reference").random(len(numbers), np.float32)
                keys *= np.sqrt(np.bincount(labels + 1), dtype=np.float32)[labels + 1]
                keys /= 1 + _DOUBT_WEIGHT * (1 - confidence)
                numbers = numbers[np.argpartition(keys, size)[:size]]
            numbers = np.sort(numbers)
            return cls(numbers, space.prepare(rows.take(runtime, numbers)), space)

    def arrays(self) -> dict[str, Array]:
        if sparse.issparse(self.rows):
            parts = {f"reference_{part}": getattr(self.rows, part) for part in _CSR_PARTS}
        else:
            parts = {"reference_rows": self.rows}
        return parts | {"reference_numbers": self.numbers, "reference_centre": self.space.centre}

    def model(self) -> dict[str, Any]:
        return {"reference": {"metric": self.space.metric, "scale": self.space.scale}}

    @classmethod
    def restore(cls, arrays: dict[str, Any], model: dict[str, Any], n_columns: int) -> "Reference":
        numbers, rows = arrays["reference_numbers"], arrays.get("reference_rows")
        if rows is None:
            parts = tuple(arrays[f"reference_{part}"] for part in _CSR_PARTS)
            rows = sparse.csr_array(parts, shape=(len(numbers), n_columns))
        return cls(numbers, rows, Space(centre=arrays["reference_centre"], **model["reference"]))

    def ballot(self, labels: Array, confidence: Array) -> Ballot:
        """Index the rows. `labels` and `confidence` are per input row."""
        if is_dense_euclidean(self.space.search_metric, self.rows):
            order, centres, bounds = sort_into_cells(self.rows, generator(0, "reference"))
        else:
            order, centres, bounds = np.arange(len(self.numbers)), np.empty(0), np.empty(0)
        numbers = self.numbers[order]
        cells = Cells(self.rows[order], centres, bounds)
        return Ballot(self.space, cells, labels[numbers], confidence[numbers])


def vote(block: Matrix, ballot: Ballot) -> tuple[Array, Array]:
    """Label rows by their nearest reference rows. A reference row gets its own label back."""
    nodes, distances = _nearest(block, ballot)
    if (nodes[:, 0] < 0).any():
        raise InputError("Some values are so large that their distances overflow. Drop those rows.")
    # The fourth power lets the nearest rows decide, where the labels are finest.
    weights = np.where(nodes >= 0, (distances[:, :1] + 1e-9) / (distances + 1e-9), 0) ** 4
    labels = ballot.labels[nodes]
    support = np.stack([(weights * (labels == mine[:, None])).sum(axis=1) for mine in labels.T])
    winner = labels[np.arange(len(labels)), support.argmax(axis=0)]
    backing = weights * (labels == winner[:, None]) * ballot.confidence[nodes]
    advance(rows=len(winner))
    return winner, np.minimum(backing.sum(axis=1) / weights.sum(axis=1), 1).astype(np.float32)


def _nearest(block: Any, ballot: Ballot) -> Lists:
    cells, metric = ballot.cells, ballot.space.search_metric
    if sparse.issparse(block) != sparse.issparse(cells.rows):
        block = block.toarray() if sparse.issparse(block) else sparse.csr_array(block)
    queries = ballot.space.prepare(block)
    strangers = np.full(queries.shape[0], -1, np.int32)
    few = len(ballot.labels) <= _SEARCHED_IN_FULL or queries.shape[1] <= TREE_COLUMNS
    if few or not is_dense_euclidean(metric, queries):
        return exact_lists(metric, cells, queries, strangers, _VOTERS)
    lists = kernels.empty_lists(len(queries), _VOTERS)
    search_cells(cells, queries, strangers, lists, _SPREAD)
    kernels.remeasure(queries, cells.rows, lists)
    return lists
