"""Planted contextual block models, and the classifier that knows everything but one label."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment


class Sample(NamedTuple):
    edges: np.ndarray
    """Each edge once, in no order, with the odd repeat and loop."""
    weights: np.ndarray
    X: np.ndarray
    y: np.ndarray
    popularity: np.ndarray

    @property
    def graph(self):
        low, high, n = self.edges.min(axis=1), self.edges.max(axis=1), len(self.y)
        first = np.unique(low.astype(np.int64) * n + high, return_index=True)[1]
        first = first[low[first] != high[first]]
        upper = sparse.csr_array((self.weights[first], (low[first], high[first])), shape=(n, n))
        return upper + upper.T


@dataclass(frozen=True)
class Planted:
    rates: np.ndarray
    """The connectivity matrix times the number of nodes."""
    means: np.ndarray
    sigma: float = 1.0
    pareto: float | None = None
    mean_weights: np.ndarray | None = None
    """If given, weights are exponential with these means."""

    def draw(self, n, seed):
        rng, count = np.random.default_rng(seed), len(self.rates)
        y = rng.permutation(n).astype(np.int32) % count
        popularity = 1 + rng.pareto(self.pareto, n) if self.pareto else np.ones(n)
        popularity /= popularity.mean()
        members = [np.flatnonzero(y == k).astype(np.int32) for k in range(count)]
        mass = np.bincount(y, popularity)

        def ends(k, size):
            chances = popularity[members[k]] / mass[k] if self.pareto else None
            return rng.choice(members[k], size, p=chances)

        pairs = []
        for k, j in zip(*np.triu_indices(count), strict=True):
            size = rng.poisson(self.rates[k, j] * mass[k] * mass[j] / n / (1 + (k == j)))
            pairs.append(np.column_stack([ends(k, size), ends(j, size)]))
        edges = np.concatenate(pairs)
        rng.shuffle(edges.view(np.int64).ravel())
        weights = np.ones(len(edges), np.float32)
        if self.mean_weights is not None:
            weights = rng.exponential(self.mean_weights[y[edges[:, 0]], y[edges[:, 1]]])
        X = rng.standard_normal((n, self.means.shape[1]), np.float32) * np.float32(self.sigma)
        X += self.means.astype(np.float32)[y]
        return Sample(edges, weights, X, y, popularity)

    def oracle_error(self, sample):
        """Label each node given the true parameters and every other node's label."""
        graph, members = sample.graph, np.eye(len(self.rates))[sample.y]
        counts = (graph != 0) @ members
        expected = self.rates @ (sample.popularity @ members) / len(sample.y)
        scores = counts @ np.log(self.rates) - np.outer(sample.popularity, expected)
        if self.mean_weights is not None:
            scores -= counts @ np.log(self.mean_weights) + graph @ members @ (1 / self.mean_weights)
        scores -= np.square(sample.X[:, None] - self.means).sum(axis=2) / (2 * self.sigma**2)
        return float(np.mean(scores.argmax(axis=1) != sample.y))

    def snr(self):
        """Return SNR1 + SNR2 for the pair of clusters with the least."""
        roots, count = np.sqrt(self.rates), len(self.rates)
        graph = np.square(roots[:, None] - roots).sum(axis=2) / (2 * count)
        features = np.square(self.means[:, None] - self.means).sum(axis=2) / (8 * self.sigma**2)
        return float((graph + features)[np.triu_indices(count, 1)].min())


def two_valued(inside, between, count=4):
    return between + (inside - between) * np.eye(count)


def symmetric(inside, between, separation, count=4, n_columns=None, **options):
    means = separation * np.eye(count, n_columns or count)
    return Planted(two_valued(inside, between, count), means, **options)


def misplaced(truth, labels):
    """Return the share of wrong labels, under the best renaming."""
    table = sparse.coo_array((np.ones(len(truth)), (truth, np.asarray(labels)))).toarray()
    return float(1 - table[linear_sum_assignment(table, maximize=True)].sum() / len(truth))


_PAPER_MEANS = np.array([[0, 0, 1], [-1, 1, 0], [0, 0, 1]])
PAPER_SETTINGS = {
    name: Planted(20 * np.array(rates), _PAPER_MEANS, 0.2**0.5)
    for name, rates in {
        "setting 1": [[1.6, 1.2, 0.05], [1.2, 1.6, 0.05], [0.05, 0.05, 1.2]],
        "setting 2": [[1.5, 1.5, 0.5], [1.5, 1.5, 0.5], [0.5, 0.5, 1.5]],
    }.items()
}
"""The paper's two experiments, which have 1,000 nodes."""

CASES = {
    "assortative": symmetric(28, 6, 2),
    "strong": symmetric(48, 8, 2.5),
    "weak": symmetric(12, 4, 1.5),
    "heterophilic": symmetric(2, 16, 2),
    "rank-deficient": PAPER_SETTINGS["setting 2"],
    "power-law": symmetric(28, 6, 2, pareto=1.8),
    "useless features": symmetric(40, 5, 0),
    "useless graph": symmetric(12, 12, 2.5),
    "weighted": symmetric(12, 12, 2, mean_weights=two_valued(4, 1)),
}
