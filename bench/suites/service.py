"""The service: how fast it answers, what it adds to a job, and what killing it loses."""

import asyncio
import collections
import statistics
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import yaml
import zarr

from bench import data
from bench.cluster import temporary_folder
from bench.serving import COMMAND, Served

_CLIENTS, _SECONDS = 20, 8.0
_JOBS, _KILLS = 200, 5


def _served() -> tuple[Served, Path]:
    folder = temporary_folder()
    return Served(folder, f"--read-root=data={data.CACHE}"), Path(folder)


def _job(dataset: data.Dataset, output: str) -> dict[str, str]:
    return {
        "engine": "forest",
        "input": f"data:{Path(dataset.path).relative_to(data.CACHE)}",
        "output": output,
    }


async def _poll(port: int, job_id: str) -> list[float]:
    """Ask again as soon as the answer has come."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times, end = [], time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < end:
        writer.write(f"GET /v1/jobs/{job_id} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        if b'"running"' not in body:
            raise RuntimeError(f"The job is not running: {body!r}")
        times.append(time.perf_counter() - start)
    writer.close()
    return times


def _latency() -> str:
    async def poll_together() -> list[list[float]]:
        return await asyncio.gather(*(_poll(served.port, job_id) for _ in range(_CLIENTS)))

    with _served()[0] as served:
        job_id = served.client.submit(_job(data.subspaces(2_000_000, 64, 200), "result"))["id"]
        time.sleep(3)
        times = 1000 * np.concatenate(asyncio.run(poll_together()))
    median, slow = np.quantile(times, [0.5, 0.99])
    return f"{len(times):,} requests; median {median:.1f} ms, 99% {slow:.1f} ms"


def _overhead() -> str:
    (served, folder), dataset = _served(), data.subspaces(100_000, 32)
    job, times = _job(dataset, "result") | {"overwrite": True}, collections.defaultdict(list)
    (folder / "submit").write_text(yaml.dump(job))
    (folder / "run").write_text(yaml.dump(job | {"input": dataset.path}))
    with served:
        for name, flags in 3 * [("run", []), ("submit", ["--wait", f"--url={served.url}"])]:
            start = time.perf_counter()
            subprocess.run(
                [*COMMAND, name, name, *flags], cwd=folder, check=True, capture_output=True
            )
            times[name].append(time.perf_counter() - start)
    return "; ".join(f"{name} {statistics.median(each):.2f} s" for name, each in times.items())


def _kills() -> str:
    (served, folder), dataset, ids = _served(), data.blobs(1000, 8, 3), []

    def submit_all() -> None:
        for number in range(_JOBS):
            ids.append(served.client.submit(_job(dataset, f"runs/{number}"))["id"])
            time.sleep(0.05)

    with served:
        (submitter := threading.Thread(target=submit_all)).start()
        for pause in np.random.default_rng(0).uniform(0.5, 4, _KILLS):
            time.sleep(pause)
            served.kill_and_restart()
        submitter.join()
        ended = [served.client.wait(job_id) for job_id in ids]
        n_jobs = len(list(served.client.jobs()))
    writers = [
        zarr.open_group(path, mode="r").attrs["notes"]["job_id"] for path in folder.glob("runs/*")
    ]
    return (
        f"{n_jobs} jobs, {dict(collections.Counter(each['state'] for each in ended))}, "
        f"{sum(each['attempts'] > 1 for each in ended)} retried; {len(writers)} results, "
        f"one for each job: {sorted(writers) == sorted(ids)}"
    )


REPORTS = {"status latency": _latency, "overhead": _overhead, "kills": _kills}
