"""The Gaussian mixture against scikit-learn and R's mclust, and on 100 million rows."""

import shutil
import subprocess
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets, mixture

import scaleclust as sc
from bench import data
from bench.cluster import temporary_folder, workers
from bench.harness import OURS, Comparison, agreement, cluster_quality
from bench.suites.mixture_data import ellipsoids, yeast
from scaleclust.engines.mixture.models import CODES

ITERATIONS = 20
MCLUST_ITERATIONS = 10
SOURCE_MODELS = ("EII", "VII", "VVI", "EEE", "VVV")


def _rough_start(dataset: data.Dataset) -> np.ndarray:
    """The true classes with half of the rows relabelled at random, so that EM has work to do."""
    rng, y = np.random.default_rng(0), np.asarray(dataset.y, np.int32)
    return np.where(rng.random(len(y)) < 0.5, y, rng.permutation(y))


def _our_iterations(kind: str, count: int, dataset: data.Dataset) -> Callable[[], float]:
    X, start = dataset.X, _rough_start(dataset)
    model = sc.GaussianMixture(covariance_type=kind, tol=0, max_iter=count)
    return lambda: model.fit(X, init_labels=start).log_likelihood_ / len(X)


def _sklearn_iterations(kind: str, dataset: data.Dataset) -> Callable[[], float]:
    X, start = dataset.X, _rough_start(dataset)
    parts = [X[start == label] for label in range(start.max() + 1)]
    precisions = [
        1 / part.var(axis=0) if kind == "diag" else np.linalg.inv(np.cov(part.T, bias=True))
        for part in parts
    ]
    model = mixture.GaussianMixture(
        len(parts),
        covariance_type=kind,
        tol=0,
        max_iter=ITERATIONS,
        weights_init=np.bincount(start) / len(X),
        means_init=np.array([part.mean(axis=0) for part in parts]),
        precisions_init=np.array(precisions),
    )
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")
    return lambda: float(model.fit(X).lower_bound_)


def _in_r(X: np.ndarray, script: str, start: np.ndarray | None = None) -> Callable[[], list[str]]:
    """Return a call that runs a script on `X` and `start`, and gives the words that it prints."""
    if not shutil.which("Rscript"):
        raise data.MissingDataError("install R and mclust (Debian: r-cran-mclust)")
    folder = Path(temporary_folder())
    X.astype(np.float64).tofile(folder / "X")
    (np.empty(0) if start is None else start).astype(np.int32).tofile(folder / "start")
    prelude = (
        "suppressMessages(library(mclust)); set.seed(0); options(digits = 12); "
        f"X <- matrix(readBin('X', 'double', {X.size}), ncol = {X.shape[1]}, byrow = TRUE); "
        f"start <- readBin('start', 'integer', {len(X)}); "
    )
    command = ["Rscript", "-e", prelude + script]
    return lambda: subprocess.check_output(command, cwd=folder, text=True).split()


def _mclust_iterations(dataset: data.Dataset) -> Callable[[], float]:
    control = f"emControl(tol = 0, itmax = {MCLUST_ITERATIONS})"
    script = f"cat(meVVV(X, unmap(start), control = {control}, warn = FALSE)$loglik)"
    run = _in_r(dataset.X, script, _rough_start(dataset))
    return lambda: float(run()[0]) / len(dataset.y)


def _mclust_search(X: np.ndarray) -> Callable[[], tuple[str, float, np.ndarray]]:
    run = _in_r(X, "m <- Mclust(X, verbose = FALSE); cat(m$modelName, m$bic, m$classification)")

    def search() -> tuple[str, float, np.ndarray]:
        code, bic, *labels = run()
        return code, float(bic), np.array(labels, np.int32)

    return search


def _our_search(X: np.ndarray) -> Callable[[], tuple[str, float, np.ndarray]]:
    def search() -> tuple[str, float, np.ndarray]:
        model = sc.GaussianMixture().fit(X)
        return model.covariance_type_, model.bic_, model.labels_

    return search


def _search_quality(dataset: data.Dataset, found: Any) -> dict[str, float]:
    code, bic, labels = found
    return cluster_quality(dataset, labels) | {"is VVV": code == "VVV", "BIC/n": bic / len(labels)}


def _log_likelihood(_dataset: data.Dataset, per_row: float) -> dict[str, float]:
    return {"log L / n": per_row}


def _against_sklearn(
    title: str, dataset: Callable[[], data.Dataset], kind: str, target: float
) -> Comparison:
    return Comparison(
        f"{ITERATIONS} iterations, {kind}, {title}",
        dataset,
        {
            OURS: partial(_our_iterations, kind, ITERATIONS),
            "scikit-learn": partial(_sklearn_iterations, kind),
        },
        _log_likelihood,
        {"scikit-learn": target},
        repeats=1,
        warm_rows=8000,
    )


def _from_zarr(dataset: data.Dataset) -> Callable[[], Any]:
    workers(2, "1GB")
    return lambda: sc.GaussianMixture(n_clusters=20, covariance_type="full").fit(dataset.path)


def _pass_quality(dataset: data.Dataset, model: Any) -> dict[str, float]:
    em, head = model.timings_["em"], slice(10**6)
    return {
        "ARI": agreement(dataset.y[head], np.asarray(model.labels_[head])),
        "passes": em["rows"] / len(dataset.y),
        "M rows/s per pass (target 5)": em["rows"] / em["seconds"] / 1e6,
    } | {f"{stage} s": totals["seconds"] for stage, totals in model.timings_.items()}


COMPARISONS = [
    *(
        _against_sklearn(
            f"{n:,} x {d}, K = {count}, {dtype}", partial(ellipsoids, n, d, count, dtype), *rest
        )
        for n, d, count, *rest in [
            (500_000, 4, 8, "full", 8),
            (200_000, 16, 20, "full", 8),
            (200_000, 32, 50, "diag", 4),
            (70_000, 50, 10, "full", 2),
            (30_000, 128, 10, "full", 2),
        ]
        for dtype in ("float32", "float64")
    ),
    _against_sklearn(
        "30,000 x 128, K = 10, float32, all clusters overlapping",
        partial(data.blobs, 30_000, 128, 10, 0.01),
        "full",
        2,
    ),
    Comparison(
        f"{MCLUST_ITERATIONS} iterations of mclust's VVV, 100,000 x 16, K = 20",
        partial(ellipsoids, 100_000, 16, 20, "float64"),
        {OURS: partial(_our_iterations, "VVV", MCLUST_ITERATIONS), "mclust": _mclust_iterations},
        _log_likelihood,
        {"mclust": 20},
        repeats=1,
        warm_rows=5000,
    ),
    Comparison(
        "The automatic search, 100,000 x 16, 8 VVV clusters",
        partial(ellipsoids, 100_000, 16, 8, "float64"),
        {OURS: lambda d: _our_search(d.X), "Mclust": lambda d: _mclust_search(d.X)},
        _search_quality,
        {"Mclust": 30},
        repeats=1,
        warm_rows=300,
    ),
    Comparison(
        "100M x 16 float32 from Zarr, K = 20, full, two workers of 1 GB",
        partial(ellipsoids, 100_000_000, 16, 20, "float32"),
        {OURS: _from_zarr},
        _pass_quality,
        repeats=1,
        warm_rows=20_000,
    ),
]


def report() -> None:
    y = np.repeat(np.arange(3), 500)
    cigars = np.random.default_rng(0).normal(size=(1500, 2)) * [10, 0.2] + np.c_[0 * y, 2 * y], y
    print("\nThe automatic search. Targets: Mclust's BIC less 1; on cigars, K = 3 and ARI 0.99")
    for name, (X, y) in {
        "iris": datasets.load_iris(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "cigars": cigars,
        "yeast, 16 axes": yeast(projected=True),
    }.items():
        for who, search in ((OURS, _our_search), ("Mclust", _mclust_search)):
            code, bic, labels = search(X)()
            found = f"{code}  K {len(set(labels))}  BIC {bic:.2f}  ARI {agreement(y, labels):.3f}"
            print(f"  {name:<16}{who:<12}{found}")
    _compare_models_on_yeast()


def _compare_models_on_yeast() -> None:
    """Repeat the comparison of Yeung et al. (2001): BIC and ARI by model and cluster count."""
    X, y = yeast(projected=False)
    # Each row sums to zero. BIC is comparable only if every model sees the same 16 columns.
    left_out = sc.GaussianMixture(n_clusters=1).fit(X).diagnostics_["columns_left_out"]
    independent, counts = np.delete(X, left_out, axis=1), range(2, 9)
    print("\nYeast, BIC / ARI\n     " + "".join(f"{f'K = {count}':>16}" for count in counts))
    for code in CODES:
        fits = (sc.GaussianMixture(n_clusters=k, covariance_type=code) for k in counts)
        cells = (
            f"{fit.fit(independent).bic_:.0f} / {agreement(y, fit.labels_):.3f}" for fit in fits
        )
        print(f"  {code}" + "".join(f"{cell:>16}" for cell in cells))
    print("\nYeast as it stands, 17 columns. Target at K = 5: ARI 0.48")
    for kind in ("EII", "EEE", list(SOURCE_MODELS), "auto"):
        for count in (5, None):
            fit = sc.GaussianMixture(n_clusters=count, covariance_type=kind).fit(X)
            found = (
                f"{fit.covariance_type_}  K {fit.n_clusters_}  ARI {agreement(y, fit.labels_):.3f}"
            )
            print(f"  {kind!s:<38}n_clusters={count!s:<6}{found}")
