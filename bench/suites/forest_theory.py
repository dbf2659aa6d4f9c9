"""The consistency theorem on the literal model, and how the confidence ranks errors."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix, roc_auc_score

import scaleclust as sc

SIZES = (6, 12, 24, 48, 96, 192)
TRIANGLE = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])


def _three_gaussians(n: int, side: float, n_columns: int, seed: int) -> tuple[np.ndarray, ...]:
    y = np.arange(n) % 3
    X = np.random.default_rng(seed).standard_normal((n, n_columns))
    X[:, :2] += side * TRIANGLE[y]
    return X, y


def _posterior_of_truth(n: int, side: float, seed: int) -> float:
    """The corollary's bandwidth with alpha = 1/4, and lambda = (K + 2)^-n."""
    X, y = _three_gaussians(n, side, 2, seed)
    sigma = np.sqrt((side**2) ** 0.25 * np.log(n) ** 0.75 / n)
    model = sc.SpanningForestPosterior(X, sigma=sigma, log_lambda=-n * np.log(5))
    return np.exp(model.log_posterior(y))


def _consistency() -> None:
    print("\nPosterior of the true partition, mean of 20 data sets")
    print(f"  {'n':<32}" + "".join(f"{n:>8}" for n in SIZES))
    for name, sides in (
        ("side 3 log n (conditions hold)", 3 * np.log(SIZES)),
        ("side 4 (conditions fail)", [4] * len(SIZES)),
    ):
        means = [
            np.mean([_posterior_of_truth(n, side, seed) for seed in range(20)])
            for n, side in zip(SIZES, sides, strict=True)
        ]
        print(f"  {name:<32}" + "".join(f"{mean:8.4f}" for mean in means))


def _confidence() -> None:
    print("\nConfidence on three overlapping Gaussians, 30,000 rows, K given")
    for n_columns in (2, 5, 20):
        for side in (3.5, 4, 5):
            X, y = _three_gaussians(30_000, side, n_columns, seed=100)
            model = sc.BayesianSpanningForest(n_clusters=3).fit(X)
            matched = linear_sum_assignment(-confusion_matrix(model.labels_, y))[1]
            is_right = matched[model.labels_] == y
            print(
                f"  {n_columns:>2} columns, side {side:<4} accuracy {is_right.mean():.3f}  "
                f"mean {model.confidence_.mean():.3f}  "
                f"AUROC {roc_auc_score(is_right, model.confidence_):.3f}"
            )


def report() -> None:
    _consistency()
    _confidence()
