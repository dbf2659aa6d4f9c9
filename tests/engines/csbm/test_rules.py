"""The rounds and the embeddings against dense, literal mathematics."""

import numpy as np
import pytest
from scipy import linalg, sparse

import scaleclust as sc
from scaleclust.engines.csbm import embeddings, shares
from scaleclust.engines.csbm.merging import merged_ids
from scaleclust.engines.csbm.model import Model
from scaleclust.engines.csbm.network import Network
from scaleclust.engines.csbm.passes import Partition
from scaleclust.graphs.kernels import Csr
from scaleclust.runtime import Blocks, Runtime
from tests.oracles.csbm_planted import CASES, symmetric, two_valued
from tests.oracles.csbm_rules import published_criteria, soft_round


def noisy_start(count, **options):
    """Return a sample and labels of which many are wrong, in clusters of unequal size."""
    sample = symmetric(30 * count, 60, 1.5, count, **options).draw(30 * count + 300, 1)
    rng = np.random.default_rng(0)
    guesses = rng.binomial(count - 1, 0.4, len(sample.y))
    return sample, np.where(rng.random(len(sample.y)) < 0.3, guesses, sample.y)


def one_round(sample, start, **parameters):
    model = sc.ContextualSBM(max_iter=1, **parameters)
    return model.fit(sample.X, graph=sample.graph, init_labels=start)


@pytest.mark.parametrize("count", [3, 18], ids=["every share", "top few"])
@pytest.mark.parametrize("method", ["ir-ls", "sir-ls", "ir-lss"])
def test_a_published_round_equals_the_literal_rule(method, count):
    sample, start = noisy_start(count)
    criteria = published_criteria(method, sample.graph.toarray(), sample.X.astype(float), start)
    labels = one_round(sample, start, method=method).labels_
    assert np.mean(labels != start) > 0.1
    np.testing.assert_array_equal(labels, criteria.argmin(axis=1))


@pytest.mark.parametrize("count", [3, 18], ids=["every share", "top few"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_soft_round_equals_the_literal_rule(count, weighted):
    sample, start = noisy_start(count, mean_weights=two_valued(3, 1, count) if weighted else None)
    if weighted:
        sample = sample._replace(weights=np.array([-1, 1, 5])[np.digitize(sample.weights, [1, 3])])
    A, X = sample.graph.toarray(), sample.X.astype(float)
    layers = [(weight == A).astype(float) for weight in np.unique(sample.weights)]
    posterior, before = soft_round(layers, X, np.eye(count)[start])
    model = one_round(sample, start)
    chosen = posterior[np.arange(len(X)), model.labels_]
    np.testing.assert_allclose(chosen, posterior.max(axis=1), atol=1 / 255)
    assert model.objective_[0] == pytest.approx(before, abs=1)
    # Rounding the shares, and keeping only the top few, costs a little for each node.
    after = soft_round(layers, X, posterior)[1]
    assert model.objective_[1] == pytest.approx(after, abs=0.02 * len(X))


def test_results_follow_their_definitions(sample, model):
    W = np.eye(4)[model.labels_] / model.cluster_sizes_
    connectivity, means = W.T @ (sample.graph @ W), W.T @ sample.X
    np.testing.assert_allclose(model.connectivity_, connectivity, rtol=1e-5)
    np.testing.assert_allclose(model.means_, means, atol=1e-5)
    variance = np.mean((sample.X - means[model.labels_]) ** 2)
    ratios = [
        (
            model.cluster_sizes_ @ (connectivity[k] ** 0.5 - connectivity[j] ** 0.5) ** 2 / 2,
            np.sum((means[k] - means[j]) ** 2) / (8 * variance),
        )
        for k, j in zip(*np.triu_indices(4, 1), strict=True)
    ]
    np.testing.assert_allclose(model.snr_, min(ratios, key=sum), rtol=1e-4)
    assert model.error_bound_ == pytest.approx(np.exp(-CASES["assortative"].snr()), rel=0.2)
    assert len(model.objective_) == model.n_iter_ + 1
    assert model.objective_[-1] > model.objective_[0]


def test_a_merge_is_the_one_that_leaves_the_highest_objective():
    sample = symmetric(30, 20, 0.5, mean_weights=two_valued(2, 1)).draw(800, 0)
    pairs = list(zip(*np.triu_indices(6, 1), strict=True))
    with Runtime.start("test") as runtime:
        network = Network.build(runtime, None, None, sample.graph)

        def statistics(labels):
            partition = Partition.of_labels(runtime, network, labels, 6)
            return partition.statistics(network.weights.cuts)

        for seed in range(4):
            parts = (sample.y + np.random.default_rng(seed).binomial(5, 0.3, 800)) % 6
            merges = [statistics(np.where(parts == j, k, parts)) for k, j in pairs]
            k, j = pairs[np.argmax([Model.estimate(merge).objective(merge) for merge in merges])]
            ids = merged_ids(statistics(parts), 5)
            assert ids[k] == ids[j]


@pytest.mark.parametrize("count", [5, 40])
def test_neighbour_sums_of_signed_weights(count):
    rng = np.random.default_rng(0)
    A = sparse.random_array((30, 50), density=0.2, format="csr", rng=rng, dtype=np.float32)
    A.data -= 0.5
    Q = rng.dirichlet(np.ones(4), 50) @ np.eye(count)[rng.choice(count, 4, replace=False)]
    block = Csr(A.indptr.astype(np.int64), A.indices, A.data)
    sums = shares.neighbour_sums(block, shares.of_probabilities(Q.astype(np.float32)), count, 1)
    np.testing.assert_allclose(sparse.csr_array(sums).toarray(), A @ Q, atol=0.01)


@pytest.mark.parametrize("rates", [(60, 6), (2, 60)], ids=["assortative", "heterophilic"])
def test_the_spectrum_spans_the_leading_eigenvectors(rates):
    A = symmetric(*rates, 0, count=3).draw(600, 0).graph
    degrees = A.sum(axis=1)
    values, exact = linalg.eigh(A.toarray(), np.diag(degrees + degrees.mean()))
    with Runtime.start("test") as runtime:
        network = Network.build(runtime, None, None, A)
        edges, rng = embeddings.presence(), np.random.default_rng(0)
        found = np.concatenate(list(embeddings.leading_vectors(runtime, network, edges, 3, rng)))
    assert linalg.subspace_angles(found, exact[:, np.argsort(-abs(values))[:3]]).max() < 0.1


def test_propagation_sums_the_powers_of_the_normalised_adjacency():
    sample = symmetric(6, 0.5, 1).draw(500, 0)
    A = sample.graph.toarray() + np.eye(500)
    S = A / np.sqrt(np.outer(A.sum(axis=1), A.sum(axis=1)))
    exact = sum(np.linalg.matrix_power(S, power) @ sample.X for power in range(1, 11))
    with Runtime.start("test") as runtime:
        network = Network.build(runtime, None, None, sample.graph)
        (found,) = embeddings.propagated(runtime, network, Blocks([sample.X]), 16, 4)
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(exact, axis=1)
    assert np.mean((found[:, :4] * exact).sum(axis=1) / lengths) > 0.995


def test_a_knn_graph_adds_nothing_to_the_error_bound():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=3000)
    model = sc.ContextualSBM(n_clusters=2).fit(2 * np.eye(2)[truth] + rng.normal(size=(3000, 2)))
    error = min(np.mean(model.labels_ != truth), np.mean(model.labels_ == truth))
    assert model.snr_.graph == 0
    assert 0.05 < error < model.error_bound_
