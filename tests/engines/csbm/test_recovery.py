"""Planted clusters are found, by default and from each start."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import normalized_mutual_info_score

import scaleclust as sc
from scaleclust.engines.csbm.selection import best_count
from tests.oracles.csbm_planted import CASES, PAPER_SETTINGS, misplaced, symmetric, two_valued


def error(sample, *, features=True, **parameters):
    model = sc.ContextualSBM(n_clusters=int(sample.y.max()) + 1, **parameters)
    return misplaced(
        sample.y, model.fit(sample.X if features else None, graph=sample.graph).labels_
    )


@pytest.mark.parametrize("case", CASES)
def test_the_default_is_near_the_oracle(case):
    sample = CASES[case].draw(10_000, 0)
    assert error(sample) <= 1.4 * CASES[case].oracle_error(sample) + 0.001


@pytest.mark.parametrize("method", ["ir-ls", "sir-ls"])
@pytest.mark.parametrize("setting", PAPER_SETTINGS)
def test_the_papers_settings(setting, method):
    sample = PAPER_SETTINGS[setting].draw(1000, 0)
    model = sc.ContextualSBM(n_clusters=3, method=method).fit(sample.X, graph=sample.graph)
    assert normalized_mutual_info_score(sample.y, model.labels_) > 0.83


@pytest.mark.parametrize("init", ["features", "propagated", "spectral", "joint", "random"])
def test_each_start(sample, init):
    assert error(sample, init=init, max_iter=100, tol=1e-4) < 0.03


@pytest.mark.parametrize(
    "planted",
    [
        symmetric(40, 5, 0),
        symmetric(1, 40, 0, count=3),
        symmetric(60, 60, 0, mean_weights=two_valued(6, 1)),
        symmetric(300, 8, 0, count=24),
    ],
    ids=["assortative", "heterophilic", "only the weights differ", "top few shares"],
)
def test_a_graph_alone(planted):
    assert error(planted.draw(3000, 0), features=False) < 0.02


@pytest.mark.parametrize("method", ["soft", "ir-ls", "sir-ls", "ir-lss"])
def test_signed_edges(method):
    sample = symmetric(24, 24, 1).draw(2000, 0)
    friends = np.equal(*sample.y[sample.edges.T])
    lies = np.random.default_rng(0).random(len(friends)) < 0.1
    assert error(sample._replace(weights=np.where(friends ^ lies, 1.0, -1.0)), method=method) < 0.02


@pytest.mark.parametrize("method", ["soft", "ir-ls"])
def test_the_unit_of_the_weights_changes_nothing(method):
    sample = CASES["weighted"].draw(2000, 0)
    model = sc.ContextualSBM(n_clusters=4, method=method, init="features")
    labels = [model.fit(sample.X, graph=sample.graph * unit).labels_ for unit in (1, 1024)]
    np.testing.assert_array_equal(*labels)


@pytest.mark.parametrize("features", [True, False])
def test_small_clusters_survive_beside_large_ones(features):
    sample = symmetric(600, 12, 1.5, count=6).draw(9000, 0)
    (kept,) = np.nonzero(
        np.random.default_rng(0).random(9000) < np.r_[1, 1, 0.3, 0.2, 0.1, 0.1][sample.y]
    )
    X, graph = sample.X[kept] if features else None, sample.graph[kept][:, kept]
    assert (
        misplaced(sample.y[kept], sc.ContextualSBM(n_clusters=6).fit(X, graph=graph).labels_) < 0.01
    )


def test_word_counts_are_reduced_to_topics():
    sample, rng = symmetric(12, 2, 0).draw(1500, 0), np.random.default_rng(0)
    topics = rng.dirichlet(np.full(900, 0.5), 4)
    words = rng.poisson(20 * topics[sample.y]).astype(np.float32)
    model = sc.ContextualSBM(n_clusters=4).fit(sparse.csr_array(words), graph=sample.graph)
    assert model.diagnostics_["features"] == "text"
    assert misplaced(sample.y, model.labels_) < 0.02
    np.testing.assert_allclose(model.means_[2], words[model.labels_ == 2].mean(axis=0), rtol=1e-5)
    assert np.mean(model.predict(words) == model.labels_) > 0.9
    dense = sc.ContextualSBM(n_clusters=4).fit(words, graph=sample.graph)
    np.testing.assert_array_equal(dense.labels_, model.labels_)


@pytest.mark.parametrize(
    ("planted", "count"), [(symmetric(30, 4, 2, count=3), 3), (symmetric(10, 10, 0), 1)]
)
def test_the_number_of_clusters_is_found(planted, count):
    sample = planted.draw(1500, 0)
    assert sc.ContextualSBM().fit(sample.X, graph=sample.graph).n_clusters_ == count


@pytest.mark.parametrize("count", [1, 3])
def test_a_knn_graph_is_no_evidence_of_more_clusters(count):
    X, _ = make_blobs(1200, 4, centers=count, random_state=1)
    assert sc.ContextualSBM().fit(X).n_clusters_ == count


def test_clusters_on_a_grid_are_counted_past_a_dip():
    y = np.arange(800) % 8
    X = 8 * np.c_[y % 4, y // 4] + np.random.default_rng(0).standard_normal((800, 2))
    assert misplaced(y, sc.ContextualSBM(max_clusters=13).fit(X).labels_) < 0.01


def test_a_handful_of_rows_is_not_a_cluster_each():
    X = np.random.default_rng(0).standard_normal((20, 3))
    assert sc.ContextualSBM().fit(X).n_clusters_ == 1


def test_copies_of_a_row_are_no_evidence_of_a_cluster():
    X = np.random.default_rng(0).standard_normal((500, 4))
    model = sc.ContextualSBM().fit(np.r_[X, np.repeat(X[:1], 750, axis=0)])
    assert model.cluster_sizes_.tolist() == [1250]


def test_a_rising_objective_asks_for_the_number(sample):
    with pytest.raises(sc.ParameterError, match=r"still rising at 3 clusters.*Give n_clusters"):
        sc.ContextualSBM(max_clusters=3).fit(sample.X, graph=sample.graph)


@pytest.mark.parametrize("peak", range(1, 24))
def test_the_search_finds_any_single_peak(peak):
    scores = best_count(lambda count: -abs(count - peak), 24)
    assert max(scores, key=scores.get) == peak
