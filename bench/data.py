"""Data sets for the benchmarks. Each is made once, and kept as Zarr in the user's cache folder."""

import gzip
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import zarr

from scaleclust.core.arrays import group_by

FOLDER_VARIABLE = "SCALECLUST_BENCH_DATA"
CACHE = platformdirs.user_cache_path("scaleclust-bench")
_FASHION = Path("/usr/share/datasets/fashion-mnist")
_CHUNK_ROWS = 2**16

Parts = Iterable[tuple[np.ndarray, np.ndarray]]


class MissingDataError(Exception):
    pass


@dataclass
class Dataset:
    path: str
    """The rows, as a Zarr array."""
    y: np.ndarray
    extras: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def X(self) -> np.ndarray:
        return np.asarray(zarr.open_array(self.path, mode="r")[:])

    def head(self, n_rows: int) -> "Dataset":
        name = f"{Path(self.path).parent.name}-head-{n_rows}"
        return stored(name, lambda: [(zarr.open_array(self.path)[:n_rows], self.y[:n_rows])])


def stored(name: str, make: Callable[[], Parts]) -> Dataset:
    """Return a data set, writing it part by part from `make` if it is not in the cache."""
    folder = CACHE / name
    if not (folder / "y.npy").exists():
        shutil.rmtree(folder, ignore_errors=True)
        array, classes = None, []
        for X, y in make():
            if array is None:
                array = zarr.create_array(
                    folder / "X.zarr",
                    shape=(0, X.shape[1]),
                    chunks=(_CHUNK_ROWS // 2 ** (X.shape[1] // 256), X.shape[1]),
                    dtype=X.dtype,
                    compressors=zarr.codecs.BloscCodec(cname="lz4"),
                )
            array.append(X)
            classes.append(y)
        np.save(folder / "y.npy", np.concatenate(classes))
    return Dataset(str(folder / "X.zarr"), np.load(folder / "y.npy", mmap_mode="r"))


def labelled_file(name: str) -> Path:
    """Return a file or folder of the labelled data, which the repository does not hold."""
    if FOLDER_VARIABLE not in os.environ:
        raise MissingDataError(f"{name} is needed; name its folder with --data")
    return Path(os.environ[FOLDER_VARIABLE], name)


def _fashion_arrays() -> tuple[np.ndarray, np.ndarray]:
    if not _FASHION.is_dir():
        raise MissingDataError("install the Debian package dataset-fashion-mnist")

    def read(kind: str, header: int) -> np.ndarray:
        files = (_FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.frombuffer(
            b"".join(gzip.decompress(f.read_bytes())[header:] for f in files), "u1"
        )

    images = read("images-idx3", 16).reshape(-1, 784)
    return images.astype(np.float32), read("labels-idx1", 8).astype(np.int32)


def fashion() -> Dataset:
    return stored("fashion", lambda: [_fashion_arrays()])


def fashion_pca() -> Dataset:
    def make() -> Parts:
        from sklearn.decomposition import PCA

        X, y = _fashion_arrays()
        return [(np.ascontiguousarray(PCA(50, random_state=0).fit_transform(X), np.float32), y)]

    return stored("fashion-pca50", make)


def _planted(n_rows: int, n_clusters: int, draw: Callable[..., np.ndarray]) -> Iterator[Any]:
    for start in range(0, n_rows, 4 * _CHUNK_ROWS):
        rng = np.random.default_rng([1, start])
        y = rng.integers(n_clusters, size=min(4 * _CHUNK_ROWS, n_rows - start), dtype=np.int32)
        yield draw(y, rng).astype(np.float32), y


def subspaces(n_rows: int, n_columns: int, n_clusters: int = 50, rank: int = 16) -> Dataset:
    """Unit Gaussians in random subspaces, around centres of scale 0.6, plus noise of 0.1."""

    def make() -> Parts:
        rng = np.random.default_rng(0)
        centres = 0.6 * rng.standard_normal((n_clusters, n_columns))
        bases = np.linalg.qr(rng.standard_normal((n_clusters, n_columns, rank)))[0]

        def draw(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            X = 0.1 * rng.standard_normal((len(y), n_columns), np.float32) + centres[y]
            for basis, members in zip(bases, group_by(y, n_clusters), strict=True):
                X[members] += rng.standard_normal((len(members), rank)) @ basis.T
            return X

        return _planted(n_rows, n_clusters, draw)

    return stored(f"subspaces-{n_rows}-{n_columns}-{n_clusters}-{rank}", make)


def blobs(n_rows: int, n_columns: int, n_clusters: int, box: float = 10) -> Dataset:
    """Round unit Gaussians with centres uniform in [-box, box]."""

    def make() -> Parts:
        centres = np.random.default_rng(0).uniform(-box, box, (n_clusters, n_columns))

        def draw(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return centres[y] + rng.standard_normal((len(y), n_columns), np.float32)

        return _planted(n_rows, n_clusters, draw)

    return stored(f"blobs-{n_rows}-{n_columns}-{n_clusters}-{box}", make)


def battery() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the 44 sets of Gagolewski's battery that have at most 10,000 rows, by name."""
    files = {path.stem: np.load(path) for path in sorted(labelled_file("battery").glob("*.npz"))}
    return {
        name: (file["X"], file["y"]) for name, file in files.items() if len(file["y"]) <= 10_000
    }
