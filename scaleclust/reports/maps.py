"""A map of sampled rows in two dimensions."""

from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from scaleclust.core.arrays import Array
from scaleclust.neighbors.metrics import as_lengths
from scaleclust.quality.silhouette import distances_among
from scaleclust.reports.charts import HEIGHT, WIDTH, Axis, Chart, Palette, colour_of

_PERPLEXITY, _ITERATIONS = 20, 400
_NAMED_CLUSTERS = 30
_MARGIN = 4


def map_chart(rows: Any, ids: Array, metric: str, palette: Palette) -> Chart:
    if rows.shape[1] <= 2 or rows.shape[0] <= 4:
        columns = rows[:, :2].toarray() if sparse.issparse(rows) else rows[:, :2]
        points, method = (
            np.pad(columns, ((0, 0), (0, 2 - columns.shape[1]))),
            "in their own columns",
        )
    else:
        points = _t_sne(as_lengths(metric, distances_among(rows, metric)))
        method = "by t-SNE, which keeps neighbours but not distances"
    chart = Chart("Map", f"{len(ids):,} rows, {method}.")
    x = Axis.across(points[:, 0])._replace(start=_MARGIN, end=WIDTH - _MARGIN)(points[:, 0])
    y = Axis.up(points[:, 1])._replace(start=HEIGHT - _MARGIN, end=_MARGIN)(points[:, 1])
    clusters, sizes = np.unique(ids, return_counts=True)
    for cluster in clusters.tolist():
        dots = "".join(
            f"M{a:.1f} {b:.1f}h0" for a, b in zip(x[ids == cluster], y[ids == cluster], strict=True)
        )
        style: dict[str, Any] = {"stroke_width": 4.5, "stroke_linecap": "round", "opacity": 0.8}
        chart.draw(
            "path", tooltip=palette.name(cluster), d=dots, stroke=colour_of(cluster), **style
        )
    for cluster in clusters[np.argsort(-sizes)][:_NAMED_CLUSTERS].tolist():
        if cluster != -1:
            own = np.column_stack([x, y])[ids == cluster]
            at = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
            chart.draw("text", palette.name(cluster)[:16], x=at[0], y=at[1] + 4, **{"class": "tag"})
    return chart


def _t_sne(distances: Array) -> Array:
    from sklearn.manifold import TSNE
    from sklearn.utils.extmath import randomized_svd

    # Classical scaling gives the start, so that the broad layout means something.
    distances = distances / (distances.mean() or 1)
    products = -np.square(distances)
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    start = randomized_svd(products, 2, random_state=0)[0]
    if not distances.any():
        return np.zeros_like(start)
    mapper = TSNE(
        perplexity=min(_PERPLEXITY, (len(distances) - 1) / 3),
        max_iter=_ITERATIONS,
        metric="precomputed",
        init=1e-4 * start / (start.std() or 1),
        random_state=0,
    )
    # On a busy machine, OpenMP's threads spend ten times as long waiting for each other.
    with threadpool_limits(1):
        return mapper.fit_transform(distances)
