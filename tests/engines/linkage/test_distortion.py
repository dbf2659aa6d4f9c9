"""Merge distortion, and the stopping rule that rests on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import scaleclust as sc
from scaleclust.engines.linkage.sampling import wide_radii
from scaleclust.neighbors.metrics import Space
from scaleclust.runtime import Runtime
from tests.oracles.linkage import distortion, heights_of


def tree_of(X, **parameters):
    return sc.RobustSingleLinkage(**parameters).fit(X).tree_


def two_modes(n_rows):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n_rows, 2)) + np.outer(rng.integers(2, size=n_rows), [4, 0])


@given(
    seed=st.integers(0, 10**6),
    levels=st.sampled_from([3, 10, 10**4]),
    units=st.sampled_from(["density", "radius"]),
    n_shared=st.none() | st.integers(1, 30),
)
def test_equals_brute_force(seed, levels, units, n_shared):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(30, 120, 2) if n_shared else (80, 80)
    a, b = (
        tree_of(rng.integers(levels, size=(n, 2)), min_samples=rng.integers(1, 9)) for n in sizes
    )
    shared = tuple(rng.permutation(n)[:n_shared] if n_shared else np.arange(n) for n in sizes)
    found = sc.merge_distortion(a, b, units, rows=shared if n_shared else None)
    assert found == pytest.approx(distortion(a, b, units, shared), rel=1e-5)
    assert found == sc.merge_distortion(b, a, units, rows=shared[::-1])
    assert sc.merge_distortion(a, a, units) == 0


def test_merge_heights_of_any_pairs():
    tree = tree_of(np.round(two_modes(200)))
    rows = np.arange(200)
    np.testing.assert_array_equal(tree.merge_heights(rows[:, None], rows), heights_of(tree))


def test_finite_with_copies_in_768_columns():
    X = 50 * np.random.default_rng(0).standard_normal((300, 768))
    X[:40] = X[0]
    assert 0 < sc.merge_distortion(tree_of(X, min_samples=5), tree_of(X, min_samples=9)) <= 1


def test_what_cannot_be_compared():
    X = two_modes(60)
    a, b = tree_of(X), tree_of(X[:50])
    with pytest.raises(sc.InputError, match="60 and 50 rows"):
        sc.merge_distortion(a, b)
    with pytest.raises(sc.ParameterError, match="from 0 to 49"):
        sc.merge_distortion(a, b, rows=([0, 55], [0, 55]))
    with pytest.raises(sc.ParameterError, match="equally long"):
        sc.merge_distortion(a, b, rows=([0, 1], [0]))
    with pytest.raises(sc.ParameterError, match="density or radius"):
        sc.merge_distortion(a, a, "miles")
    with pytest.raises(sc.InputError, match="2 and in 1 columns"):
        sc.merge_distortion(a, tree_of(X[:, :1]))
    with pytest.raises(sc.InputError, match="not a cluster tree"):
        sc.merge_distortion(a, a.to_linkage())


def test_a_large_ks_radius_from_subsamples():
    X, space = two_modes(6000), Space("euclidean", np.empty(0), 1.0)
    with Runtime.start("linkage") as runtime:
        radii = wide_radii(runtime, X, np.arange(500), space, 300)
    assert np.median(np.abs(radii / KDTree(X).query(X[:500], 300)[0][:, -1] - 1)) < 0.02


def test_sampling_stops_once_two_steps_agree(to_zarr, client):
    X = two_modes(40_000)
    result = sc.sample_until_stable(to_zarr(X[np.argsort(X[:, 0])]), 0.25, first_rows=125)
    sizes, ks, changes = np.transpose(result.curve)
    assert result.converged
    assert max(changes[-2:]) <= 0.25 < changes[-3]
    np.testing.assert_array_equal(sizes, 250 * 2 ** np.arange(len(sizes)))
    assert (np.diff(ks) > 0).all()
    assert len(np.unique(result.rows)) == result.tree.n_rows == sizes[-1] < 20_000
    assert 0.4 < np.mean(result.rows < 20_000) < 0.6


def test_running_out_of_rows_is_reported():
    with pytest.warns(sc.ScaleclustWarning, match="not settled within 0.01 by 400 rows"):
        assert not sc.sample_until_stable(two_modes(500), 0.01, first_rows=100).converged
    with pytest.raises(sc.InputError, match="Lower first_rows"):
        sc.sample_until_stable(two_modes(500))
