"""The forest's default clusters on labelled data, as the mean ARI over row orders."""

from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits

import scaleclust as sc
from bench import data
from bench.harness import agreement

ORDERS = 3


def _scores(X: np.ndarray, y: np.ndarray, orders: int = ORDERS) -> np.ndarray:
    """Return, for each row order, the ARI with no K, the K found, and the ARI with the true K."""
    lines = []
    for seed in range(orders):
        order = np.random.default_rng(seed).permutation(len(y))
        model = sc.BayesianSpanningForest().fit(X[order])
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
