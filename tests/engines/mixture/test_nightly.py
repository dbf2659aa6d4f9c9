"""Resuming a fit, going on from an earlier one, and confidence in new rows."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.engines.mixture import passes
from scaleclust.engines.sequel import Start
from scaleclust.runtime import Runtime, load_rows
from scaleclust.runtime.checkpoints import Checkpoints
from tests.oracles import mixture as oracle

X, Y = oracle.draw("VVV", 3000, gap=2.5)


class KilledError(Exception):
    pass


def test_a_fit_killed_after_every_checkpoint_ends_the_same(tmp_path, monkeypatch):
    rows = oracle.draw("VVV", 9000, gap=1.5)[0]
    model = sc.GaussianMixture(covariance_type=["EEE", "VVV"], max_clusters=3, tol=1e-8)
    with pytest.warns(sc.ScaleclustWarning, match="max_clusters"):
        whole = sc.GaussianMixture(**model.get_params()).fit(rows)
    save, saved = Checkpoints.save, []

    def save_and_die(self, runtime, slot, value):
        save(self, runtime, slot, value)
        saved.append(slot.partition("-")[0])
        raise KilledError

    def attempts():
        for _ in range(100):
            with suppress(KilledError):
                model.fit(rows)
                break

    monkeypatch.setattr(Checkpoints, "save", save_and_die)
    with (
        sc.resources(scratch=tmp_path, checkpoint_seconds=0),
        pytest.warns(sc.ScaleclustWarning, match="max_clusters"),
    ):
        attempts()
    assert saved.count("survey") == saved.count("finalists") == 1
    assert saved.count("search") > 2
    assert saved.count("em") == whole.n_iter_ + 1 > 2
    assert (model.bic_table_, model.diagnostics_) == (whole.bic_table_, whole.diagnostics_)
    for name in ("labels_", "confidence_", "covariances_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(whole, name))


@pytest.mark.parametrize(
    ("parameters", "weighted"),
    [({}, False), ({}, True), ({"noise": True}, False), ({"min_confidence": 0.9}, False)],
)
def test_the_next_night_keeps_the_ids_and_the_whole_table(parameters, weighted):
    def fit(span, **inputs):
        weights = (np.arange(len(X)) % 3)[span] if weighted else None
        model = sc.GaussianMixture(covariance_type=["VII", "VVV"], max_clusters=5, **parameters)
        return model.fit(X[span], sample_weight=weights, **inputs)

    monday = fit(slice(2700))
    tuesday, fresh = fit(slice(300, None), previous=monday), fit(slice(300, None))
    assert np.mean(tuesday.labels_[:2400] == monday.labels_[300:]) > 0.97
    assert tuesday.bic_ == pytest.approx(fresh.bic_, abs=1)
    assert len(tuesday.bic_table_) == len(fresh.bic_table_)
    (chosen,) = (row for row in tuesday.bic_table_ if row["status"] == "chosen")
    assert chosen["bic"] == tuesday.bic_


def test_a_fresh_fit_that_equals_the_carried_clusters_is_not_run_again(monkeypatch):
    monday = sc.GaussianMixture(n_clusters=3, covariance_type="full").fit(X)
    monkeypatch.delattr(passes, "_partition")
    tuesday = sc.GaussianMixture(**monday.get_params()).fit(X[::-1], previous=monday)
    np.testing.assert_array_equal(tuesday.labels_[::-1], monday.labels_)


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("models", [["VVV"], ["EEE", "VVV"]])
def test_a_carried_cluster_of_two_rows_never_collapses_the_fit(models, weight):
    rows, weights = np.r_[X[:300], np.full((2, 4), 30)], np.r_[np.ones(300), weight, weight]
    model = sc.GaussianMixture(covariance_type=models)
    fresh = sc.GaussianMixture(covariance_type="VVV").fit(rows, sample_weight=weights)._clustering
    start = Start(np.r_[Y[:300], 3, 3].astype(np.int32), np.ones(302), fresh, fresh)
    with Runtime.start("mixture") as runtime:
        found = model._continue(runtime, load_rows(runtime, rows), start, sample_weight=weights)
    assert not found.diagnostics["collapsed"]
    assert (found is not fresh) == (weight == 1 and "EEE" in models)
    assert [row["status"] for row in found.model["bic_table"]].count("chosen") == 1


@pytest.mark.parametrize(("n_columns", "noise"), [(1, False), (4, True), (40, False)])
def test_only_unfamiliar_rows_lose_confidence(n_columns, noise, tmp_path):
    # At 40 columns, new rows lie much farther out than the 120 that a covariance was fitted to.
    y = np.arange(240) % 2
    rows, new = np.random.default_rng(0).normal(size=(2, 240, n_columns)) + 20 * y[:, None]
    model = sc.GaussianMixture(covariance_type="full", noise=noise, min_confidence=0.5)
    model.fit(rows, init_labels=y).save(tmp_path / "result")
    model = sc.load(tmp_path / "result")
    assert np.mean(model.predict_with_confidence(new)[1] > 0.5) > 0.9
    labels, confidence = model.predict_with_confidence(far := new[y == 0] - 30)
    assert confidence.max() < 0.1
    np.testing.assert_array_equal(labels, model.predict(far))


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_an_independent_binary_column_splits_no_cluster(share):
    rows, y = oracle.draw("VVV", 8000, gap=10)
    flags = np.random.default_rng(1).random(len(y)) < share
    labels = sc.GaussianMixture().fit(np.c_[rows, flags]).labels_
    assert adjusted_rand_score(y, labels) > 0.99


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("column", [2, 3, 4], ids=["zero", "constant", "dependent"])
def test_a_change_in_a_column_that_was_left_out_costs_confidence(column, convert):
    rows = np.random.default_rng(0).normal(size=(600, 2)) + 20 * (np.arange(600) % 2)[:, None]
    rows = np.c_[rows, np.zeros(600), np.full(600, 7), 1e3 * rows.sum(axis=1)]
    model = sc.GaussianMixture(n_clusters=2, covariance_type="full").fit(convert(rows))
    assert np.mean(model.predict_with_confidence(convert(rows))[1] > 0.9) > 0.97
    rows[:, column] += 1e5
    assert model.predict_with_confidence(convert(rows))[1].max() < 0.1
