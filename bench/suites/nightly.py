"""The nightly job: how long cluster ids last, and the speed of predict, import, show and report."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import scaleclust as sc
from bench import data
from bench.cluster import temporary_folder
from bench.harness import OURS, Comparison, agreement
from scaleclust.engines import ENGINES

_NIGHTS = 20
_ENGINES = ("forest", "linkage", "mixture")


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def _banking() -> tuple[np.ndarray, np.ndarray]:
    file = np.load(data.labelled_file("banking77_minilm.npz"))
    order = np.random.default_rng(0).permutation(len(file["y"]))
    return file["X"][order], file["y"][order]


def _generated() -> tuple[np.ndarray, np.ndarray]:
    dataset = data.blobs(1_230_000, 4, 41, box=25)
    return dataset.X, np.asarray(dataset.y)


def _series(engine: str, X: np.ndarray, y: np.ndarray) -> str:
    """Replace the oldest 1% each night, and at the end plant a class that was held back."""
    make, planted = ENGINES[engine].estimator(), y == np.bincount(y).argmax()
    if engine == "mixture" and X.shape[1] > 100:
        make = partial(make, covariance_type="VVI", n_clusters=len(np.unique(y)))
    pool = np.flatnonzero(~planted)
    size = min(int(len(pool) / (1 + (_NIGHTS + 1) / 100)), 1_000_000)
    model, kept = None, []
    for night in range(_NIGHTS + 1):
        rows = pool[night * (size // 100) :][:size]
        model = make().fit(X[rows], ids=rows, previous=model)
        kept += [1 - model.changes_["churn"]] if night else []
    fresh = make().fit(X[rows])
    scores = [agreement(y[rows], each.labels_) for each in (model, fresh)]
    rows = np.append(rows, np.flatnonzero(planted))
    last = make().fit(X[rows], ids=rows, previous=model)
    born = np.isin(last.labels_[size:], last.changes_["born"]).mean()
    return (
        f"kept: first night {kept[0]:.4f}, least {min(kept):.4f}; ARI {scores[0]:.3f}, fresh "
        f"{scores[1]:.3f}; planted rows in a born cluster {born:.2f}, kept "
        f"{1 - last.changes_['churn']:.4f}"
    )


def _prediction(engine: str) -> str:
    X, path = data.subspaces(1_100_000, 32).X, f"{temporary_folder()}/result"
    make = ENGINES[engine].estimator()
    make().fit(X[:30_000]).predict(X[:100])
    fit_seconds, model = _timed(lambda: make().fit(X[:1_000_000]))
    model.save(path)
    seconds, _ = _timed(lambda: sc.load(path).predict(X[1_000_000:]))
    seen = X[:1_000_000:5]
    # Rows that differ in their last bit are not recognised, and so show what the model itself does.
    same, near = (
        np.mean(model.predict(rows) == model.labels_[::5])
        for rows in (seen, np.nextafter(seen, np.inf))
    )
    return (
        f"fit {fit_seconds:.2f} s; load and predict {seconds:.2f} s "
        f"({seconds / fit_seconds:.2f}); agrees {same:.4f}, unrecognised {near:.4f}; "
        f"noise {model.quality_['noise_share']:.3f}"
    )


def _commands() -> str:
    X, path = data.blobs(10_000_000, 2, 30, box=100), f"{temporary_folder()}/result"
    ids = np.arange(len(X.y)).astype(np.dtypes.StringDType())
    sc.RobustSingleLinkage().fit(X.path, ids=ids).save(path)
    run = partial(subprocess.run, check=True, capture_output=True)
    commands = {
        "show": [path],
        "report": [path, f"{path}.html"],
        "export": [path, f"{path}.parquet"],
    }
    times = {
        name: _timed(partial(run, [sys.executable, "-m", "scaleclust", name, *rest]))[0]
        for name, rest in commands.items()
    }
    return "; ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())


REPORTS = {
    **{f"ids, banking77, {e}": lambda e=e: _series(e, *_banking()) for e in _ENGINES},
    **{f"ids, 1M x 4, {e}": lambda e=e: _series(e, *_generated()) for e in _ENGINES},
    **{f"predict, 1M x 32, {e}": partial(_prediction, e) for e in _ENGINES},
    "commands on a tree of 10M rows": _commands,
}


def _parquet(dataset: data.Dataset, form: str) -> Path:
    import pyarrow as pa
    from pyarrow import parquet

    if not (path := Path(dataset.path).with_name(f"{form}.parquet")).exists():
        X = dataset.X
        columns = {f"c{at}": column for at, column in enumerate(X.T)}
        if form == "list":
            columns = {"vector": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])}
        parquet.write_table(pa.table({"id": np.arange(len(X))} | columns), path)
        subprocess.run(["sync", path], check=True)
    return path


def _import(form: str, dataset: data.Dataset) -> Callable[[], Any]:
    from scaleclust.jobs.tables import import_table
    from scaleclust.storage.roles import Reading

    path = str(_parquet(dataset, form))
    return lambda: import_table(path, f"{temporary_folder()}/rows", Reading(), overwrite=False)


def _read(form: str, dataset: data.Dataset) -> Callable[[], Any]:
    from pyarrow import parquet

    return partial(parquet.read_table, _parquet(dataset, form))


def _plain_write(dataset: data.Dataset) -> Callable[[], Any]:
    """What no durable import can beat: putting the rows, already in memory, on disk."""
    X = dataset.X

    def write() -> None:
        with Path(temporary_folder(), "rows").open("wb") as file:
            X.tofile(file)
            os.fsync(file.fileno())

    return write


def _with_file(n_rows: int, form: str) -> data.Dataset:
    _parquet(dataset := data.subspaces(n_rows, 64), form)
    return dataset


COMPARISONS = [
    Comparison(
        f"Import Parquet, {n_rows:,} x 64 as {form}",
        partial(_with_file, n_rows, form),
        {
            OURS: partial(_import, form),
            "pyarrow read_table": partial(_read, form),
            "plain write": _plain_write,
        },
        quality=lambda *_: {},
        targets={"pyarrow read_table": 0.5},
    )
    for n_rows in (500_000, 2_000_000)
    for form in ("list", "columns")
]
