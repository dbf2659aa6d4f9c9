"""Robust single linkage against the HDBSCAN libraries, on the same tree and with labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import scaleclust as sc
from bench import data
from bench.data import Dataset
from bench.harness import OURS, Comparison, cluster_quality

MIN_SAMPLES = 11
"""Ours counts the row itself, and the peers do not."""
TREE_ALONE = "quitefastmst (tree alone)"
Call = Callable[[], Any]


def _size(dataset: Dataset) -> int:
    return len(dataset.y) // 200


def _estimator(dataset: Dataset) -> sc.RobustSingleLinkage:
    return sc.RobustSingleLinkage(min_samples=MIN_SAMPLES, min_cluster_size=_size(dataset))


def ours(dataset: Dataset) -> Call:
    return partial(_estimator(dataset).fit, dataset.X)


def fast_hdbscan(dataset: Dataset) -> Call:
    from fast_hdbscan import HDBSCAN

    model = HDBSCAN(min_samples=MIN_SAMPLES - 1, min_cluster_size=_size(dataset))
    return partial(model.fit, dataset.X)


def hdbscan(dataset: Dataset) -> Call:
    from hdbscan import HDBSCAN

    model = HDBSCAN(_size(dataset), MIN_SAMPLES - 1, core_dist_n_jobs=-1)
    return partial(model.fit, dataset.X)


def quitefastmst(dataset: Dataset) -> Call:
    from quitefastmst import mst_euclid

    return partial(mst_euclid, dataset.X, M=MIN_SAMPLES - 1)


def quality(dataset: Dataset, output: Any) -> dict[str, float]:
    if isinstance(output, tuple):
        return {"top height": float(output[0].max())}
    scores = cluster_quality(dataset, output.labels_)
    if isinstance(output, sc.RobustSingleLinkage):
        scores["top height"] = float(output.tree_.edges.weights[-1])
        scores["exact"] = float(output.tree_.exact)
        scores["recall"] = output.diagnostics_.get("graph", {"recall": 1})["recall"]
    return scores


def distortion(dataset: Dataset) -> Call:
    models = [sc.RobustSingleLinkage(min_samples=k).fit(dataset.X) for k in (11, 20)]
    return partial(sc.merge_distortion, *models)


PEERS = {"fast_hdbscan": fast_hdbscan, TREE_ALONE: quitefastmst, "hdbscan": hdbscan}
_plane = partial(data.blobs, 10**6, 2, 20, 50)
_timed_once = partial(Comparison, quality=quality, repeats=1, warm_rows=20_000)

COMPARISONS = [
    Comparison(
        "1M x 2 blobs, exact: the tree",
        _plane,
        {OURS: ours, TREE_ALONE: quitefastmst},
        quality,
        targets={TREE_ALONE: 1 / 1.5},
    ),
    _timed_once(
        "1M x 2 blobs, exact: the labels",
        _plane,
        {OURS: ours, "fast_hdbscan": fast_hdbscan},
        targets={"fast_hdbscan": 10},
    ),
    _timed_once(
        "200,000 x 10 blobs",
        partial(data.blobs, 200_000, 10, 20),
        {OURS: ours} | PEERS,
        targets=dict.fromkeys(PEERS, 2),
    ),
    Comparison(
        "Fashion-MNIST PCA-50: the approximate peer",
        data.fashion_pca,
        {OURS: ours, "fast_hdbscan": fast_hdbscan},
        quality,
        targets={"fast_hdbscan": 2},
    ),
    _timed_once(
        "Fashion-MNIST PCA-50: the other peers",
        data.fashion_pca,
        {OURS: ours, TREE_ALONE: quitefastmst, "hdbscan": hdbscan},
        targets=dict.fromkeys(PEERS, 2),
    ),
    # The other two peers take quadratic time on 64 columns.
    _timed_once(
        "1M x 64 blobs",
        partial(data.blobs, 10**6, 64, 20),
        {OURS: ours, "fast_hdbscan": fast_hdbscan},
        targets={"fast_hdbscan": 2},
    ),
    Comparison(
        "Merge distortion of two trees of 1M leaves (target: under 1 s)",
        _plane,
        {OURS: distortion},
        lambda _, value: {"distortion": value},
    ),
]
