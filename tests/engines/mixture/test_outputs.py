"""What a fitted mixture says about rows."""

import dask.array as da
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.core import events
from tests.oracles import mixture as oracle

X, Y = oracle.draw("VVV", 9000, gap=1.5)


@pytest.fixture(scope="module", params=["full", "diag"])
def model(request):
    return sc.GaussianMixture(covariance_type=request.param).fit(X, init_labels=Y)


def test_probabilities_and_densities_are_the_textbooks(model):
    rows = np.r_[X, 100 * X[:5]]
    joint = oracle.joint_log_densities(rows, model.weights_, model.means_, model.covariances_)
    np.testing.assert_allclose(model.predict_proba(rows), softmax(joint, axis=1), atol=1e-10)
    np.testing.assert_allclose(model.score_samples(rows), logsumexp(joint, axis=1), rtol=1e-10)
    np.testing.assert_array_equal(model.predict(rows), joint.argmax(axis=1))
    np.testing.assert_allclose(model.confidence_, model.predict_proba(X).max(axis=1), rtol=1e-6)
    assert model.score(X) == pytest.approx(model.log_likelihood_ / len(X))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
def test_answers_on_stored_rows_are_lazy(model, method, to_zarr, monkeypatch):
    monkeypatch.setattr("scaleclust.engines.mixture.outputs._MOST_BLOCK_VALUES", 3000)
    seen = []
    with events.listening(seen.append):
        lazy = getattr(model, method)(to_zarr(X))
    assert isinstance(lazy, da.Array)
    assert {event.stage for event in seen} == {"read"}
    assert method != "predict_proba" or lazy.blocks[0].size <= 3000
    np.testing.assert_allclose(lazy, getattr(model, method)(X), atol=1e-12)


def test_samples_follow_the_model(model):
    rows, labels = model.sample(60_000)
    weights, means, covariances = oracle.estimate(rows, np.eye(3)[labels])
    np.testing.assert_allclose(weights, model.weights_, atol=0.01)
    np.testing.assert_allclose(means, model.means_, atol=0.08)
    np.testing.assert_allclose(covariances, model.covariances_, atol=0.1, rtol=0.05)
    np.testing.assert_array_equal(model.sample(60_000, lazy=True)[0], rows)
    assert not np.array_equal(model.sample(9, random_state=1)[0], model.sample(9)[0])
    huge = model.sample(10**8)[0]
    assert isinstance(huge, da.Array)
    assert huge[-3:].compute().shape == (3, 4)
    with pytest.raises(sc.ParameterError, match="n_samples is 0"):
        model.sample(0)


def test_unsure_rows_stay_unassigned():
    model = sc.GaussianMixture(n_clusters=3, covariance_type="full", min_confidence=0.9).fit(X)
    assert 0 < np.mean(model.labels_ == -1) < 0.5
    np.testing.assert_array_equal(model.labels_ == -1, model.confidence_ < 0.9)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_uniform_noise_is_set_apart(assignment, tmp_path):
    clusters, y = oracle.draw("VVV", 3000)
    rows = np.r_[clusters, np.random.default_rng(0).uniform(-25, 25, (1000, 4))]
    sc.GaussianMixture(noise=True, assignment=assignment).fit(rows).save(tmp_path / "result")
    model = sc.load(tmp_path / "result")

    assert (model.n_clusters_, model.covariance_type_, model.n_parameters_) == (3, "VVV", 46)
    assert adjusted_rand_score(np.r_[y, [-1] * 1000], model.labels_) > 0.98
    assert model.noise_weight_ == pytest.approx(0.25, abs=0.01)
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)
    joint = oracle.joint_log_densities(rows, model.weights_, model.means_, model.covariances_)
    joint = np.c_[joint, np.full(4000, np.log(model.noise_weight_ / np.ptp(rows, axis=0).prod()))]
    np.testing.assert_allclose(model.predict_proba(rows), softmax(joint, axis=1), atol=1e-9)
    assert model.log_likelihood_ == pytest.approx(logsumexp(joint, axis=1).sum())
    drawn, labels = model.sample(8000)
    np.testing.assert_allclose(drawn[labels == -1].std(axis=0), 50 / 12**0.5, rtol=0.05)


def test_the_command_line_takes_models_a_start_and_weights(cli, to_zarr, tmp_path):
    weights, output = 1.0 + Y, tmp_path / "result"
    models = ("--covariance-type", "EEE", "--covariance-type", "full")
    inputs = ("--init-labels", to_zarr(Y), "--sample-weight", to_zarr(weights))
    assert cli("fit", "mixture", to_zarr(X), output, *models, *inputs)[0] == 0
    expected = sc.GaussianMixture(covariance_type=["EEE", "VVV"])
    expected.fit(X, init_labels=Y, sample_weight=weights)
    assert sc.load(output).bic_table_ == expected.bic_table_
    np.testing.assert_array_equal(sc.load(output).covariances_, expected.covariances_)
