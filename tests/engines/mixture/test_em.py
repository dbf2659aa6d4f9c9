"""EM from a given start, against mclust and a naive implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn import datasets

import scaleclust as sc
from scaleclust.core.arrays import even_bounds
from scaleclust.engines.mixture import kernels
from scaleclust.engines.mixture.models import ALIASES, CODES
from tests.oracles import mixture as oracle

ITERATIVE = ("VEI", "VEE", "VEV", "EVE", "VVE")


def steps(X, start, count, kind="VVV", sample_weight=None, **parameters):
    model = sc.GaussianMixture(covariance_type=kind, tol=0, max_iter=count, **parameters)
    return model.fit(X, init_labels=start, sample_weight=sample_weight)


def shuffled_in_part(y, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(len(y)) < 0.6, y, rng.permutation(y))


def assert_same_fit(a, b, tolerance=1e-8):
    for name in ("weights_", "means_", "covariances_", "log_likelihood_", "bic_"):
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), tolerance, tolerance)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("name", oracle.MCLUST)
def test_reaches_mclusts_likelihood_within_the_constraint(name, code):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    n_parameters, log_likelihood = oracle.MCLUST[name][code]
    model = sc.GaussianMixture(covariance_type=code).fit(X, init_labels=y)

    assert model.n_parameters_ == n_parameters
    assert model.log_likelihood_ > log_likelihood - 0.01
    assert code in ITERATIVE or model.log_likelihood_ < log_likelihood + 0.01
    assert oracle.narrowest_model(model.covariances_) == code
    assert model.bic_ == pytest.approx(2 * model.log_likelihood_ - n_parameters * np.log(len(X)))
    # The likelihood is that of the published parameters, computed in units that SciPy accepts.
    s = X.std(axis=0)
    scaled = (X / s, model.weights_, model.means_ / s, model.covariances_ / np.outer(s, s))
    total = logsumexp(oracle.joint_log_densities(*scaled), axis=1).sum() - len(X) * np.log(s).sum()
    assert model.log_likelihood_ == pytest.approx(total, abs=1e-6)


@pytest.mark.parametrize("assignment", ["soft", "hard"])
@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("code", CODES)
def test_the_likelihood_never_falls(code, noise, assignment):
    X, y = oracle.draw("VVV", 500, gap=1.5)
    X[:, 0] = X[:, 0].round()
    model = steps(X, shuffled_in_part(y), 15, code, noise=noise, assignment=assignment)
    assert model.n_iter_ == 15 == len(model.objectives_) - 1
    assert np.diff(model.objectives_).min() > -1e-10
    assert model.objectives_[-1] > model.objectives_[0] + 0.01


@pytest.mark.parametrize("assignment", ["soft", "hard"])
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("n_columns", [3, 45])
def test_each_step_is_the_textbooks(n_columns, kind, assignment):
    X, y = oracle.draw("VVV", 5000, n_columns, gap=2 / n_columns**0.5)
    start = shuffled_in_part(y)
    model = steps(X, start, 2, kind, assignment=assignment, regularization=1e-14)
    expected = oracle.em(X, start, 2, diagonal=kind == "diag", hard=assignment == "hard")
    found = (model.weights_, model.means_, model.covariances_, model.log_likelihood_)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("n_columns", [4, 45])
@pytest.mark.parametrize(
    ("dtype", "offset", "gap"),
    [("f4", 0, 1), ("f4", 1e4, 1), ("f4", 0, 10), ("f4", 0, 1e3), ("f8", 0, 1e7)],
)
def test_rounding_stays_harmless_far_from_the_origin(dtype, offset, gap, n_columns):
    X, y = oracle.draw("VVV", 6000, n_columns, gap=gap)
    X = (X + offset).astype(dtype)
    model, (_, _, covariances, log_likelihood) = steps(X, y, 2), oracle.em(X, y, 2)
    np.testing.assert_allclose(model.covariances_, covariances, atol=1e-3)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=0.05)


@pytest.mark.parametrize("code", ["VEI", "VVE", "VVV"])
def test_1_and_16_blocks_agree(code, monkeypatch):
    X, y = oracle.draw("VVV", 1600, gap=1.5)
    whole = steps(X, y, 5, code)
    monkeypatch.setattr("scaleclust.runtime.rows.block_bounds", lambda n, _: even_bounds(n, 100))
    in_blocks = steps(X, y, 5, code)
    assert_same_fit(in_blocks, whole)
    np.testing.assert_array_equal(in_blocks.labels_, whole.labels_)
    monkeypatch.setattr("scaleclust.runtime.runtime._DRIVER_BYTES", 1)
    assert_same_fit(steps(X, y, 5, code), in_blocks, tolerance=0)


@pytest.mark.parametrize("code", CODES)
def test_integer_weights_equal_repeated_rows(code):
    X, y = oracle.draw("VVV", 400, gap=2.5)
    counts = np.random.default_rng(0).integers(4, size=len(X))
    repeated = steps(X.repeat(counts, axis=0), y.repeat(counts), 5, code, noise=True)
    assert_same_fit(steps(X, y, 5, code, counts, noise=True), repeated, 1e-6)


@pytest.mark.parametrize("name", ALIASES)
def test_scikit_learns_names_give_its_models(name):
    from sklearn.mixture import GaussianMixture

    X, y = oracle.draw("VVV", 600)
    theirs = GaussianMixture(3, covariance_type=name, tol=1e-9, random_state=0).fit(X)
    assert -steps(X, y, 50, name).bic_ == pytest.approx(theirs.bic(X), abs=0.01)


def test_a_start_keeps_its_order_and_may_leave_rows_out():
    X, y = oracle.draw("VVV", 600)
    start = np.where(np.arange(600) % 3, -1, np.array([70, 5, 9])[y])
    np.testing.assert_array_equal(steps(X, start, 5).labels_, np.array([2, 0, 1])[y])


def test_non_convergence_is_reported():
    X, y = oracle.draw("VVV", 600, gap=1)
    with pytest.warns(sc.ScaleclustWarning, match="did not converge in 2 iteration"):
        model = sc.GaussianMixture(max_iter=2).fit(X, init_labels=shuffled_in_part(y))
    assert (model.n_iter_, model.converged_) == (2, False)
    assert sc.GaussianMixture().fit(X, init_labels=y).converged_


@given(st.integers(0, 99), st.sampled_from([0.1, 10, 1e4]), st.sampled_from(["f4", "f8"]))
def test_the_vector_exp_and_log_match_numpy(seed, spread, dtype):
    rng = np.random.default_rng(seed)
    scores = (spread * rng.standard_normal((5, 77))).astype(dtype)
    weights, joint = rng.random(77).astype(dtype), np.vstack([scores, np.zeros(77)])
    totals, wins, sums = logsumexp(joint, axis=0), np.zeros(5, np.int64), np.zeros(3)
    kernels.share_out(scores, 0.0, weights, np.empty((4, 77), dtype), wins, sums)

    shares, error = weights * np.exp(joint - totals), 1e-6 if dtype == "f4" else 1e-11
    np.testing.assert_allclose(scores, shares[:5], atol=error)
    np.testing.assert_array_equal(wins, np.bincount(joint.argmax(axis=0), minlength=6)[:5])
    peak = weights @ joint.max(axis=0)
    expected = [peak, weights @ (totals - joint.max(axis=0)), shares[5].sum()]
    np.testing.assert_allclose(sums, expected, rtol=1e-12, atol=77 * error)
