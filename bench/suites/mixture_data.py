"""The data of the mixture benchmarks."""

import numpy as np

from bench import data


def ellipsoids(n_rows: int, n_columns: int, n_clusters: int, dtype: str) -> data.Dataset:
    """Gaussians that differ in volume, shape and orientation, and overlap a little."""

    def make() -> data.Parts:
        rng = np.random.default_rng(0)
        centres = 5 / np.sqrt(n_columns) * rng.standard_normal((n_clusters, n_columns))
        axes = np.linalg.qr(rng.standard_normal((n_clusters, n_columns, n_columns)))[0]
        widths = rng.uniform(0.4, 1.6, (n_clusters, n_columns, 1))
        factors = (rng.uniform(0.7, 1.3, (n_clusters, 1, 1)) * widths * axes).astype(dtype)
        for start in range(0, n_rows, 2**18):
            y = rng.integers(n_clusters, size=min(2**18, n_rows - start), dtype=np.int8)
            X = rng.standard_normal((len(y), n_columns), np.dtype(dtype))
            for cluster, factor in enumerate(factors):
                (members,) = np.nonzero(y == cluster)
                X[members] = X[members] @ factor + centres[cluster]
            yield X, y

    return data.stored(f"ellipsoids-{n_rows}-{n_columns}-{n_clusters}-{dtype}", make)


def yeast(*, projected: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell-cycle genes and their phases: 17 columns, or their 16 principal axes."""
    file = np.load(data.labelled_file("yeast_cellcycle384.npz"))
    if not projected:
        return file["X"], file["y"]
    centred = file["X"] - file["X"].mean(axis=0, dtype=np.float64)
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:16].T, file["y"]
