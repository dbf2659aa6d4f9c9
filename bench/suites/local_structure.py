"""Local-structure belief propagation against boosting and label spreading, and at scale."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import scaleclust as sc
from bench import cluster, data
from bench.data import Dataset
from bench.harness import OURS, Comparison, agreement
from bench.textures import hide_labels, manifolds, textures

Generator = Callable[..., tuple[np.ndarray, np.ndarray]]
BOOSTING = "boosting on kNN and local PCA"
SMALL: dict[str, Generator] = {"manifolds": partial(manifolds, 2), "textures": textures}
TRAINING_SEED, FRESH_SEEDS = 200, range(210, 215)
_PCA_SCALES, _CORES = (5, 10, 20), 2


def _generated(kind: str, size: int) -> Dataset:
    make = {"manifolds": manifolds, "textures": textures}[kind]
    return data.stored(f"{kind}-{size}", lambda: [make(size, seed=FRESH_SEEDS[0])])


def _ours(kind: str, dataset: Dataset) -> Callable[[], Any]:
    return partial(sc.LocalStructure().fit(*SMALL[kind](seed=TRAINING_SEED)).predict, dataset.X)


def _shape_features(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 20 neighbour distances and the local PCA spectra at three scales, on both cores."""
    from scipy.spatial import KDTree

    distances, neighbours = KDTree(X).query(X, _PCA_SCALES[-1] + 1, workers=_CORES)

    def spectra(members: np.ndarray) -> np.ndarray:
        points, found = np.take(X, members, axis=0), []
        for scale in _PCA_SCALES:
            offsets = points[:, : scale + 1] - points[:, : scale + 1].mean(axis=1, keepdims=True)
            found.append(np.linalg.eigvalsh(offsets.transpose(0, 2, 1) @ offsets))
        return np.hstack(found)

    with ThreadPoolExecutor(_CORES) as pool:
        parts = pool.map(spectra, np.array_split(neighbours, max(len(X) // 4096, _CORES)))
        return np.hstack([distances[:, 1:], np.concatenate(list(parts))]), neighbours


def _boosting(kind: str, dataset: Dataset) -> Callable[[], Any]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    X, y = SMALL[kind](seed=TRAINING_SEED)
    model = HistGradientBoostingClassifier(random_state=0).fit(_shape_features(X)[0], y)

    def predict(X: np.ndarray) -> np.ndarray:
        features, neighbours = _shape_features(X)
        shares = model.predict_proba(features)
        # Smoothing helps the peer on textures, and harms it on manifolds.
        for _ in range(2 if kind == "textures" else 0):
            shares = np.einsum("nkc->nc", np.take(shares, neighbours[:, :10], axis=0))
        return shares.argmax(axis=1)

    return partial(predict, dataset.X)


def _accuracy(dataset: Dataset, labels: Any) -> dict[str, float]:
    return {"accuracy": float(np.mean(np.asarray(labels) == dataset.y))}


def _on_workers(dataset: Dataset) -> Callable[[], Any]:
    model = sc.LocalStructure().fit(*SMALL["manifolds"](seed=TRAINING_SEED))
    cluster.workers(2, "2GB")

    def predict() -> str:
        path = f"{cluster.temporary_folder()}/labels.zarr"
        model.save_prediction(dataset.path, path)
        return path

    return predict


def _fit_on_workers(dataset: Dataset) -> Callable[[], Any]:
    cluster.workers(2, "2GB")
    return lambda: sc.LocalStructure(n_clusters=3).fit(dataset.path).labels_


def _stored_quality(dataset: Dataset, path: str) -> dict[str, float]:
    import zarr

    group: Any = zarr.open_group(path, mode="r")
    seconds = {name: stage["seconds"] for name, stage in group.attrs["timings"].items()}
    costs = {name: seconds.pop(name) for name in ("likelihood", "sweeps", "labels", "write")}
    return (
        _accuracy(dataset, group["labels"][:])
        | {"sweeps": group.attrs["diagnostics"]["sweeps"], "graph_s": sum(seconds.values())}
        | {f"{name}_s": cost for name, cost in costs.items()}
    )


COMPARISONS = [
    *(
        Comparison(
            f"Predict {points} points of {kind}, trained on an example",
            partial(_generated, kind, size),
            {OURS: partial(_ours, kind), BOOSTING: partial(_boosting, kind)},
            _accuracy,
            {BOOSTING: 2},
            repeats=repeats,
        )
        for kind, size, points, repeats in (
            ("manifolds", 2, "17,600", 9),
            ("textures", 20_000, "20,000", 9),
            ("manifolds", 4, "140,800", 3),
            ("textures", 140_000, "140,000", 3),
        )
    ),
    *(
        Comparison(
            f"Scale: {2200 * tiles**3:,} points from Zarr to Zarr, on two workers of 2 GB",
            partial(_generated, "manifolds", tiles),
            {OURS: _on_workers},
            _stored_quality,
            repeats=1,
            warm_rows=20_000,
        )
        for tiles in (8, 12, 17)
    ),
    *(
        Comparison(
            f"Fit with no labels: {2200 * tiles**3:,} points from Zarr, on two workers of 2 GB",
            partial(_generated, "manifolds", tiles),
            {OURS: _fit_on_workers},
            repeats=1,
            warm_rows=20_000,
        )
        for tiles in (8, 17)
    ),
]


def _row(title: str, values: list[float], note: str = "") -> None:
    print(f"  {title:<52}{np.mean(values):>7.3f}{min(values):>7.3f}  {note}", flush=True)


def _label_spreading(X: np.ndarray, hidden: np.ndarray, y: np.ndarray) -> float:
    """Return the accuracy with the best of three settings, as judged on the true labels."""
    from sklearn.semi_supervised import LabelSpreading

    with warnings.catch_warnings(action="ignore"):
        fits = (
            LabelSpreading("knn", n_neighbors=10, alpha=alpha, max_iter=100).fit(X, hidden)
            for alpha in (0.2, 0.9, 0.99)
        )
        return max(np.mean((fit.transduction_ == y)[hidden < 0]) for fit in fits)


def _few_labels(name: str, sets: list[tuple[Any, Any]], per_class: int, target: str) -> None:
    ours, peer, weights = [], [], []
    for seed, (X, y) in zip(FRESH_SEEDS, sets, strict=False):
        hidden = hide_labels(y, per_class, seed)
        model = sc.LocalStructure().fit(X, hidden)
        ours.append(np.mean((model.labels_ == y)[hidden < 0]))
        peer.append(_label_spreading(X, hidden, y))
        weights.append(model.structure_weight_)
    _row(f"{name}, {per_class} labels a class: accuracy", ours, f"{target}; weights {weights}")
    _row("  LabelSpreading", peer)


def report_generated(kind: str) -> None:
    sets = [SMALL[kind](seed=seed) for seed in FRESH_SEEDS]
    model, found, sweeps = sc.LocalStructure().fit(*SMALL[kind](seed=TRAINING_SEED)), [], []
    for X, y in sets:
        path = f"{cluster.temporary_folder()}/labels.zarr"
        model.save_prediction(X, path)
        quality = _stored_quality(Dataset("", y), path)
        found.append(quality["accuracy"])
        sweeps.append(quality["sweeps"])
    _row(f"{kind}, from an example: accuracy", found, f"target 0.95; sweeps {sweeps}")
    _few_labels(kind, sets, 20, "target 0.88" if kind == "manifolds" else "target 0.92")
    scores = [agreement(y, sc.LocalStructure(n_clusters=3).fit(X).labels_) for X, y in sets]
    chosen = [sc.LocalStructure().fit(X).n_clusters_ for X, _ in sets]
    target = "target 0.65" if kind == "manifolds" else "target 0.80"
    _row(f"{kind}, no labels, K = 3: ARI", scores, f"{target}; with no K it picks {chosen}")


def report_real() -> None:
    from sklearn.datasets import load_digits

    _few_labels("digits", [load_digits(return_X_y=True)] * 5, 10, "target 0.96")
    fashion = data.fashion_pca()
    X, y = fashion.X, np.array(fashion.y)
    _few_labels("Fashion PCA-50 test set", [(X[-10_000:], y[-10_000:])] * 5, 10, "target: the peer")
    _few_labels("Fashion PCA-50", [(X, y)] * 2, 10, "target: the peer")


def report_many_classes() -> None:
    """The source's gene experiment on generated rows: 100 classes, and 80% of rows labelled."""
    dataset = data.blobs(50_000, 20, 100, box=1.5)
    is_test = np.random.default_rng(0).random(len(dataset.y)) < 0.2
    start = time.perf_counter()
    model = sc.LocalStructure().fit(dataset.X, np.where(is_test, -1, dataset.y))
    print(f"  100 classes, 50,000 x 20, in {time.perf_counter() - start:.0f} s; error by share:")
    curves = {
        "test": model.error_curve(np.where(is_test, dataset.y, -1)),
        "forecast": model.error_curve_,
    }
    for name, curve in curves.items():
        errors = (f"{s:.0%} {np.interp(s, *curve[:2]):.3f}" for s in (0.1, 0.25, 0.5, 0.75, 1))
        print(f"    {name:<10}", "   ".join(errors))


def report() -> None:
    print(f"\n{'Quality on fresh seeds':<54}{'mean':>7}{'worst':>7}")
    for kind in SMALL:
        report_generated(kind)
    report_many_classes()
    report_real()
