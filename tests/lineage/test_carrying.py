import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from scaleclust.lineage.carrying import Inheritance, carry_over
from scaleclust.lineage.cells import UNKNOWN
from scaleclust.lineage.changes import Clusters, changes
from scaleclust.lineage.matching import positions


def clusters(labels):
    labels = np.array(labels, np.int32)
    return Clusters(labels, *np.unique(labels[labels >= 0], return_counts=True))


def inheritance(labels, dissent=None, turnover=0.01):
    dissent = np.zeros(len(labels), np.uint8) if dissent is None else dissent
    return Inheritance(labels, None, np.ones(len(labels), bool), dissent, turnover)


@pytest.mark.parametrize("turnover", [0, 0.01])
def test_lasting_disagreement_is_conceded_in_step_with_the_turnover(turnover):
    # The fresh fit joins the first two clusters, splits the third, and moves the last border.
    labels = np.repeat(np.int32([0, 1, 2, 3, 4]), [300, 15, 300, 200, 185])
    fresh = np.repeat(np.int32([0, 1, 2, 3, 4]), [315, 285, 15, 210, 175])
    dissent, moved = None, []
    for _ in range(6):
        calm = np.zeros(labels.max() + 2, bool)
        carried = carry_over(
            inheritance(labels, dissent, turnover), fresh, lambda _, calm=calm: calm, None
        )
        labels, dissent = carried.labels, carried.dissent
        moved.append(np.count_nonzero(~carried.is_kept))
    assert moved == ([0, 0, 15, 15, 10, 0] if turnover else [0] * 6)
    assert (adjusted_rand_score(labels, fresh) == 1) == bool(turnover)


def test_doubtful_differences_change_nothing():
    inherited = np.repeat(np.int32([0, 1, 2, -1]), 100)
    fresh = np.repeat(np.int32([0, 1, 2, 2, 2, 2, 3, -1]), 50)
    carried = carry_over(inheritance(inherited), fresh, lambda _: np.zeros(4, bool), None)
    np.testing.assert_array_equal(carried.labels, inherited)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 6))
def test_the_count_is_as_asked(seed, n_earlier, n_clusters):
    rng = np.random.default_rng(seed)
    inherited = rng.integers(UNKNOWN, n_earlier, 40, np.int32)
    fresh = np.append(np.arange(n_clusters), rng.integers(-1, n_clusters, 40 - n_clusters))
    is_stirred = rng.random(n_earlier + 1) < 0.3
    carried = carry_over(
        Inheritance(
            inherited, None, rng.random(40) < 0.8, rng.integers(9, size=40, dtype=np.uint8), 1
        ),
        fresh.astype(np.int32),
        lambda _: is_stirred,
        n_clusters,
    )
    assert set(carried.labels) - {-1} == set(range(n_clusters))
    assert len(carried.earlier) == n_clusters


@given(st.lists(st.integers(0, 30)), st.lists(st.integers(0, 30), min_size=1))
def test_positions_find_equal_keys(known, wanted):
    found = positions(np.array(known, np.uint64), np.array(wanted, np.uint64))
    assert [known[at] if at >= 0 else None for at in found] == [
        k if k in known else None for k in wanted
    ]


def test_every_kind_of_change():
    before = clusters(np.repeat([0, 1, 1, 2, 3, 4], 10))
    after = clusters(np.repeat([7, 5, 6, 8, 8, 9], 10))
    earlier_row = np.append(np.arange(50), np.full(10, -1))
    found = changes(before, after, earlier_row, keeps_ids=False)
    assert (found["born"], found["gone"]) == ([9], [4])
    assert found["split"] == [{"from": 1, "into": [5, 6]}]
    assert found["merged"] == [{"from": [2, 3], "into": 8}]
    assert (found["shared_rows"], found["added_rows"], found["removed_rows"]) == (50, 10, 10)


def test_a_cluster_that_grows_by_a_trickle_is_born():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 8)) + 12 * np.eye(8)[rng.integers(3, size=4000)]
    model, born = sc.BayesianSpanningForest().fit(X), []
    for _ in range(12):
        X = np.concatenate([X, rng.standard_normal((5, 8)) + 12 * (np.eye(8)[0] + np.eye(8)[5])])
        model = sc.BayesianSpanningForest().fit(X, previous=model)
        born += model.changes_["born"] + [
            i for each in model.changes_["split"] for i in each["into"][1:]
        ]
    assert born == [3]
    assert set(model.labels_[4000:]) == {3}


def test_two_trees_are_compared_in_radii():
    X = np.random.default_rng(0).standard_normal((600, 3))
    first = sc.RobustSingleLinkage().fit(X, ids=np.arange(600))
    second = sc.RobustSingleLinkage().fit(2 * X[::-1], ids=np.arange(600)[::-1])
    expected = first.tree_.edges.weights.max()
    assert sc.compare(first, second)["merge_distortion"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 2, 1, 4], "Rows 0 and 2 have the same id, 1"),
        (["a", None, "b", "c"], "Row 1 has no id"),
        ([1, 2], "one for each of 4"),
    ],
)
def test_unsound_ids_are_refused(ids, message):
    with pytest.raises(sc.InputError, match=message):
        sc.GaussianMixture().fit(np.eye(4), ids=ids)
