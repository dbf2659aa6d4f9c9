"""The forest's default clusters on labelled data, as the mean ARI over row orders."""

from typing import Any

import numpy as np
from scipy import sparse

import scaleclust as sc
from bench import data, real_suite

DRAWS = 12

Labelled = tuple[Any, np.ndarray]


def _classes(rng: np.random.Generator, n_classes: int, fewest: int, most: int) -> np.ndarray:
    sizes = np.exp(rng.uniform(np.log(fewest), np.log(most), n_classes))
    return np.repeat(np.arange(n_classes), sizes.astype(int))


def _embeddings(rng: np.random.Generator) -> Labelled:
    """Topics of 30 to 300 rows within themes, in 64 columns, at lengths that mean nothing."""
    n_topics = int(rng.integers(10, 60))
    y = _classes(rng, n_topics, 30, 300)
    themes = rng.uniform(0.3, 0.9) * rng.standard_normal((n_topics // 5, 64))
    topics = rng.choice(themes, n_topics) + 0.7 * rng.standard_normal((n_topics, 64))
    X = topics[y] + rng.uniform(1, 1.5) * rng.standard_normal((len(y), 64))
    return X * rng.lognormal(size=(len(y), 1)), y


def _unequal(rng: np.random.Generator) -> Labelled:
    """One unit Gaussian of 4,000 rows, and six of 40 that lie 4.5 to 6.5 from it."""
    n_columns = int(rng.integers(6, 30))
    y = np.repeat(np.arange(7), [4000] + [40] * 6)
    centres = np.vstack([np.zeros(n_columns), np.eye(6, n_columns)]) * rng.uniform(4.5, 6.5)
    return centres[y] + rng.standard_normal((len(y), n_columns)), y


def _duplicates(rng: np.random.Generator) -> Labelled:
    """Gaussians whose rows are each repeated up to 200 times, by Zipf's law."""
    n_classes, n_columns = int(rng.integers(3, 12)), int(rng.integers(3, 10))
    y = _classes(rng, n_classes, 100, 400)
    X = rng.uniform(-5, 5, (n_classes, n_columns))[y] + rng.standard_normal((len(y), n_columns))
    rows = np.repeat(np.arange(len(y)), np.minimum(rng.zipf(2, len(y)), 200))
    return X[rows], y[rows]


def _word_counts(rng: np.random.Generator) -> Labelled:
    """TF-IDF of about 80 words a row, of which a fifth to a third come from the row's topic."""
    n_topics, n_words = int(rng.integers(3, 15)), 2000
    y = _classes(rng, n_topics, 80, 300)
    common = 1 / np.arange(5, n_words + 5)
    topics, share = rng.dirichlet(np.full(n_words, 0.03), n_topics), rng.uniform(0.2, 0.33)
    counts = rng.poisson(80 * (share * topics[y] + (1 - share) * common / common.sum()))
    return sparse.csr_array(np.log1p(counts) * np.log(len(y) / (1 + (counts > 0).sum(axis=0)))), y


def _generated() -> None:
    for name, draw, metric in (
        ("embeddings", _embeddings, "cosine"),
        ("sizes 100:1", _unequal, "euclidean"),
        ("duplicates", _duplicates, "euclidean"),
        ("word counts", _word_counts, "cosine"),
    ):
        sets = (draw(np.random.default_rng(seed)) for seed in range(DRAWS))
        found = [
            real_suite.scores(sc.BayesianSpanningForest, real_suite.RealSet(name, X, y, metric), 1)
            for X, y in sets
        ]
        no_k, _, best_level, k_given, _ = np.mean(found, axis=0)
        print(f"  generated, {name:<12} no K {no_k:.3f}  levels {best_level:.3f}  K {k_given:.3f}")


def _dictionary() -> None:
    if (path := data.labelled_file("dictionary.npz")).exists():
        model = sc.BayesianSpanningForest(metric="cosine").fit(np.load(path)["X"][:80_000])
        print(f"  80,000 dictionary sentences: levels of {model.diagnostics_['levels']} clusters")
        print(f"  the default is {model.n_clusters_}")


def report() -> None:
    print(f"\nForest quality: ARI, as the mean of {real_suite.ORDERS} orders of the rows")
    real_suite.report_suite(sc.BayesianSpanningForest)
    real_suite.report_robustness(sc.BayesianSpanningForest)
    real_suite.report_clouds(sc.BayesianSpanningForest)
    _generated()
    _dictionary()
