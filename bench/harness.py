"""Times each contender of a comparison in a process of its own."""

import importlib
import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
from sklearn.metrics import adjusted_rand_score

from bench.data import Dataset

OURS = "scaleclust"
Contender = Callable[[Dataset], Callable[[], Any]]
"""Does its untimed preparation, and returns the call to time."""


def agreement(truth: Any, labels: Any) -> float:
    """Return the ARI over the rows that have a true class. Predicted noise is one cluster."""
    known = truth >= 0
    return float(adjusted_rand_score(truth[known], labels[known]))


def cluster_quality(dataset: Dataset, labels: Any) -> dict[str, float]:
    labels = np.asarray(labels)
    return {"ARI": agreement(dataset.y, labels), "K": len(np.unique(labels[labels >= 0]))}


@dataclass(frozen=True)
class Comparison:
    title: str
    dataset: Callable[[], Dataset]
    contenders: dict[str, Contender]
    """Ours comes first. Ratios are each other's time over its time."""
    quality: Callable[[Dataset, Any], dict[str, float]] = cluster_quality
    targets: dict[str, float] = field(default_factory=dict)
    """The least ratio wanted against a peer."""
    repeats: int = 3
    warm_rows: int | None = None
    """Warm up on this many rows, rather than on all; 0 skips the warm-up."""


def compare(suite: str, index: int, comparison: Comparison) -> None:
    comparison.dataset()  # so that no contender pays for generating it
    print(f"\n{comparison.title}\n  {'':<34}{'seconds':>9}{'main MB':>9}{'all MB':>8}{'ratio':>8}")
    ours = None
    for name in comparison.contenders:
        seconds, quality, memory = _in_child(suite, index, name)
        ours = ours or seconds
        scores = "  ".join(f"{key} {value:.4g}" for key, value in quality.items())
        if target := comparison.targets.get(name):
            scores += f"  (target {target:g}: {'met' if seconds / ours >= target else 'MISSED'})"
        megabytes = f"{memory[0] / 1e6:>9.0f}{memory[1] / 1e6:>8.0f}"
        print(f"  {name:<34}{seconds:>9.3f}{megabytes}{seconds / ours:>8.2f}  {scores}", flush=True)


def _in_child(suite: str, index: int, name: str) -> tuple[float, dict[str, float], list[int]]:
    """Return the median time, the quality, and the peak memory alone and with its children."""
    command = [sys.executable, "-m", "bench.harness", suite, str(index), name]
    peaks, timed = [0, 0], threading.Event()
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        threading.Thread(target=_watch, args=(child, peaks, timed), daemon=True).start()
        for line in child.stdout:
            if line == "timed\n":
                timed.set()
            elif line.startswith("result "):
                seconds, quality = json.loads(line.removeprefix("result "))
                return seconds, quality, peaks
    raise RuntimeError(f"{name} ended with status {child.returncode} and no result")


def _watch(child: psutil.Popen, peaks: list[int], timed: threading.Event) -> None:
    """Sample memory until the timed calls end, so that scoring them does not count."""
    while not timed.wait(0.1):
        with suppress(psutil.Error):
            sizes = [process.memory_info().rss for process in (child, *child.children(True))]
            peaks[:] = max(peaks[0], sizes[0]), max(peaks[1], sum(sizes))


def _measure(suite: str, index: str, name: str) -> None:
    comparison = importlib.import_module(suite).COMPARISONS[int(index)]
    dataset, contender = comparison.dataset(), comparison.contenders[name]
    if comparison.warm_rows:
        contender(dataset.head(comparison.warm_rows))()
    call = contender(dataset)
    if comparison.warm_rows is None:
        call()
    times, output = [], None
    for _ in range(comparison.repeats):
        output, start = None, time.perf_counter()
        output = call()
        times.append(time.perf_counter() - start)
    print("timed", flush=True)
    print("result", json.dumps([statistics.median(times), comparison.quality(dataset, output)]))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
