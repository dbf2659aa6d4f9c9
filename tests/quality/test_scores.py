import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics

import scaleclust as sc
from scaleclust.quality.agreement import Overlaps
from scaleclust.quality.silhouette import silhouette

labels = st.sampled_from([-1, 0, 1, 2, 2_000_000_000])


@given(st.lists(st.tuples(labels, labels), min_size=1))
def test_agreement_is_scikit_learns(pairs):
    left, right = np.array(pairs, np.int32).T
    scores = Overlaps.of(left, right).scores()
    assert scores["ari"] == pytest.approx(metrics.adjusted_rand_score(left, right))
    assert scores["nmi"] == pytest.approx(
        metrics.normalized_mutual_info_score(left, right), abs=1e-9
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_silhouette_is_scikit_learns(blobs, metric, convert):
    X, y = blobs[0][:300], np.where(np.arange(300) < 20, -1, blobs[1][:300])
    expected = metrics.silhouette_score(X[20:], y[20:], metric=metric)
    assert silhouette(convert(X), y, metric) == pytest.approx(expected, abs=1e-4)


def test_exemplars_are_central(blobs):
    X, model = blobs[0], sc.GaussianMixture(n_clusters=3).fit(blobs[0])
    for cluster, rows in zip(model.cluster_ids_, model.exemplars_, strict=True):
        gaps = np.linalg.norm(X - X[model.labels_ == cluster].mean(axis=0), axis=1)
        assert gaps[rows].max() < np.quantile(gaps[model.labels_ == cluster], 0.15)


def test_gates(blobs):
    model = sc.GaussianMixture(n_clusters=1).fit(blobs[0])
    assert model.judge(max_churn=0, min_recall=1) == []
    assert model.judge(min_clusters=2, min_silhouette=0) == [
        "silhouette cannot be measured, and min_silhouette is 0",
        "clusters is 1, and min_clusters is 2",
    ]
    with pytest.raises(sc.InputError, match="failed a gate"):
        sc.GaussianMixture().fit(blobs[0], previous=model)
    with pytest.raises(sc.ParameterError, match="max_chrun is not a known"):
        model.judge(max_chrun=0.1)
    with pytest.raises(sc.ParameterError, match="need the truth"):
        model.judge(min_ari=0.5)
