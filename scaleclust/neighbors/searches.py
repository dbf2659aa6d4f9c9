"""The four ways to search one shard, for its own rows and for visitors from other shards."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, Matrix, stack, take_rows
from scaleclust.neighbors import kernels
from scaleclust.neighbors.cells import search_cells
from scaleclust.neighbors.descent import Descent, descend
from scaleclust.neighbors.exact import exact_lists, is_dense_euclidean
from scaleclust.neighbors.kernels import Cells, Lists


class Visitors(NamedTuple):
    """Rows that may have neighbours in a shard other than their own."""

    nodes: Array
    rows: Any
    radii: Array
    """Only a row nearer than this would improve the visitor's list."""
    limits: Array
    """How far the visitor probes; see `Reach`."""


class Meeting(NamedTuple):
    """Lists that number the shard's rows first, and then the guests."""

    own: Lists
    guests: Array
    """The nodes of the visitors that took part."""
    of_guests: Lists


@dataclass(frozen=True, kw_only=True)
class Search:
    """Exact: every shard that could hold a neighbour is visited, and searched in full."""

    metric: str
    n_neighbors: int
    visit_gap: float
    """Rows visit the shards within this gap; see `Regions.gaps`."""
    most_visits: int | None = None
    gaps_are_in_radii: ClassVar[bool] = True

    def at_home(self, cells: Cells) -> tuple[Lists, Array | None, Array]:
        """Return the lists of the shard's rows among themselves, their radii and probe limits."""
        lists = self._exact(cells, cells.rows, _positions(cells.rows))
        return lists, lists.distances[:, -1], np.zeros(len(lists.nodes), np.float32)

    def meet(self, cells: Cells, home: Lists, visitors: Visitors, seed: int) -> Meeting:
        if not len(visitors.nodes):
            return Meeting(home, visitors.nodes, kernels.empty_lists(0, self.n_neighbors))
        found = self._exact(cells, visitors.rows, _strangers(visitors), visitors.radii)
        return Meeting(home, visitors.nodes, found)

    def diagnostics(self) -> dict[str, Any]:
        return {"method": "exact", "pynndescent_rounds": 0}

    def _exact(self, cells: Cells, queries: Matrix, own: Array, within: Any = np.inf) -> Lists:
        return exact_lists(self.metric, cells, queries, own, self.n_neighbors, within)


@dataclass(frozen=True, kw_only=True)
class PostingSearch(Search):
    """For sparse Euclidean rows: only the nearest shards are visited, but those in full."""

    gaps_are_in_radii: ClassVar[bool] = False

    def diagnostics(self) -> dict[str, Any]:
        return super().diagnostics() | {"method": "inverted index"}


@dataclass(frozen=True, kw_only=True)
class DescentSearch(Search):
    """NN-descent from its own random trees, on the shard and its visitors together."""

    descent: Descent

    def at_home(self, cells: Cells) -> tuple[Lists, Array | None, Array]:
        n_rows = cells.rows.shape[0]
        return kernels.empty_lists(n_rows, 0), None, np.zeros(n_rows, np.float32)

    def meet(self, cells: Cells, home: Lists, visitors: Visitors, seed: int) -> Meeting:
        return self._descend(cells, visitors, None, seed)

    def diagnostics(self) -> dict[str, Any]:
        return {"method": "nn-descent", "pynndescent_rounds": self.descent.rounds}

    def _descend(self, cells: Cells, guests: Visitors, seeds: Lists | None, seed: int) -> Meeting:
        rows, n_own = stack([cells.rows, guests.rows]), cells.rows.shape[0]
        if rows.shape[0] > self.descent.width:
            lists = descend(rows, self.metric, self.descent, seeds, seed)
            lists = Lists(*(np.ascontiguousarray(part[:, : self.n_neighbors]) for part in lists))
        else:
            lists = kernels.empty_lists(rows.shape[0], self.n_neighbors)
        if is_dense_euclidean(self.metric, rows):
            kernels.remeasure(rows, rows, lists)
        (short,) = np.nonzero(lists.nodes[:, -1] < 0)
        # A guest's list may stay short, since its home has a full one.
        if len(short := short[short < max(n_own, self.descent.width)]):
            own = np.where(short < n_own, short, -1).astype(np.int32)
            lists.nodes[short], lists.distances[short] = self._exact(cells, rows[short], own)
        own_lists, guest_lists = zip(*(np.split(part, [n_own]) for part in lists), strict=True)
        return Meeting(Lists(*own_lists), guests.nodes, Lists(*guest_lists))


@dataclass(frozen=True, kw_only=True)
class SeededSearch(DescentSearch):
    """NN-descent from the lists of a cell search. For dense Euclidean rows."""

    spread: float
    """How widely rows probe; see `Reach`."""
    axes: Array | None

    def at_home(self, cells: Cells) -> tuple[Lists, Array | None, Array]:
        lists = kernels.empty_lists(len(cells.rows), self.descent.width)
        reach = search_cells(
            cells, cells.rows, _positions(cells.rows), lists, self.spread, self.axes
        )
        return lists, np.sqrt(lists.distances[:, self.n_neighbors - 1]), reach.limit(self.spread)

    def meet(self, cells: Cells, home: Lists, visitors: Visitors, seed: int) -> Meeting:
        found = kernels.empty_lists(len(visitors.nodes), self.descent.width, visitors.radii**2)
        search_cells(cells, visitors.rows, _strangers(visitors), found, visitors.limits, self.axes)
        (useful,) = np.nonzero(found.nodes[:, 0] >= 0)
        seeds = Lists(
            *(stack([own, theirs[useful]]) for own, theirs in zip(home, found, strict=True))
        )
        return self._descend(cells, take_rows(visitors, useful), seeds, seed)

    def diagnostics(self) -> dict[str, Any]:
        return super().diagnostics() | {"method": "seeded nn-descent", "spread": self.spread}


def _positions(rows: Matrix) -> Array:
    return np.arange(rows.shape[0], dtype=np.int32)


def _strangers(visitors: Visitors) -> Array:
    return np.full(len(visitors.nodes), -1, np.int32)
