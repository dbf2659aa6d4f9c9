"""The choice of the start, the model and the cluster count."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.engines.mixture.models import CODES
from tests.oracles import mixture as oracle


def fit(X, **parameters):
    return sc.GaussianMixture(**parameters).fit(X)


@pytest.mark.parametrize(("name", "mclust_bic"), [("iris", -561.73), ("wine", -6849.39)])
def test_bic_is_no_worse_than_mclusts(name, mclust_bic):
    model = fit(getattr(datasets, f"load_{name}")().data)
    assert model.bic_ > mclust_bic - 1
    table = model.bic_table_
    assert {(row["covariance_type"], row["n_clusters"]) for row in table} == {
        (code, count) for code in CODES for count in range(1, 10)
    }
    best = max((row for row in table if row["bic"] is not None), key=lambda row: row["bic"])
    assert (best["status"], best["bic"]) == ("chosen", model.bic_)
    assert not any(row["is_estimate"] for row in table)


@pytest.mark.parametrize("code", CODES)
def test_finds_the_true_model_and_count(code):
    model = fit(oracle.draw(code, 2000)[0])
    assert (model.covariance_type_, model.n_clusters_) == (code, 3)


@pytest.mark.parametrize("angle", [0, 0.7])
@pytest.mark.parametrize("parameters", [{}, {"n_clusters": 3, "covariance_type": "full"}])
def test_parallel_cigars(parameters, angle):
    y = np.repeat(np.arange(3), 500)
    X = np.random.default_rng(0).normal(size=(1500, 2)) * [10, 0.2] + np.c_[0 * y, 2 * y]
    model = fit(X @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], **parameters)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(y, model.labels_) >= 0.99


def test_one_blob_is_one_cluster():
    model = fit(np.random.default_rng(0).normal(size=(3000, 5)))
    assert (model.covariance_type_, model.n_clusters_) == ("EII", 1)


def test_the_range_widens_up_to_max_clusters():
    X, _ = datasets.make_blobs(2500, 6, centers=23, random_state=0)
    assert fit(X).n_clusters_ == 23
    with pytest.warns(sc.ScaleclustWarning, match="max_clusters"):
        assert fit(X, max_clusters=12).n_clusters_ == 12


def test_a_cluster_too_rare_for_the_first_sample_is_found():
    X, y = datasets.make_blobs([40_000, 20_000, 8], 4, random_state=1)
    assert adjusted_rand_score(y, (model := fit(X)).labels_) > 0.999
    assert model.cluster_sizes_[-1] == 8


def test_hopeless_candidates_never_see_all_rows():
    X, _ = oracle.draw("VVV", 40_000)
    model = fit(X)
    assert model.timings_["em"]["rows"] <= 5 * len(X)
    row = next(r for r in model.bic_table_ if (r["covariance_type"], r["n_clusters"]) == ("EEE", 3))
    assert row["is_estimate"]
    lead = model.bic_ - fit(X, n_clusters=3, covariance_type="EEE").bic_
    assert model.bic_ - row["bic"] == pytest.approx(lead, rel=0.15)


def test_icl_merges_what_bic_separates():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2)) + np.array([[0, 0], [2.2, 0], [20, 0]])[np.arange(4000) % 3]
    by_icl = fit(X, criterion="icl", covariance_type="VVV")
    assert (fit(X).n_clusters_, by_icl.n_clusters_) == (3, 2)
    assert by_icl.icl_ == pytest.approx(by_icl.bic_ + 2 * np.log(by_icl.confidence_).sum())


def test_a_list_limits_the_models():
    model = fit(oracle.draw("VVV", 900)[0], n_clusters=3, covariance_type=["tied", "vii"])
    assert [row["covariance_type"] for row in model.bic_table_] == ["VII", "EEE"]


def test_a_collapsed_component_never_wins():
    X, _ = oracle.draw("EII", 600)
    model = fit(np.r_[X, np.full((30, 4), 40.0)])
    assert model.n_clusters_ == 4
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.5
    collapsed = [row for row in model.bic_table_ if row["status"] == "collapsed"]
    assert collapsed
    assert all(row["bic"] is None and "flat" in row["reason"] for row in collapsed)
    with pytest.warns(sc.ScaleclustWarning, match="collapsed"):
        fit(np.r_[X, np.full((30, 4), 1e4)], n_clusters=4, covariance_type="full")


def test_candidates_that_are_too_large_are_left_out():
    X, y = datasets.make_blobs(120, 4000, centers=3, random_state=0)
    model = fit(X, max_clusters=5)
    assert adjusted_rand_score(y, model.labels_) == 1
    full = [row for row in model.bic_table_ if not row["covariance_type"].endswith("I")]
    assert {(row["status"], "memory" in row["reason"]) for row in full} == {("left out", True)}
    last = fit(X[:, :50], n_clusters=3).bic_table_[-1]
    assert "needs 153 distinct rows, not 120" in last["reason"]
    with sc.resources(memory_limit="1GB"), pytest.raises(sc.ResourceError, match="diagonal"):
        fit(X, n_clusters=3, covariance_type="full")


def test_a_search_that_memory_cut_short_says_so(monkeypatch):
    monkeypatch.setattr("scaleclust.engines.mixture.table._MOST_SEARCHED_VALUES", 2 * 4 * 4)
    with pytest.warns(sc.ScaleclustWarning, match="no room for more than 2"):
        fit(oracle.draw("VVV", 600)[0], covariance_type="full")


def test_a_component_that_wins_no_row_still_makes_a_cluster():
    X = np.random.default_rng(0).normal(size=(2000, 1))
    start = np.arange(2000) % 10 == 0
    model = sc.GaussianMixture(covariance_type="EII", tol=0, max_iter=1)
    with pytest.warns(sc.ScaleclustWarning, match="most probable for no row"):
        model.fit(X, init_labels=start)
    assert model.cluster_sizes_.tolist() == [1999, 1]
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_weights_steer_the_search_on_a_sample(monkeypatch):
    monkeypatch.setattr("scaleclust.engines.mixture.samples._POOL_ROWS", (512, 2048))
    X, y = oracle.draw("EII", 9000)
    weights = (y < 2) * np.where(y == 0, 3e-6, 1e-6)
    model = sc.GaussianMixture().fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.weights_, [0.75, 0.25], atol=0.02)
    assert model.log_likelihood_ == pytest.approx(weights @ model.score_samples(X))


def test_workers_search_as_threads_do(on_workers, to_zarr, monkeypatch):
    monkeypatch.setattr("scaleclust.engines.mixture.race._LEAST_SHARED_WORK", 0)
    X, _ = oracle.draw("VEV", 9000)
    weights = 1 + np.arange(len(X)) % 3
    model = sc.GaussianMixture(covariance_type=["VII", "VEV", "VVV"], max_clusters=4)
    table, means = model.fit(X, sample_weight=weights).bic_table_, model.means_
    with on_workers():
        model.fit(to_zarr(X), sample_weight=to_zarr(weights))
    assert model.bic_table_ == table
    np.testing.assert_array_equal(model.means_, means)


def test_a_model_with_no_room_for_the_first_counts_does_not_set_the_count(monkeypatch):
    monkeypatch.setattr("scaleclust.engines.mixture.table._MOST_SEARCHED_VALUES", 2 * 4 * 4)
    model = fit(oracle.draw("EEE", 600)[0])
    full = [row for row in model.bic_table_ if not row["covariance_type"].endswith("I")]
    assert {row["status"] for row in full} == {"left out"}
    assert model.n_clusters_ >= 3
