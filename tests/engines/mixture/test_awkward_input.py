"""The defaults must be right on data that other implementations fail on, and errors must help."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from tests.oracles import mixture as oracle

X, Y = oracle.draw("VVV", 5000, gap=10)
EMBEDDING = np.random.default_rng(0).normal(size=(4, 12))
CHANGES = {
    "float32 far from the origin": lambda: (X + 1e4).astype(np.float32),
    "times 1e-5": lambda: (X * 1e-5).astype(np.float32),
    "too small to square in float32": lambda: (X * 1e-25).astype(np.float32),
    "columns in unlike units": lambda: X * [1e-6, 1e-2, 1e2, 1e6],
    "tight clusters far apart": lambda: X + 1e7 * Y[:, None],
    "rank-deficient": lambda: (X @ EMBEDDING + 1e3).astype(np.float32),
    "constant and copied columns": lambda: np.c_[X, np.full(len(X), 7), X[:, 0]],
    "an indicator of one cluster": lambda: np.c_[X, Y == 1],
    "rounded to a few values": lambda: (X / 3).round(),
    "sparse": lambda: sparse.csr_array(np.c_[X, np.zeros((len(X), 50))]),
}


@pytest.mark.parametrize("parameters", [{}, {"n_clusters": 3, "covariance_type": "full"}])
@pytest.mark.parametrize("change", CHANGES)
def test_the_partition_survives(change, parameters):
    model = sc.GaussianMixture(**parameters).fit(rows := CHANGES[change]())
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(Y, model.labels_) > 0.99
    assert model.score_samples(rows).sum() == pytest.approx(model.log_likelihood_, abs=0.1)


def test_dependent_columns_are_restored_in_the_results():
    plain = sc.GaussianMixture(covariance_type="full").fit(X, init_labels=Y)
    model = sc.GaussianMixture(covariance_type="full").fit(X @ EMBEDDING + 5, init_labels=Y)
    assert len(model.diagnostics_["columns_left_out"]) == 8
    assert model.n_parameters_ == plain.n_parameters_
    np.testing.assert_allclose(model.means_, plain.means_ @ EMBEDDING + 5, atol=1e-6)
    expected = EMBEDDING.T @ plain.covariances_ @ EMBEDDING
    np.testing.assert_allclose(model.covariances_, expected, atol=1e-3)
    assert np.linalg.matrix_rank(model.sample(100)[0] - 5, tol=1e-6) == 4


def test_a_column_that_is_flat_only_in_the_sample_is_kept():
    rows = np.tile(np.c_[X, X[:, 0], np.zeros(len(X))], (20, 1))
    rows[777, 4] += 50
    rows[778, 5] = 1
    model = sc.GaussianMixture(covariance_type="tied").fit(rows, init_labels=np.tile(Y, 20))
    assert model.diagnostics_["columns_left_out"] is None


@pytest.mark.parametrize(("dtype", "value"), [("f8", 1e9), ("f4", 1e5)])
def test_a_wild_row_gets_a_cluster_and_spoils_no_other(dtype, value):
    rows = X.astype(dtype)
    rows[77] = value
    model = sc.GaussianMixture().fit(rows)
    assert (model.covariance_type_, model.cluster_sizes_[model.labels_[77]]) == ("VVV", 1)
    assert adjusted_rand_score(Y, model.labels_) > 0.99


def test_a_wild_row_that_takes_a_given_cluster_is_reported_and_noise_is_the_remedy():
    rows, model = np.r_[X, [[1e9] * 4]], sc.GaussianMixture(n_clusters=3, covariance_type="full")
    with pytest.warns(sc.ScaleclustWarning, match="only 1 stray row"):
        model.fit(rows)
    labels = model.set_params(noise=True).fit(rows).labels_
    assert labels[-1] == -1
    assert adjusted_rand_score(Y, labels[:-1]) > 0.99


def test_a_fill_value_beyond_float64s_resolution_is_refused():
    rows = X.astype(np.float32)
    rows[77] = 1e30
    with pytest.raises(sc.InputError, match=r"1e\+30 .* missing data"):
        sc.GaussianMixture().fit(rows)


def test_a_column_that_is_dead_but_in_one_cluster_is_no_fill_value():
    dead = np.random.default_rng(1).normal(size=len(X)) * np.where(Y == 1, 1, 1e-30)
    model = sc.GaussianMixture(n_clusters=3).fit(np.c_[X, dead].astype(np.float32))
    assert adjusted_rand_score(Y, model.labels_) > 0.99


def test_a_few_rows_repeated_are_the_clusters():
    assert sc.GaussianMixture().fit(X[:4].repeat(100, axis=0)).cluster_sizes_.tolist() == [100] * 4


@pytest.mark.parametrize(
    ("parameters", "inputs", "message"),
    [
        ({"covariance_type": "VVX"}, {}, "covariance_type is 'VVX'; choose from auto, EII"),
        ({"covariance_type": []}, {}, "empty list"),
        ({"n_clusters": 2}, {"init_labels": Y}, "init_labels has 3 cluster"),
        ({}, {"init_labels": Y[:9]}, "one for each of 5000 rows"),
        ({}, {"init_labels": Y + 0.5}, "holds 0.5"),
        ({}, {"init_labels": 0 * Y - 1}, "-1 for every row"),
        ({}, {"sample_weight": np.where(np.arange(5000) == 3, -1, 1)}, "row 3 is -1"),
        ({}, {"sample_weight": 0 * Y}, "Every sample weight is zero"),
        ({}, {"sample_weight": np.full(5000, "heavy")}, "not numbers"),
    ],
)
def test_a_mistake_is_named(parameters, inputs, message):
    with pytest.raises(sc.ScaleclustError, match=message):
        sc.GaussianMixture(**parameters).fit(X, **inputs)


def test_values_too_large_to_square_are_refused():
    with pytest.raises(sc.InputError, match="Rescale"):
        sc.GaussianMixture().fit(X * 1e200)


@pytest.mark.parametrize("times", [2, 5, 20, np.arange(300) % 12 + 1], ids=[2, 5, 20, "uneven"])
def test_copies_do_not_raise_the_count(times):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3)) + 8 * np.eye(3)[rng.integers(3, size=300)]
    assert sc.GaussianMixture().fit(rows.repeat(times, axis=0)).n_clusters_ == 3


def test_rounded_rows_are_not_copies():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(6000, 2)) + 8 * np.eye(2)[rng.integers(2, size=6000)]).round(1)
    chosen, given = (sc.GaussianMixture(n_clusters=k, covariance_type="EII") for k in (None, 2))
    assert chosen.fit(rows).bic_ == pytest.approx(given.fit(rows).bic_)
