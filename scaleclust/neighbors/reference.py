"""A bounded set of training rows, by which a graph engine labels new rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scaleclust.core.arrays import Array, Matrix, generator, matrix_arrays, stored_matrix
from scaleclust.core.errors import InputError
from scaleclust.core.events import advance
from scaleclust.neighbors import kernels
from scaleclust.neighbors.cells import search_cells, sort_into_cells
from scaleclust.neighbors.exact import TREE_COLUMNS, exact_lists, is_dense_euclidean
from scaleclust.neighbors.familiarity import Familiarity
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
_PILOTS = 400
_OWN_DISTANCE = 0.2
"""A voter within this share of the next one's distance is taken to be the row itself."""
_FEWEST_NOISE_PILOTS, _NOISE_PILOTS = 2000, 8192
_ROW_ARRAYS = ("reference_rows", "reference_data", "reference_indices", "reference_indptr")


class Ballot(NamedTuple):
    """What a task needs in order to label rows."""

    space: Space
    cells: Cells
    labels: Array
    confidence: Array
    familiarity: Familiarity | None = None
    noise_odds: Array | None = None
    """Coefficients of `_signs_of_noise`, and an intercept. Without them, noise wins by votes."""
    abstains: Array | None = None
    """Which rows have no vote on themselves."""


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
        size = _most_rows(rows)
        with runtime.stage("reference"):
            if len(numbers) > size:
                keys = generator(0, "reference").random(len(numbers), np.float32)
                keys /= _favour(labels, confidence)
                numbers = numbers[np.argpartition(keys, size)[:size]]
            numbers = np.sort(numbers)
            return cls(numbers, space.prepare(rows.take(runtime, numbers)), space)

    def is_full(self, rows: Rows) -> bool:
        """Whether some rows had to be left out."""
        return len(self.numbers) == _most_rows(rows)

    def arrays(self) -> dict[str, Array]:
        parts = {"reference_numbers": self.numbers, "reference_centre": self.space.centre}
        return matrix_arrays("reference", self.rows) | parts

    def model(self) -> dict[str, Any]:
        return {"reference": {"metric": self.space.metric, "scale": self.space.scale}}

    @classmethod
    def restore(cls, arrays: dict[str, Any], model: dict[str, Any], n_columns: int) -> "Reference":
        if not has_reference_rows(arrays):
            raise InputError(
                "This result was saved without input rows, which its engine needs in order to "
                "predict. Fit it again, and store the rows."
            )
        space = Space(centre=arrays["reference_centre"], **model["reference"])
        return cls(
            arrays["reference_numbers"], stored_matrix("reference", arrays, n_columns), space
        )

    def ballot(
        self,
        labels: Array,
        confidence: Array,
        *,
        weigh_noise: bool = False,
        abstains: Array | None = None,
    ) -> Ballot:
        """Index the rows. `labels`, `confidence` and `abstains` are per input row."""
        if is_dense_euclidean(self.space.search_metric, self.rows):
            order, centres, bounds = sort_into_cells(self.rows, generator(0, "reference"))
        else:
            order, centres, bounds = np.arange(len(self.numbers)), np.empty(0), np.empty(0)
        numbers = self.numbers[order]
        cells = Cells(self.rows[order], centres, bounds)
        ballot = Ballot(self.space, cells, labels[numbers], confidence[numbers])
        if abstains is not None:
            ballot = ballot._replace(abstains=abstains[numbers])
        if not (weigh_noise and len(numbers) > _FEWEST_NOISE_PILOTS and ballot.labels.min() < 0):
            return ballot
        favour = _favour(labels, confidence)
        stands_for = np.maximum(favour.sum() / len(numbers) / favour[numbers], 1)
        if len(numbers) == len(labels):
            stands_for[:] = 1
        return ballot._replace(noise_odds=_noise_odds(ballot, stands_for))


def has_reference_rows(arrays: dict[str, Any]) -> bool:
    return not arrays.keys().isdisjoint(_ROW_ARRAYS)


def without_reference_rows(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in arrays.items() if name not in _ROW_ARRAYS}


def _favour(labels: Array, confidence: Array) -> Array:
    """Return each row's relative chance of being kept. Noise has no confidence, yet is no edge."""
    doubt, is_noise = 1 - confidence, labels < 0
    usual = doubt.sum(where=~is_noise) / max(len(labels) - is_noise.sum(), 1)
    np.minimum(doubt, usual, out=doubt, where=is_noise)
    sizes = np.sqrt(np.bincount(labels + 1), dtype=np.float32)
    return (1 + _DOUBT_WEIGHT * doubt) / sizes[labels + 1]


def _noise_odds(ballot: Ballot, stands_for: Array) -> Array | None:
    """Learn to tell noise, from reference rows that are each labelled by the others.

    Votes alone will not do: in many dimensions a sparse row's neighbours are nearly all dense ones.
    """
    from sklearn.linear_model import LogisticRegression

    pilots = np.arange(0, len(ballot.labels), len(ballot.labels) // _NOISE_PILOTS + 1)
    if len(np.unique(is_noise := ballot.labels[pilots] < 0)) < 2:
        return None
    signs = _signs_of_noise(_nearest(ballot.cells.rows[pilots], ballot, pilots), ballot)
    weights = stands_for[pilots] / stands_for[pilots].mean()
    fitted = LogisticRegression(C=100, solver="newton-cholesky").fit(signs, is_noise, weights)
    return np.append(fitted.coef_, fitted.intercept_)


def _signs_of_noise(found: Lists, ballot: Ballot) -> Array:
    """Return noise's share of each row's votes, and the log of the mean distance to its voters."""
    weights = _weights(found)
    share = (weights * (ballot.labels[found.nodes] < 0)).sum(axis=1) / weights.sum(axis=1)
    distance = found.distances.mean(axis=1, dtype=np.float64, where=found.nodes >= 0)
    return np.column_stack([share, np.log(distance + 1e-9)])


def _weights(found: Lists) -> Array:
    # The fourth power lets the nearest rows decide, where the labels are finest.
    nodes, distances = found
    return np.where(nodes >= 0, (distances[:, :1] + 1e-9) / (distances + 1e-9), 0) ** 4


def wary(ballot: Ballot) -> Ballot:
    """Return a ballot that gives low confidence to rows unlike its own."""
    count = len(ballot.labels)
    pilots = np.arange(0, count, count // _PILOTS + 1)
    found = _nearest(ballot.cells.rows[pilots], ballot, pilots)
    strangeness = np.maximum(_strangeness(found, ballot), -1) if count > 1 else np.empty(0)
    return ballot._replace(familiarity=Familiarity.of(strangeness, least_edge=0))


def _most_rows(rows: Rows) -> int:
    return int(min(MOST_ROWS, max(MOST_BYTES / 4 / rows.values_per_row, _VOTERS)))


def vote(block: Matrix, ballot: Ballot) -> tuple[Array, Array]:
    """Label rows by their nearest reference rows. One that votes on itself keeps its label."""
    (labels, confidence), familiarity = vote_and_familiarity(block, ballot)
    return labels, confidence * familiarity


def vote_and_familiarity(block: Matrix, ballot: Ballot) -> tuple[tuple[Array, Array], Array]:
    nodes, distances = found = _nearest(_prepared(block, ballot), ballot)
    if (nodes[:, 0] < 0).any():
        raise InputError("Some values are so large that their distances overflow. Drop those rows.")
    weights, labels = _weights(found), ballot.labels[nodes]
    if ballot.abstains is not None:
        is_own = ballot.abstains[nodes[:, 0]] & (nodes[:, 1] >= 0)
        is_own &= distances[:, 0] <= _OWN_DISTANCE * distances[:, 1]
        weights[is_own, 0] = 0
        weights[is_own, 1:] = _weights(Lists(nodes[is_own, 1:], distances[is_own, 1:]))
    support = np.stack([(weights * (labels == mine[:, None])).sum(axis=1) for mine in labels.T])
    if (odds := ballot.noise_odds) is not None:
        support[labels.T < 0] = -1
    winner = labels[np.arange(len(labels)), support.argmax(axis=0)]
    if odds is not None:
        winner[_signs_of_noise(found, ballot) @ odds[:-1] + odds[-1] > 0] = -1
        np.copyto(winner, labels[:, 0], where=distances[:, 0] == 0)
    backing = weights * (labels == winner[:, None]) * ballot.confidence[nodes]
    confidence = np.minimum(backing.sum(axis=1) / weights.sum(axis=1), 1).astype(np.float32)
    advance(rows=len(winner))
    if ballot.familiarity is None:
        return (winner, confidence), np.ones_like(confidence)
    return (winner, confidence), ballot.familiarity(_strangeness(found, ballot))


def _prepared(block: Any, ballot: Ballot) -> Any:
    if sparse.issparse(block) != sparse.issparse(ballot.cells.rows):
        block = block.toarray() if sparse.issparse(block) else sparse.csr_array(block)
    return ballot.space.prepare(block)


def _nearest(
    queries: Any, ballot: Ballot, own: Array | None = None, spread: float = _SPREAD
) -> Lists:
    cells, metric = ballot.cells, ballot.space.search_metric
    own = np.full(queries.shape[0], -1, np.int32) if own is None else own.astype(np.int32)
    few = len(ballot.labels) <= _SEARCHED_IN_FULL or queries.shape[1] <= TREE_COLUMNS
    if few or not is_dense_euclidean(metric, queries):
        return exact_lists(metric, cells, queries, own, _VOTERS)
    lists = kernels.empty_lists(len(queries), _VOTERS)
    search_cells(cells, queries, own, lists, spread)
    kernels.remeasure(queries, cells.rows, lists)
    return lists


def _strangeness(found: Lists, ballot: Ballot) -> Array:
    """Return the log of the distance to the nearest reference row, over that row's own radius."""
    nearest, farthest = found.distances[:, 0], found.distances[:, -1]
    strangeness = np.full(len(nearest), -np.inf, np.float32)
    # The radius is at least the gap between the two, which spares most rows a second search.
    (doubtful,) = np.nonzero(
        (nearest > 0) & ~((nearest <= farthest - nearest) & np.isfinite(farthest))
    )
    if len(doubtful):
        hosts, of_row = np.unique(found.nodes[doubtful, 0], return_inverse=True)
        theirs = _nearest(ballot.cells.rows[hosts], ballot, hosts, spread=0)
        radii = theirs.distances.max(axis=1, initial=1e-30, where=theirs.nodes >= 0)
        strangeness[doubtful] = np.log(nearest[doubtful]) - np.log(radii[of_row])
    return strangeness
