"""Classes by place rather than by shape: what is left when learnt structure has no weight."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from scaleclust.core.arrays import Array, stack
from scaleclust.core.events import advance
from scaleclust.engines.local_structure.propagation import Prior
from scaleclust.kernels import kmeans
from scaleclust.neighbors.build import build_graph
from scaleclust.neighbors.graph import NeighborGraph
from scaleclust.neighbors.metrics import Space, as_lengths
from scaleclust.neighbors.parameters import NeighborParameters
from scaleclust.neighbors.reference import Ballot, Reference, vote
from scaleclust.neighbors.regions import Sketch
from scaleclust.preprocessing.fence import Fence, far_labels, spare_clusters
from scaleclust.runtime import Runtime, load_rows

_MOST_STEPS = 200
_CLASSES_AT_ONCE = 16
_LARGEST_MARGIN = 0.999


class Votes(NamedTuple):
    labels: Array
    margins: Array
    """float32, from 0 for a tie to 1 for no rival."""

    def prior(self) -> Prior:
        odds = 2 * np.arctanh(np.minimum(self.margins, _LARGEST_MARGIN))
        return Prior(self.labels, odds.astype(np.float32))

    def probabilities(self, n_classes: int) -> Array:
        """Give the margin to the winner, and share the rest among all."""
        shares = np.repeat((1 - self.margins[:, None]) / np.float32(n_classes), n_classes, axis=1)
        shares[np.arange(len(shares)), self.labels] += np.maximum(self.margins, 1e-6)
        return np.minimum(shares, 1)


def nearest_votes(space: Space, voters: Any, votes: Votes, queries: Any) -> Votes:
    """Label rows by their nearest voters, where `space` has already prepared both."""
    as_they_are = Space(space.search_metric, np.empty(0), 1.0)
    return Votes(*vote(queries, ballot_of(voters, as_they_are, votes)))


def ballot_of(voters: Any, space: Space, votes: Votes, abstains: Array | None = None) -> Ballot:
    return Reference(np.arange(voters.shape[0]), voters, space).ballot(*votes, abstains=abstains)


@dataclass(frozen=True)
class Spreader:
    """Diffuses labels over the reference rows, which stand in for a point set of any size."""

    reference: Reference
    nodes: Array
    """The graph's node for each reference row."""
    affinity: sparse.csr_array
    """The reference rows' own neighbour graph."""
    vertices: Array
    """That graph's vertex for each reference row."""

    @classmethod
    def build(cls, runtime: Runtime, reference: Reference, graph: NeighborGraph) -> "Spreader":
        nodes = vertices = graph.node_of_row[reference.numbers]
        if len(nodes) < graph.n_nodes:
            search = graph.parameters | {"metric": graph.space.search_metric}
            parameters = NeighborParameters.from_dict(search | {"n_neighbors": graph.width})
            graph = build_graph(runtime, load_rows(runtime, reference.rows), parameters)
            vertices = graph.node_of_row
        neighbours, distances = map(stack, zip(*graph.lists, strict=True))
        lengths = as_lengths(graph.metric, distances).astype(np.float64)
        weights = np.exp(-4 * (lengths / np.maximum(lengths[:, -1:], 1e-30)) ** 2)
        parts = (weights.ravel(), neighbours.ravel(), np.arange(len(weights) + 1) * graph.width)
        affinity = sparse.csr_array(parts, shape=(graph.n_nodes,) * 2)
        return cls(reference, nodes, (affinity + affinity.T).tocsr(), vertices)

    def spread(self, known: Array, n_classes: int) -> Votes:
        """Label every reference row, given the class of each, or -1."""
        sources = np.full(self.affinity.shape[0], -1, np.int32)
        sources[self.vertices[known >= 0]] = known[known >= 0]
        labels, first, second = (part[self.vertices] for part in self._diffuse(sources, n_classes))
        reached = first > 0
        margins = ((first - second) / np.where(reached, first + second, 1)).astype(np.float32)
        votes = Votes(np.where(known >= 0, known, labels), np.where(known >= 0, 1, margins))
        if not reached.all():
            rows, voters = self.reference.rows, Votes(*(part[reached] for part in votes))
            guesses = nearest_votes(self.reference.space, rows[reached], voters, rows[~reached])
            # No path leads to these rows, so the nearest label is a weak hint.
            votes.labels[~reached], votes.margins[~reached] = guesses.labels, guesses.margins / 4
        return votes

    def _diffuse(self, sources: Array, n_classes: int) -> tuple[Array, Array, Array]:
        """Return each vertex's leading class, its density there, and the runner-up's.

        Walks stop at a rate that lets them cover the gaps between labels and little more.
        """
        degrees = self.affinity.sum(axis=1)
        leak = np.sqrt(np.mean(sources >= 0)) / 2
        step = sparse.diags_array(1 / ((1 + leak) * degrees)) @ self.affinity
        labels, first, second = np.zeros(len(sources), np.int32), *np.zeros((2, len(sources)))
        for start in range(0, n_classes, _CLASSES_AT_ONCE):
            classes = np.arange(start, min(start + _CLASSES_AT_ONCE, n_classes))
            density = inflow = (sources[:, None] == classes) / degrees[:, None]
            for _ in range(min(int(3 / leak), _MOST_STEPS)):
                density = step @ density
                density += inflow
                advance(edges=step.nnz)
            for label, column in zip(classes, density.T, strict=True):
                labels[column > first] = label
                first, second = np.maximum(first, column), np.clip(column, second, first)
        return labels, first, second

    def votes_at(self, votes: Votes, nodes: Array, rows: Any) -> Votes:
        """Carry the reference rows' votes to these nodes, whose prepared rows are given."""
        order = np.argsort(self.nodes)
        nearest = order[np.searchsorted(self.nodes[order], nodes).clip(max=len(order) - 1)]
        found = Votes(*(part[nearest] for part in votes))
        if (absent := self.nodes[nearest] != nodes).any():
            space, voters = self.reference.space, self.reference.rows
            found.labels[absent], found.margins[absent] = nearest_votes(
                space, voters, votes, rows[absent]
            )
        return found


def partition(reference: Reference, n_classes: int, rng: np.random.Generator) -> Votes:
    """Divide the reference rows by k-means, for a point set with one structure throughout."""
    rows = reference.rows
    is_far = Fence.fit(rows).is_far(rows)
    points = Sketch.fit(rows[~is_far], rng)(rows)
    points = points - points[~is_far].mean(axis=0)
    near = points[~is_far]

    @cache
    def centres(count: int) -> Array:
        return kmeans.best_centres(near, min(count, len(near)), rng)

    n_far = int(is_far.sum())
    spare = spare_clusters(lambda count: _log_likelihood(near, centres(count)), n_classes, n_far)
    labels = kmeans.nearest_centres(points, centres(n_classes - spare))
    margins = np.full(len(labels), 0.5, np.float32)
    if spare:
        labels[is_far] = far_labels(n_far, n_classes - spare, spare)
        margins[is_far] = 1
    return Votes(labels, margins)


def _log_likelihood(points: Array, centres: Array) -> float:
    """Return that of the points and their labels, for round Gaussians of one variance."""
    labels = kmeans.nearest_centres(points, centres)
    squares = np.square(points - centres[labels]).sum(dtype=np.float64)
    sizes = np.bincount(labels)
    return float(xlogy(sizes, sizes).sum() - points.size / 2 * np.log(squares + 1e-300))
