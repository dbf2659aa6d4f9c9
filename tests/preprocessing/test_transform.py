import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

import scaleclust as sc
from scaleclust.core.arrays import stack
from scaleclust.preprocessing.fitting import fit_transform
from scaleclust.preprocessing.parameters import PreprocessingParameters
from scaleclust.runtime import Runtime, load_rows


def transformed(X, **steps):
    with Runtime.start("test") as runtime:
        rows = load_rows(runtime, X)
        transform = fit_transform(runtime, rows, PreprocessingParameters(**steps))
        return stack(transform.applied(runtime, rows).blocks), transform


def low_rank(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n_rows, 4)) * [8, 5, 3, 2]) @ rng.standard_normal((4, n_columns))
    return (X + 3 + rng.standard_normal(X.shape)) * (rng.random(X.shape) < 0.7)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(9000, 12), (600, 1100)], ids=["exact", "iterated"])
def test_all_steps_are_scikit_learns(shape, convert):
    X = low_rank(*shape)
    pca = PCA(3, svd_solver="full")
    expected = pca.fit_transform(StandardScaler().fit_transform(normalize(X)))
    found, transform = transformed(convert(X), normalize=True, standardize=True, pca=3)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert transform.steps[-1]["explained_variance"] == pytest.approx(
        pca.explained_variance_ratio_.sum()
    )


def test_standardising_far_from_the_origin_and_constant_columns():
    X = np.c_[1e9 + np.random.default_rng(0).standard_normal(9000), np.full(9000, 0.1)]
    found = transformed(X, standardize=True)[0]
    np.testing.assert_allclose(found.std(axis=0), [1, 0], atol=1e-6)


def test_sparse_rows_stay_sparse():
    X = sparse.csr_array(low_rank(500, 12))
    found = transformed(X, standardize=True)[0]
    assert found.nnz == X.nnz
    np.testing.assert_allclose(found.toarray().std(axis=0), 1)


def test_workers_give_the_bits_of_threads(to_zarr, on_workers):
    X = low_rank(9000, 12).astype(np.float32)
    with on_workers():
        found = transformed(to_zarr(X), standardize=True, pca=3)[0]
    np.testing.assert_array_equal(found, transformed(X, standardize=True, pca=3)[0])


def test_a_graph_serves_only_the_same_preprocessing(blobs):
    X = blobs[0][:1000]
    graph = sc.knn_graph(X, pca=3)
    expected = sc.BayesianSpanningForest(pca=3).fit(X).labels_
    np.testing.assert_array_equal(
        sc.BayesianSpanningForest(pca=3).fit(X, graph=graph).labels_, expected
    )
    with pytest.raises(sc.InputError, match="preprocessing"):
        sc.BayesianSpanningForest().fit(X, graph=graph)
    with pytest.raises(sc.ParameterError, match="pca is 7"):
        sc.BayesianSpanningForest(pca=7).fit(X)
