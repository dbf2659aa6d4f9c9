"""Every engine and command through every interface, on inputs that nothing was tuned to."""

import subprocess
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from bench import data
from bench.cluster import temporary_folder
from bench.harness import agreement
from bench.serving import COMMAND, Served
from scaleclust.engines import ENGINES

_CLUSTERS = 16
_GRAPH_ENGINES = ("forest", "linkage", "csbm")


def _latent(y: np.ndarray, n_columns: int, rng: np.random.Generator, rank: int = 10) -> np.ndarray:
    """Heavy-tailed clusters of unequal spread, in a random subspace."""
    fixed = np.random.default_rng(7)
    centres, spreads = (
        3 * fixed.standard_normal((_CLUSTERS, rank)),
        fixed.uniform(0.5, 1, _CLUSTERS),
    )
    points = centres[y] + spreads[y, None] * rng.standard_t(8, (len(y), rank))
    mixing = fixed.standard_normal((rank, n_columns)) / rank**0.5
    return (points @ mixing + 0.1 * rng.standard_normal((len(y), n_columns))).astype(np.float32)


def _cosine(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.tanh(_latent(y, 128, rng) / 3) * rng.lognormal(size=(len(y), 1)).astype(np.float32)


def word_counts(y: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Forty words a row, half of them from the cluster's own order of the vocabulary."""
    ranks = np.minimum(rng.zipf(1.3, (len(y), 40)), 20_000) - 1
    words = (ranks + (1 + y[:, None]) * 1009 * (rng.random(ranks.shape) < 0.5)) % 20_000
    rows = np.repeat(np.arange(len(y)), 40)
    return sparse.csr_array(
        (np.ones(words.size, np.float32), (rows, words.ravel())), (len(y), 20_000)
    )


def _duplicates(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Nine rows in ten are copies, and a few rows have very many."""
    originals = (len(y) / 10 * rng.random(len(y)) ** 3).astype(int)
    X = _latent(y, 24, rng)[originals]
    y[:] = y[originals]
    return X


def _narrow(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (
        8.0 * np.column_stack([y % 4, y // 4, y % 3]) + rng.laplace(size=(len(y), 3)) / 2
    ).astype(np.float32)


_INPUTS: dict[str, Callable[..., Any]] = {
    "cosine": _cosine,
    "sparse": word_counts,
    "duplicates": _duplicates,
    "wide": lambda y, rng: _latent(y, 1024, rng),
    "narrow": _narrow,
}


@cache
def _input(kind: str, n_rows: int) -> tuple[Path, np.ndarray]:
    path = data.CACHE / f"product-{kind}-{n_rows}.zarr"
    if not (path / "y").exists():
        rng = np.random.default_rng(n_rows)
        X = _INPUTS[kind](y := rng.integers(_CLUSTERS, size=n_rows), rng)
        root, whole = zarr.create_group(path, overwrite=True), {"write_empty_chunks": True}
        if sparse.issparse(X):
            group = root.create_group(
                "X", attributes={"encoding-type": "csr_matrix", "shape": X.shape}
            )
            for part in ("data", "indices", "indptr"):
                group.create_array(part, data=getattr(X, part), config=whole)
        else:
            root.create_array("X", data=X, config=whole)
        root.create_array("y", data=y)
    return path, zarr.open_array(path / "y")[:]


def _parameters(engine: str, kind: str) -> dict[str, Any]:
    """What a user would set: a metric that suits the rows, and K where the engine needs it."""
    parameters: dict[str, Any] = (
        {} if engine in ("forest", "linkage") else {"n_clusters": _CLUSTERS}
    )
    if kind in ("cosine", "sparse"):
        parameters |= {"metric": "cosine"} if engine in _GRAPH_ENGINES else {"normalize": True}
    return parameters | ({"pca": 32} if kind == "sparse" and engine not in _GRAPH_ENGINES else {})


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _command(*words: Any) -> float:
    return _seconds(
        partial(subprocess.run, [*COMMAND, *map(str, words)], check=True, capture_output=True)
    )


def _in_python(engine: str, kind: str, n_rows: int) -> str:
    warnings.simplefilter("ignore")
    (path, y), model = (
        _input(kind, n_rows),
        ENGINES[engine].estimator()(**_parameters(engine, kind)),
    )
    if n_rows <= 1000:
        model.fit(path / "X")
    seconds = _seconds(lambda: model.fit(path / "X").save(f"{temporary_folder()}/result"))
    score = agreement(y, np.asarray(model.labels_))
    stage, totals = max(model.timings_.items(), key=lambda item: item[1]["seconds"])
    return f"{seconds:.2f} s, ARI {score:.2f}; {stage} {totals['seconds']:.2f} s"


def _interfaces(kind: str, n_rows: int) -> str:
    path, folder, lines = _input(kind, n_rows)[0] / "X", temporary_folder(), [""]
    with Served(folder, f"--read-root=data={data.CACHE}") as served:
        for engine in ENGINES:
            parameters = _parameters(engine, kind)
            flags = (f"--{name.replace('_', '-')}={value}" for name, value in parameters.items())
            fit = _command("fit", engine, path, f"{folder}/{engine}", *flags)
            job = {
                "engine": engine,
                "input": f"data:{path.relative_to(data.CACHE)}",
                "output": f"http-{engine}",
                "parameters": parameters,
            }
            http = _seconds(
                lambda job=job: served.client.result(
                    served.client.wait(served.client.submit(job)["id"])["id"]
                )
            )
            lines.append(f"{engine}: command {fit:.2f} s, HTTP {http:.2f} s")
    result = f"{folder}/forest"
    others = {
        "graph": (path, f"{folder}/graph"),
        "cut": (result, f"{folder}/cut", "--n-clusters=4"),
        "predict": (result, path, f"{folder}/predicted"),
        "show": (result,),
        "report": (result, f"{folder}/report.html"),
        "compare": (result, f"{folder}/linkage"),
        "export": (result, f"{folder}/labels.parquet"),
        "import": (f"{folder}/labels.parquet", f"{folder}/imported"),
    }
    lines.append(
        "; ".join(f"{name} {_command(name, *rest):.2f} s" for name, rest in others.items())
    )
    return "\n    ".join(lines)


_CASES = [(kind, n) for n in (1000, 100_000) for kind in _INPUTS] + [
    ("narrow", 3_000_000),
    ("duplicates", 3_000_000),
]
REPORTS = {
    f"Python, {n_rows:,} rows, {kind}, {engine}": partial(_in_python, engine, kind, n_rows)
    for kind, n_rows in _CASES
    for engine in ENGINES
} | {
    f"interfaces, {n_rows:,} rows, duplicates": partial(_interfaces, "duplicates", n_rows)
    for n_rows in (1000, 100_000, 3_000_000)
}
