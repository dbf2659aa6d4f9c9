"""A bounded sample of whole neighbourhoods, on which models are learnt and compared."""

from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, generator, spans, stack
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.descriptor import Descriptor
from scaleclust.engines.local_structure.kernels import LANES
from scaleclust.engines.local_structure.layout import Footprint
from scaleclust.engines.local_structure.structure import Structure
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.kernels import Lists
from scaleclust.runtime import Blocks, Rows, Runtime
from scaleclust.runtime.space import TASK_BYTES

MOST_NEIGHBOURHOODS = 2**15
_ROW_BYTES = 100e6
_RANDOM_SEEDS, _LABELLED_SEEDS, _SEEDS_PER_CLASS = 64, 128, 4
_MOST_HOPS = 40
_SUBSETS_EACH = 4


class Pilot(NamedTuple):
    """Connected patches of the graph. Its first nodes are the centres of its neighbourhoods."""

    descriptor: Descriptor
    nodes: Array
    """The graph's number for each node."""
    members: Array
    """(neighbourhoods, size), in the pilot's own numbers."""
    squared: Array
    """(pairs, neighbourhoods)"""
    unit: float
    """The length of a distance of 1, in the input's units."""
    mean_features: Array
    """(features, neighbourhoods): the mean over each one's subsets."""
    subsets: Array
    """(neighbourhoods, few): the subsets that were drawn to learn from."""
    features: Array
    """(features, neighbourhoods x few)"""

    @property
    def interior(self) -> Array:
        """Which nodes have all their neighbours' neighbourhoods too, as in the whole graph."""
        interior = np.zeros(len(self.nodes), bool)
        interior[: len(self.members)] = (self.members < len(self.members)).all(axis=1)
        return interior

    def table(self, structure: Structure) -> Array:
        return structure.table(self.squared, self.unit)

    def in_class_members(self) -> Array:
        """Return the nodes of each drawn subset, in the order of `features`."""
        slots = self.descriptor.inside[self.subsets]
        nodes = self.members[np.arange(len(slots))[:, None, None], slots]
        return nodes.reshape(self.subsets.size, -1)


class Census(NamedTuple):
    """What a pilot must cover."""

    known: Array
    """Each node's class, or -1."""
    n_classes: int


def pilot_bytes(footprint: Footprint, n_rows: int, values_per_row: float) -> float:
    """Return what the driver holds while it learns: the pilot, and a few forms of its rows."""
    neighbourhoods = min(n_rows, MOST_NEIGHBOURHOODS) * (footprint.sweep + footprint.table)
    return min(neighbourhoods, TASK_BYTES) + 4 * min(4 * n_rows * values_per_row, _ROW_BYTES)


def draw_pilot(
    runtime: Runtime,
    rows: Rows,
    graph: NeighborGraph,
    descriptor: Descriptor,
    census: Census,
    seed: int,
) -> tuple[Pilot, Any]:
    """Return the pilot and its nodes' rows. A small point set is its own pilot."""
    rng, first_rows = generator(seed, "pilot"), graph.first_rows()
    footprint = Footprint.of(descriptor, census.n_classes)
    each = footprint.sweep + footprint.table
    size = min(MOST_NEIGHBOURHOODS, TASK_BYTES / each)
    if 4 * graph.n_nodes * rows.values_per_row > _ROW_BYTES:
        size = min(size, _ROW_BYTES / 4 / rows.values_per_row / descriptor.size)
    size = max(int(size), LANES)
    seeds = np.arange(graph.n_nodes) if graph.n_nodes <= size else _seeds(census, rng)
    runtime.require(
        max(len(seeds), min(size, graph.n_nodes)) * each,
        f"Learning {census.n_classes} classes",
        "Lower n_outliers or n_neighbors, or give the workers more.",
    )
    members = _grow(runtime, graph, seeds, size, rng)
    # In input order, what is drawn below does not depend on how the graph was sharded.
    members = members[np.argsort(first_rows[members[:, 0]])]
    nodes = np.append(members[:, 0], np.setdiff1d(members, members[:, 0]))
    order = np.argsort(nodes)
    members = order[np.searchsorted(nodes[order], members)].astype(np.int32)
    points = graph.space.prepare(rows.take(runtime, first_rows[nodes]))
    squared, unit = descriptor.squared_distances(points, members), 1 / graph.space.scale
    described = _describe(descriptor, squared, unit, rng)
    return Pilot(descriptor, nodes, members, squared, unit, *described), points


def _seeds(census: Census, rng: np.random.Generator) -> Array:
    """Return a few nodes of every class, and some from anywhere."""
    each = max(_LABELLED_SEEDS // census.n_classes, _SEEDS_PER_CLASS)
    labelled = rng.permutation(np.flatnonzero(census.known >= 0).astype(np.int32))
    chosen = labelled[ranks_within(census.known[labelled]) < each]
    anywhere = rng.integers(len(census.known), size=_RANDOM_SEEDS * (1 if len(chosen) else 2))
    return np.union1d(chosen, anywhere)


def ranks_within(labels: Array) -> Array:
    """Return how many earlier entries have the same label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.int32)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _grow(
    runtime: Runtime, graph: NeighborGraph, seeds: Array, size: int, rng: np.random.Generator
) -> Array:
    """Return the members of the neighbourhoods nearest to the seeds, breadth first."""
    members, frontier = np.empty((0, graph.width + 1), np.int32), seeds
    for _ in range(_MOST_HOPS):
        runs = spans(np.searchsorted(frontier, graph.bounds))
        wanted = Blocks(frontier[run] for run in runs)
        found = stack(runtime.map(_neighbourhoods, graph.lists, graph.first_nodes, wanted))
        members = np.concatenate([members, found])
        frontier = np.setdiff1d(found, members[:, 0])
        frontier = np.sort(rng.permutation(frontier)[: max(size - len(members), 0)])
        if not len(frontier):
            break
    return members


def _neighbourhoods(lists: Lists, first_node: int, centres: Array) -> Array:
    advance(rows=len(centres))
    return np.column_stack([centres, lists.nodes[centres - first_node]]).astype(np.int32)


def _describe(
    descriptor: Descriptor, squared: Array, unit: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    count = squared.shape[1]
    subsets = rng.integers(len(descriptor.left_out), size=(count + LANES, _SUBSETS_EACH))
    means, drawn = [], []
    for tile, features in enumerate(descriptor.tiles(squared, unit)):
        means.append(features.mean(axis=1))
        chosen = subsets[tile * LANES : (tile + 1) * LANES]
        drawn.append(features[:, chosen, np.arange(LANES)[:, None]])
    features = np.concatenate(drawn, axis=1)[:, :count].reshape(len(means[0]), -1)
    return np.hstack(means)[:, :count], subsets[:count], np.ascontiguousarray(features)
