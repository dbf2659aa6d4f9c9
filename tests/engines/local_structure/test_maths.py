"""The kernels against slow oracles."""

import math

import numpy as np
import pytest
from scipy import sparse, special, stats

from scaleclust.engines.local_structure.coverage import ErrorCurve, covered
from scaleclust.engines.local_structure.descriptor import Descriptor
from scaleclust.engines.local_structure.kernels import LANES, TABLE_UNIT, Coupling, softmax
from scaleclust.engines.local_structure.likelihood import fit_likelihood
from scaleclust.engines.local_structure.propagation import Prior, Schedule, infer
from scaleclust.engines.local_structure.shape_kernels import tile_purities, weigh
from scaleclust.engines.local_structure.structure import Calibration
from tests.oracles import local_structure as oracle

STAR = [[0, 1, 2, 3], [3, 4, 5, 6], [3, 7, 8, 9]]
CHAIN = [[0, 1, 2, 3], [4, 5, 3, 6], [7, 8, 9, 6]]


def propagate(members, table, prior, n_outliers, mismatch, null_weight):
    """`table` is (neighbourhoods, classes, subsets), in fixed point."""
    tiled = np.zeros((1, *table.shape[1:], LANES), np.uint16)
    tiled[0, :, :, : len(table)] = table.transpose(1, 2, 0)
    left_out = Descriptor(len(members[0]), n_outliers, 2, False).left_out
    schedule = Schedule(Coupling(left_out, mismatch, null_weight), 20, 1e-7)
    return infer(np.array(members, np.int32), tiled, prior, schedule)[0]


@pytest.mark.parametrize("members", [STAR, CHAIN])
@pytest.mark.parametrize("n_outliers", [0, 1, 2, 3])
@pytest.mark.parametrize("mismatch", [0.05, 0.4])
def test_beliefs_are_exact_on_trees(members, n_outliers, mismatch):
    rng = np.random.default_rng(n_outliers)
    table = (rng.random((3, 3, math.comb(4, n_outliers))) ** 3 * TABLE_UNIT).astype(np.uint16)
    prior = Prior(rng.integers(-1, 3, 10, np.int32), 3 * rng.random(10, np.float32))
    prior = prior.clamped(np.array([2] + [-1] * 9, np.int32))
    priors = special.softmax(prior.logs(3).astype(float), axis=1)

    exact = oracle.marginals(members, table / TABLE_UNIT, priors, n_outliers, mismatch, 0.01)

    found = propagate(members, table, prior, n_outliers, mismatch, 0.01)
    np.testing.assert_allclose(found, exact, atol=2e-6)
    assert abs(exact - priors).max() > 0.01


@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_a_shared_point_gives_the_compatibility(n_classes):
    """Two neighbourhoods that claim a point for different classes lose a factor of rho."""
    eps = 0.3
    rho = (2 * eps + (n_classes - 2) * eps**2) / (1 + (n_classes - 1) * eps**2)
    # The first is sure of class 0. The second is torn between 0 and 1, and alone holds point 2.
    table = np.zeros((2, n_classes, 1), np.uint16)
    table[0, 0] = table[1, :2] = TABLE_UNIT
    nothing = Prior.given(np.full(3, -1, np.int32))

    beliefs = propagate([[0, 1], [1, 2]], table, nothing, 0, eps, 0.0)[2]

    assert beliefs[1] / beliefs[0] == pytest.approx((eps + rho) / (1 + eps * rho), rel=1e-5)


@pytest.mark.parametrize(("size", "n_outliers", "n_columns"), [(10, 2, 3), (7, 1, 2), (5, 0, 1)])
def test_features_match_the_coordinates(size, n_outliers, n_columns):
    rng = np.random.default_rng(0)
    rows = (np.arange(size)[:, None] * (n_columns < 3) + 3 * rng.random((size, n_columns))).astype(
        np.float32
    )
    descriptor, members = (
        Descriptor(size, n_outliers, n_columns, False),
        np.arange(size, dtype="i4"),
    )
    squared = descriptor.squared_distances(rows, members[None])

    (found,) = descriptor.tiles(squared, 5.0)

    expected = [oracle.features(5.0 * np.delete(rows, out, 0)) for out in descriptor.left_out]
    np.testing.assert_allclose(found[:, :, 0].T, expected, atol=0.02)
    from_sparse = descriptor.squared_distances(sparse.csr_array(rows), members[None])
    np.testing.assert_allclose(from_sparse, squared, rtol=1e-5)


def test_purity_follows_bayes_rule():
    rng, means, counts = (
        np.random.default_rng(0),
        [[0, 0], [2, 0], [1, 2]],
        [20_000, 40_000, 20_000],
    )
    tags = np.repeat(np.arange(3), counts)
    features = (np.array(means)[tags] + rng.standard_normal((len(tags), 2))).T.astype(np.float32)
    likelihood = fit_likelihood(features, np.eye(3, dtype=np.float32)[:, tags])
    queries = rng.uniform(0, 2, (2, 1, LANES)).astype(np.float32)

    purities = tile_purities(queries, likelihood)

    joint = [
        n * stats.multivariate_normal(m).pdf(queries[:, 0].T)
        for m, n in zip(means, counts, strict=True)
    ]
    np.testing.assert_allclose(purities[:, 0], (joint / np.sum(joint, axis=0))[:2], atol=0.03)
    table, gains = np.empty(purities.shape, np.uint16), np.float32([1, 0.7])
    weigh(purities, gains, 2.5, table)
    np.testing.assert_allclose(
        table, (purities * gains[:, None, None]) ** 2.5 * TABLE_UNIT, atol=0.6
    )


def test_softmax_is_accurate_over_its_range():
    scores = np.random.default_rng(0).uniform(-25, 25, (1000, 4)).astype(np.float32)
    np.testing.assert_allclose(softmax(scores), special.softmax(scores.astype(float), 1), rtol=1e-5)


def test_calibration_undoes_overconfidence_and_bias():
    rng = np.random.default_rng(0)
    scores = 2 * rng.standard_normal((20_000, 3), np.float32)
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    distorted = softmax(3 * scores + np.float32([2, 0, -1]))
    calibration = Calibration.fit(distorted, labels, with_bias=True)
    np.testing.assert_allclose(calibration(distorted), softmax(scores), atol=0.03)


def test_error_curve_and_coverage_by_hand():
    confidence, wrong = np.array([0.6, 0.9, 0.7, 0.7]), np.array([True, False, False, True])
    curve = ErrorCurve.of(confidence, wrong)
    np.testing.assert_allclose(
        curve, [[0.25, 0.5, 0.75, 1], [0, 0, 1 / 3, 0.5], [0.9, 0.7, 0.7, 0.6]]
    )
    assert covered(np.arange(4), confidence, 0.5).tolist() == [-1, 1, 2, -1]
