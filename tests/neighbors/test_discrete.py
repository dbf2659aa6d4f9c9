"""Hamming, Jaccard and Dice take bits, codes and counts, and refuse what only looks like them."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import scaleclust as sc

METRICS = ["hamming", "jaccard", "dice"]
PACKINGS = {
    "uint8": lambda packed: packed,
    "less 128": lambda packed: (packed.astype(int) - 128).astype(np.int8),
    "int8": lambda packed: packed.view(np.int8),
    "from a table": lambda packed: packed.astype(np.int64),
    "sparse": sparse.csr_array,
    "uint16": lambda packed: packed.view(np.uint16),
    "int32": lambda packed: packed.view(np.int32),
    "uint64": lambda packed: packed.view(np.uint64),
    "int64": lambda packed: packed.view(np.int64),
}


def bits(density=0.5):
    rng = np.random.default_rng(0)
    kinds = rng.random((4, 256)) < density
    return kinds[np.arange(300) % 4] ^ (rng.random((300, 256)) < density / 10)


@pytest.mark.parametrize("density", [0.5, 0.1])
@pytest.mark.parametrize("packing", PACKINGS)
def test_packed_bits_are_refused(packing, density):
    X = PACKINGS[packing](np.packbits(bits(density), axis=1))
    for metric in METRICS:
        with pytest.raises(sc.InputError, match=r"packed.*np\.unpackbits"):
            sc.knn_graph(X, metric=metric)


@pytest.mark.parametrize(
    "estimator",
    [sc.BayesianSpanningForest, sc.RobustSingleLinkage, sc.ContextualSBM, sc.LocalStructure],
)
def test_every_engine_refuses_them_in_fit_and_predict(estimator):
    packed, model = np.packbits(bits(), axis=1), estimator(n_clusters=4, metric="hamming")
    with pytest.raises(sc.InputError, match="unpackbits"):
        model.fit(packed)
    model.fit(bits()[:, :32])
    with pytest.raises(sc.InputError, match="unpackbits"):
        model.predict(packed)


@pytest.mark.parametrize("metric", METRICS)
def test_continuous_values_are_refused(metric):
    X = np.random.default_rng(0).normal(size=(300, 20))
    with pytest.raises(sc.InputError, match="X > 0"):
        sc.knn_graph(X, metric=metric)


def test_sparse_weights_have_a_jaccard_distance_but_no_hamming():
    X = sparse.csr_array(bits(0.05) * np.random.default_rng(0).random((300, 256)))
    sc.knn_graph(X, metric="jaccard")
    with pytest.raises(sc.InputError, match="X != 0"):
        sc.knn_graph(X, metric="hamming")


def test_bits_codes_and_counts_are_taken():
    rng, shape = np.random.default_rng(0), (300, 40)
    codes = rng.integers(12, size=shape)
    for X in (bits(), 2 * bits() - 1, 255 * bits(), codes, codes - 6, codes / 2):
        sc.knn_graph(X, metric="hamming")
    counts = (
        rng.poisson(2, shape),
        np.minimum(rng.negative_binomial(0.3, 0.02, shape), 255),
        rng.integers(256, size=shape) * (rng.random(shape) < 0.3),
        np.rint(load_digits().data[:300] * 255 / 16),
    )
    for X in counts:
        expected = sc.knn_graph(X != 0, metric="jaccard").distances
        np.testing.assert_array_equal(sc.knn_graph(X, metric="jaccard").distances, expected)


@pytest.mark.parametrize("word", ["u8", "i8", "u4", "i4"])
@pytest.mark.parametrize("noise", [0.01, 0.03, 0.08])
def test_one_column_of_clustered_hashes_is_refused(word, noise):
    for seed in range(10):
        rng, width = np.random.default_rng(seed), 8 * int(word[1])
        centres = rng.random((2 + seed % 3, width)) < 0.5
        hashes = centres[np.arange(300) % len(centres)] ^ (rng.random((300, width)) < noise)
        with pytest.raises(sc.InputError, match=r"np\.unpackbits"):
            sc.knn_graph(np.packbits(hashes, axis=1).view(word), metric="hamming")


def test_large_codes_are_taken():
    codes = np.random.default_rng(0).integers(40, size=(300, 10))
    for X in (codes + 10**6, codes * 2**20, codes * 10**5):
        sc.knn_graph(X, metric="hamming")
