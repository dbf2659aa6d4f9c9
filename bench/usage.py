"""What one whole job uses, from Zarr to a stored result, beside its forecast."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil

from bench import data
from scaleclust.core import events
from scaleclust.jobs.job import Job
from scaleclust.jobs.plan import plan_job
from scaleclust.jobs.run import run_job
from scaleclust.jobs.where import Where
from scaleclust.quality.agreement import Overlaps
from scaleclust.reports.summary import summarise
from scaleclust.runtime import Runtime
from scaleclust.storage.columns import read_labels

_WARM_ROWS = 40_000


def usage(engine: str, dataset: data.Dataset, where: dict[str, Any], **parameters: Any) -> dict:
    """Run the job in a fresh process, after a small one that loads the kernels."""
    with tempfile.TemporaryDirectory(dir=data.CACHE) as folder:
        where = where | {"scratch": f"{folder}/scratch", "quiet": True}
        job = {
            "engine": engine,
            "input": dataset.path,
            "output": f"{folder}/result",
            "parameters": parameters,
        }
        forecast, _ = plan_job(Job.parse(job), Where(**where))
        warm_up = job | {"input": dataset.head(_WARM_ROWS).path, "output": f"{folder}/warm"}
        command = [sys.executable, "-m", "bench.usage", json.dumps([warm_up, job, where])]
        used = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        summary, labels = summarise(job["output"]), read_labels(job["output"], len(dataset.y))
    agreement = Overlaps.of(np.asarray(dataset.y), labels).adjusted_rand_index()
    return used | {"forecast": forecast, "ari": agreement, "summary": summary}


def described(used: dict) -> str:
    forecast, summary = used["forecast"], used["summary"]
    pairs = {
        "driver": forecast.driver_memory,
        "worker": forecast.worker_memory,
        "scratch": forecast.scratch,
    }
    sizes = (
        f"{name} {used[name] / 1e9:.2f} GB (forecast x{expected / used[name]:.2f})"
        for name, expected in pairs.items()
        if used[name]
    )
    stages = (
        f"{name} {summary['timings'].get(name, {}).get('seconds', 0):.1f} s "
        + "/".join(f"{size / 1e6:.0f}" for size in peaks)
        for name, peaks in used["stages"].items()
    )
    graph = summary["diagnostics"].get("graph") or {}
    return (
        f"{used['seconds']:.1f} s (forecast x{forecast.seconds / used['seconds']:.2f}); "
        f"ARI {used['ari']:.4f}, K {summary['n_clusters']}; {'; '.join(sizes)}\n"
        f"    {graph.get('shards')} shards, {used['passes']} passes, {used['tasks']} tasks, "
        f"{used['between_workers'] / 1e9:.2f} GB between workers, "
        f"{used['written'] / 1e9:.2f} GB written\n"
        f"    MB of driver/worker/scratch: {'; '.join(stages)}"
    )


class _Peaks:
    """Samples the memory of this process and of its largest child, and the size of scratch."""

    def __init__(self, scratch: Path) -> None:
        self.by_stage: dict[str, list[int]] = {}
        self._stage, self._scratch = "start", scratch
        threading.Thread(target=self._watch, daemon=True).start()

    def __call__(self, event: events.Event) -> None:
        self._stage = self._stage if event.note else event.stage

    def _watch(self) -> None:
        own, children, stored, due = psutil.Process(), [], 0, 0.0
        while True:
            with suppress(psutil.Error, OSError):
                if (started := time.monotonic()) > due:
                    children = own.children(recursive=True)
                    stored = sum(
                        {
                            s.st_ino: s.st_size for s in map(Path.stat, self._scratch.rglob("*"))
                        }.values()
                    )
                    due = time.monotonic() + max(0.5, 200 * (time.monotonic() - started))
                largest = max((child.memory_info().rss for child in children), default=0)
                now = (own.memory_info().rss, largest, stored)
                self.by_stage[self._stage] = list(
                    map(max, self.by_stage.get(self._stage, now), now)
                )
            time.sleep(0.05)


def _counters(has_workers: bool) -> np.ndarray:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    written = sum(process.io_counters().write_chars for process in family)
    if not has_workers:
        return np.array([0, 0, written])
    from distributed import default_client

    client = default_client()
    moved = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return np.array([client.cluster.scheduler.n_tasks, sum(moved.values()), written])


def _measure(warm_up: dict, job: dict, where: dict) -> dict:
    passes, run_pass = [], Runtime._run

    def counted(*arguments: Any) -> Any:
        passes.append(None)
        return run_pass(*arguments)

    with Where(**where).running():
        run_job(Job.parse(warm_up))
        before, peaks = _counters("workers" in where), _Peaks(Path(where["scratch"]))
        with events.listening(peaks), mock.patch.object(Runtime, "_run", counted):
            started = time.perf_counter()
            run_job(Job.parse(job))
            seconds = time.perf_counter() - started
        counts, stages = (_counters("workers" in where) - before).tolist(), dict(peaks.by_stage)
    highest = np.max(list(stages.values()), axis=0).tolist()
    names = ("driver", "worker", "scratch", "tasks", "between_workers", "written")
    return dict(zip(names, highest + counts, strict=True)) | {
        "seconds": seconds,
        "passes": len(passes),
        "stages": stages,
    }


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
