"""Nested levels, and default clusters that no part of the rows decides for the rest."""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc

FILLED_LINKAGE = partial(sc.RobustSingleLinkage, assign_noise=True)
ENGINES = {"forest": sc.BayesianSpanningForest, "linkage": FILLED_LINKAGE}
each_engine = pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
also_with_noise = pytest.mark.parametrize(
    "engine", [*ENGINES.values(), sc.RobustSingleLinkage], ids=[*ENGINES, "with noise"]
)
DIGITS = load_digits().data


def assert_nested(levels):
    assert levels.dtype == np.int32
    for coarse, fine in pairwise(levels.T):
        assert len(set(zip(coarse, fine, strict=True))) == len(set(fine)) > len(set(coarse))
        np.testing.assert_array_equal(coarse < 0, fine < 0)


def assert_holds_the_labels(model):
    levels = np.asarray(model.levels())
    assert_nested(levels)
    assert (np.asarray(model.labels_) == levels.T).all(axis=1).sum() == 1
    assert model.diagnostics_["levels"] == [len(set(level) - {-1}) for level in levels.T]
    return levels


@also_with_noise
@pytest.mark.parametrize("n_clusters", [None, 2, 25])
def test_default_levels_are_nested_around_the_labels(engine, n_clusters):
    assert 1 < assert_holds_the_labels(engine(n_clusters=n_clusters).fit(DIGITS)).shape[1] <= 5


@each_engine
def test_topics_and_their_themes_are_both_levels(engine):
    rng = np.random.default_rng(0)
    centres = np.repeat(10 * rng.normal(size=(4, 12)), 5, axis=0) + 1.6 * rng.normal(size=(20, 12))
    X, y = make_blobs(5000, centers=centres, random_state=0)
    levels = engine().fit(X).levels()
    for truth in (y, y // 5):
        assert max(adjusted_rand_score(truth, level) for level in levels.T) > 0.85


@also_with_noise
def test_levels_have_the_counts_asked_for(engine):
    model = engine().fit(DIGITS)
    levels = model.levels([12, 1, 30, 4])
    assert_nested(levels)
    assert [len(set(level) - {-1}) for level in levels.T] == [1, 4, 12, 30]
    np.testing.assert_array_equal(levels[:, -1], model.cut(30).labels_)
    for counts in ([], [0], [5000]):
        with pytest.raises(sc.ParameterError):
            model.levels(counts)


@also_with_noise
def test_levels_follow_the_ids_of_a_series_into_the_result(engine, cli, to_zarr, tmp_path):
    yesterday = engine().fit(DIGITS[:900])
    model = engine().fit(to_zarr(DIGITS[400:]), previous=yesterday)
    levels = assert_holds_the_labels(model)
    model.save(tmp_path / "fit")
    np.testing.assert_array_equal(sc.load(tmp_path / "fit").levels(), levels)
    counts = ", ".join(map(str, model.diagnostics_["levels"]))
    assert f"levels: {counts} clusters" in cli("show", tmp_path / "fit")[1]
    assert cli("export", tmp_path / "fit", tmp_path / "out.parquet", "--levels")[0] == 0
    table = pq.read_table(tmp_path / "out.parquet").drop_columns(["id", "label", "confidence"])
    assert table.column_names[0] == "level_0"
    np.testing.assert_array_equal(np.column_stack(table.columns), levels)


def test_a_result_with_no_levels_says_so(cli, tmp_path):
    sc.GaussianMixture(n_clusters=2).fit(DIGITS[:200, 20:23]).save(tmp_path / "fit")
    status, _, error = cli("export", tmp_path / "fit", tmp_path / "out.csv", "--levels")
    assert status != 0
    assert "holds no levels" in error


@each_engine
def test_one_giant_cluster_comes_with_its_evidence(engine, cli, tmp_path):
    cloud = np.random.default_rng(0).standard_normal((2000, 8))
    model = engine().fit(np.vstack([cloud, cloud[:30] + 50]))
    assert model.cluster_sizes_.tolist() == [2000, 30]
    model.save(tmp_path / "fit")
    shown = " ".join(cli("show", tmp_path / "fit")[1].split())
    assert f"One cluster holds most of the rows. {model.diagnostics_['evidence']}" in shown
    assert "evidence" not in engine().fit(DIGITS).diagnostics_


@each_engine
@pytest.mark.parametrize("added", ["islands", "near copies"])
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_added_rows_leave_the_others_clusters(engine, added, seed):
    rng = np.random.default_rng(seed)
    n_columns = int(rng.choice([4, 12, 40]))
    centres = 6 / np.sqrt(n_columns) * rng.normal(size=(rng.integers(4, 12), n_columns))
    X, y = make_blobs(3000, centers=centres, random_state=seed)
    if added == "islands":
        extra = 10 * rng.normal(size=n_columns) + 0.1 * rng.normal(size=(30, n_columns))
    else:
        extra = np.repeat(X[:900], rng.integers(1, 12), axis=0)
        extra += 10 ** rng.uniform(-6, -3) * rng.normal(size=extra.shape)
    clean, mixed = (engine().fit(rows).labels_[:3000] for rows in (X, np.vstack([X, extra])))
    assert adjusted_rand_score(y, mixed) == pytest.approx(adjusted_rand_score(y, clean), abs=0.05)


@pytest.mark.parametrize("engine", [sc.BayesianSpanningForest, sc.RobustSingleLinkage])
@pytest.mark.parametrize(("n_groups", "size"), [(8, 15), (30, 40), (1500, 6)])
def test_large_groups_of_near_copies_are_no_clusters(engine, n_groups, size):
    X, y = make_blobs(1500, 24, centers=6, random_state=0)
    extra = np.repeat(X[:n_groups], size, axis=0)
    extra += 5e-4 * np.random.default_rng(0).normal(size=extra.shape)
    assert adjusted_rand_score(y, engine().fit(np.vstack([X, extra])).labels_[:1500]) == 1


@each_engine
def test_many_small_tight_clusters_are_not_near_copies(engine):
    X, y = make_blobs(480, 8, centers=40, center_box=(-50, 50), random_state=0)
    assert adjusted_rand_score(y, engine().fit(X).labels_) > 0.9
