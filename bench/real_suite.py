"""The real suite: 17 labelled sets, and what an engine scores on them."""

import csv
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix, roc_auc_score

from bench import data
from bench.harness import agreement

TUNED_ON = (
    *("agnews", "biomedical", "kidney", "letter", "orl", "stackoverflow", "tweet"),
    *("digits", "fashion_pca50"),
)
ORDERS = 3


class RealSet(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray
    metric: str = "euclidean"
    leiden: float = np.nan
    """Leiden's ARI, as scanpy runs it."""

    def shuffled(self, seed: int) -> "RealSet":
        order = np.random.default_rng(seed).permutation(len(self.y))
        return self._replace(X=self.X[order], y=self.y[order])

    @property
    def n_classes(self) -> int:
        return len(np.unique(self.y[self.y >= 0]))


class Scores(NamedTuple):
    no_k: float
    k_found: float
    best_level: float
    k_given: float
    auroc: float
    """With K given: how the confidence ranks the rows of their cluster's commonest class."""


@cache
def _rows(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "digits":
        return load_digits(return_X_y=True)
    if name == "fashion_pca50":
        return data.fashion_pca().X, np.asarray(data.fashion_pca().y)
    in_folder = data.labelled_file(f"real/{name}.npz")
    arrays = np.load(in_folder if in_folder.exists() else data.labelled_file(f"{name}.npz"))
    return arrays["X"].astype(np.float32), arrays["y"].astype(int)


def real_sets(*, only_tuned: bool = False) -> Iterator[RealSet]:
    for line in csv.DictReader(data.labelled_file("real_suite.csv").read_text().splitlines()):
        if line["name"] in TUNED_ON or not only_tuned:
            yield RealSet(line["name"], *_rows(line["name"]), line["metric"], float(line["leiden"]))


def battery_sets() -> list[RealSet]:
    """Every other set, from the first, was tuned on."""
    return [RealSet(name, X, y) for name, (X, y) in data.battery().items()]


def scores(engine: Any, rows: RealSet, orders: int = ORDERS) -> Scores:
    """Return the means over some orders of the rows."""
    return Scores(*np.mean([_scores(engine, rows.shuffled(s)) for s in range(orders)], axis=0))


def _scores(engine: Any, rows: RealSet) -> Scores:
    model = engine(metric=rows.metric).fit(rows.X)
    given, y = model.cut(rows.n_classes), rows.y
    table = confusion_matrix(given.labels_, y, labels=range(max(y.max(), rows.n_classes) + 1))
    is_typical = table.argmax(axis=1)[given.labels_] == y
    return Scores(
        no_k=agreement(y, model.labels_),
        k_found=model.n_clusters_,
        best_level=max(agreement(y, level) for level in model.levels().T),
        k_given=agreement(y, given.labels_),
        auroc=np.nan if is_typical.all() else roc_auc_score(is_typical, given.confidence_),
    )


def report_suite(engine: Any) -> None:
    print(f"  {'':<22}{'no K':>7}{'K':>7}{'levels':>7}{'K given':>8}{'AUROC':>7}{'/ Leiden':>9}")
    table = {}
    for rows in real_sets():
        table[rows.name] = found = scores(engine, rows)
        print(f"{_line(rows.name, found)}{found.no_k / rows.leiden:9.2f}", flush=True)
    battery = [scores(engine, rows) for rows in battery_sets()]
    for title, part in {
        "suite, tuned on": [found for name, found in table.items() if name in TUNED_ON],
        "suite, held out": [found for name, found in table.items() if name not in TUNED_ON],
        "suite": list(table.values()),
        "battery, tuned on": battery[0::2],
        "battery, held out": battery[1::2],
        "battery": battery,
    }.items():
        print(_line(title, Scores(*np.nanmean(part, axis=0))))


def _line(title: str, found: Scores) -> str:
    no_k, k_found, best_level, k_given, auroc = found
    return f"  {title:<22}{no_k:7.3f}{k_found:7.0f}{best_level:7.3f}{k_given:8.3f}{auroc:7.3f}"


def with_islands(rows: RealSet) -> np.ndarray:
    """Add 1% of rows, at least 20, in tight groups of up to 50 far from the others."""
    rng, X = np.random.default_rng(0), rows.X
    count = max(len(X) // 100, 20)
    centres = X.mean(axis=0) + 4 * X.std(axis=0) * rng.normal(size=(count // 50 + 1, X.shape[1]))
    noise = 0.05 * X.std(axis=0) * rng.normal(size=(count, X.shape[1]))
    return np.vstack([X, centres[np.arange(count) % len(centres)] + noise], dtype=X.dtype)


def with_near_copies(rows: RealSet) -> np.ndarray:
    """Add two near copies of 30% of the rows."""
    rng, X = np.random.default_rng(0), rows.X
    copies = np.repeat(X[rng.choice(len(X), 3 * len(X) // 10, replace=False)], 2, axis=0)
    return np.vstack([X, copies + 1e-3 * X.std() * rng.normal(size=copies.shape)], dtype=X.dtype)


def report_robustness(engine: Any) -> None:
    print("  Change in the ARI of the other rows, with islands and with near copies")
    changes = []
    for rows in real_sets():
        clean, *others = (
            agreement(rows.y, engine(metric=rows.metric).fit(X).labels_[: len(rows.y)])
            for X in (rows.X, with_islands(rows), with_near_copies(rows))
        )
        changes.append(np.array(others) - clean)
        print(f"  {rows.name:<22}{changes[-1][0]:+7.3f}{changes[-1][1]:+7.3f}", flush=True)
    sizes = np.abs(changes)
    print(f"  mean size {sizes.mean(axis=0).round(3)}, greatest {sizes.max(axis=0).round(3)}")


def report_clouds(engine: Any, trials: int = 200) -> None:
    """Clouds of 100 to 20,000 rows and 1 to 200 columns: round, long or correlated."""
    rng, n_whole = np.random.default_rng(15), 0
    for trial in range(trials):
        n_rows, n_columns = np.exp(rng.uniform(np.log([100, 1]), np.log([20_000, 200]))).astype(int)
        X = (rng.standard_normal if trial % 2 else rng.random)((n_rows, n_columns))
        long = np.diag(np.geomspace(1, rng.uniform(0.05, 0.5), n_columns))
        shape = (np.eye(n_columns), long, rng.normal(size=long.shape))[trial % 3]
        n_whole += engine().fit(X @ shape).n_clusters_ == 1
    print(f"  Gaussian and uniform clouds: one cluster in {n_whole} of {trials}")


def report_ablation(
    engine: Any, defaults: Any, values: dict[str, tuple], reset: Any = None
) -> None:
    """Vary one constant at a time, on the sets that it was tuned on."""
    groups = (list(real_sets(only_tuned=True)), battery_sets()[0::2])
    print(f"  {'no K / K given':<28}{'suite':>14}{'battery':>16}")
    changes = [(name, value) for name, each in values.items() for value in each]
    for name, value in [("", None), *changes]:
        kept = getattr(defaults, name, None)
        if name:
            setattr(defaults, name, value)
        if reset:
            reset()
        means = [Scores(*np.mean([scores(engine, r, 1) for r in g], axis=0)) for g in groups]
        title = f"{name} {value:g} for {kept:g}" if name else "as they are"
        print(f"  {title:<28}" + "".join(f"{m.no_k:8.3f} / {m.k_given:.3f}" for m in means))
        if name:
            setattr(defaults, name, kept)
