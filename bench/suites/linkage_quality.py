"""Robust single linkage: its default clusters, its approximate tree, and its convergence."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

import scaleclust as sc
from bench import data, real_suite
from scaleclust.engines.linkage.tree import ClusterTree

_ROWS = 20_000
_MODE = 2.0
"""The known density is an even mixture of two unit Gaussians at (-2, 0) and (2, 0)."""


def report() -> None:
    approximation()
    convergence()
    default_clusters()


def _four_sets() -> Iterator[tuple[str, np.ndarray]]:
    yield "20 blobs, 2 columns", data.blobs(_ROWS, 2, 20, 50).X
    yield "20 blobs, 10 columns", (X := data.blobs(_ROWS, 10, 20).X)
    noise = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (_ROWS // 50, 10))
    yield "the same with 2% noise", np.concatenate([X[len(noise) :], noise], dtype=np.float32)
    yield "Fashion-MNIST PCA-50", data.fashion_pca().X[:_ROWS]


def approximation() -> None:
    print(f"\nThe approximate tree against the exact one, {_ROWS:,} rows, worst of 5 seeds")
    print("  (targets: error at most 5% of the top height, ARI at least 0.98)")
    for name, X in _four_sets():
        for alpha in (1, 2**0.5):
            settings = {"min_samples": 11, "alpha": alpha, "min_cluster_size": _ROWS // 200}
            exact = sc.RobustSingleLinkage(exact=True, **settings).fit(X)
            rough = [
                sc.RobustSingleLinkage(exact=False, random_state=seed, **settings).fit(X)
                for seed in range(5)
            ]
            error = max(sc.merge_distortion(exact, model, "radius") for model in rough)
            score = min(adjusted_rand_score(exact.labels_, model.labels_) for model in rough)
            recall = min(model.diagnostics_["graph"]["recall"] for model in rough)
            print(
                f"  {name:<24} alpha {alpha:.2f}  error {error / exact.tree_.edges.weights[-1]:.1%}"
                f"  ARI {score:.3f}  recall {recall:.3f}"
            )


def _density(X: np.ndarray) -> np.ndarray:
    return sum(np.exp(-np.square(X - [x, 0]).sum(axis=1) / 2) for x in (-_MODE, _MODE)) / 4 / np.pi


def distortion_from_truth(tree: ClusterTree, X: np.ndarray) -> float:
    """Return the merge distortion from the known density's own tree, as a share of its peak.

    There, two rows merge at the lesser of their densities, or at the saddle if it lies between
    them. The greatest gap is at neighbours in one of the two dendrograms.
    """
    density, side = _density(X), np.sign(X[:, 0])
    saddle, peak = _density(np.array([[0, 0], [_MODE, 0]]))
    orders = (
        np.argsort(tree.leaf_order[0][tree.node_of_row]),
        np.lexsort((-density, np.where(density > saddle, side, 2))),
    )
    first = np.concatenate([np.arange(len(X)), *(order[:-1] for order in orders)])
    second = np.concatenate([np.arange(len(X)), *(order[1:] for order in orders)])
    true = np.minimum(density[first], density[second])
    true = np.where(side[first] == side[second], true, np.minimum(true, saddle))
    estimate = tree.min_samples / (len(X) * np.pi * tree.merge_heights(first, second) ** 2)
    return float(np.abs(estimate - true).max() / peak)


def convergence() -> None:
    print("\nMerge distortion on two Gaussians, as a share of the peak")
    print(f"  {'rows':>8}{'k':>6}{'to previous':>13}{'to truth':>10}{'to truth, k = 10':>18}")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((64_000, 2)) + np.outer(rng.choice([-1, 1], 64_000), [_MODE, 0])
    for size in (2000, 4000, 8000, 16_000, 32_000, 64_000):
        with warnings.catch_warnings(action="ignore", category=sc.ScaleclustWarning):
            result = sc.sample_until_stable(X[:size], first_rows=size // 2)
        fixed = sc.RobustSingleLinkage(min_samples=10, alpha=2**0.5).fit(X[:size]).tree_
        print(
            f"  {size:>8,}{result.tree.min_samples:>6}{result.curve[-1].distortion:>13.2f}"
            f"{distortion_from_truth(result.tree, X[result.rows]):>10.2f}"
            f"{distortion_from_truth(fixed, X[:size]):>18.2f}"
        )


def default_clusters() -> None:
    print(
        f"\nLinkage with assign_noise: ARI, as the mean of {real_suite.ORDERS} orders of the rows"
    )
    engine = partial(sc.RobustSingleLinkage, assign_noise=True)
    real_suite.report_suite(engine)
    real_suite.report_robustness(engine)
    real_suite.report_clouds(engine)
