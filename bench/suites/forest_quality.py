"""The forest's default clusters on labelled data, as the mean ARI over row orders."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits

import scaleclust as sc
from bench import data
from bench.harness import agreement

ORDERS = 3
DRAWS = 12

Labelled = tuple[Any, np.ndarray]


def _scores(X: Any, y: np.ndarray, orders: int = ORDERS, metric: str = "euclidean") -> np.ndarray:
    """Return, for each row order, the ARI with no K, the K found, and the ARI with the true K."""
    lines = []
    for seed in range(orders):
        order = np.random.default_rng(seed).permutation(len(y))
        model = sc.BayesianSpanningForest(metric=metric).fit(X[order])
        given = model.cut(len(np.unique(y[y >= 0])))
        ari, ari_given = (agreement(y[order], m.labels_) for m in (model, given))
        lines.append([ari, model.n_clusters_, ari_given])
    return np.array(lines)


def _real_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "digits", *load_digits(return_X_y=True)
    yield "Fashion PCA-50", data.fashion_pca().X, np.asarray(data.fashion_pca().y)
    for name, file in (("banking77", "banking77_minilm"), ("PBMC", "pbmc68k_reduced_pca")):
        arrays = np.load(data.labelled_file(f"{file}.npz"))
        yield name, arrays["X"], arrays["y"]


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
        ari, _, given = np.mean([_scores(X, y, 1, metric)[0] for X, y in sets], axis=0)
        print(f"  generated, {name:<12} no K {ari:.3f}   K given {given:.3f}")


def report() -> None:
    print(
        "\nForest quality: ARI with no K (median and least of 5 orders, mean of 3), K, ARI given K"
    )
    for name, X, y in _real_sets():
        ari, found, given = _scores(X, y, 5).T
        print(
            f"  {name:<16}{np.median(ari):7.3f}{ari.min():7.3f}{ari[:ORDERS].mean():7.3f}"
            f"{found.min():5.0f} to {found.max():<5.0f}{given[:ORDERS].mean():7.3f}"
        )
    means = np.array([_scores(X, y).mean(axis=0) for X, y in data.battery().values()])
    for name, part in (("tuned on", means[0::2]), ("held out", means[1::2]), ("all 44", means)):
        print(
            f"  battery, {name:<10} no K {part[:, 0].mean():.3f}   K given {part[:, 2].mean():.3f}"
        )
    _generated()
