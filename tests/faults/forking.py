"""Programs that fork after a job. Each runs in a fresh process, which nothing else has touched."""

import faulthandler
import gc
import multiprocessing
import os
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import zarr
from pyarrow import parquet
from sklearn.datasets import make_blobs

import scaleclust as sc
from scaleclust.cli import main
from scaleclust.engines import ENGINES
from scaleclust.runtime import Blocks, Runtime, space
from scaleclust.runtime.outputs import BlockArray, lazy
from scaleclust.storage.location import Location

X = make_blobs(300, 12, centers=3, random_state=1)[0].astype(np.float32)
FORK = multiprocessing.get_context("fork")
PATIENCE = 200


def in_child(function, *arguments):
    def run():
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        function(*arguments)

    child = FORK.Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0


def assert_equal(array, expected):
    np.testing.assert_array_equal(np.asarray(array), expected)


def whole_job(engine, source="rows.zarr"):
    folder = tempfile.mkdtemp(dir=".")
    ENGINES[engine].estimator()(n_clusters=3).fit(source).save(f"{folder}/result")
    with pytest.raises(SystemExit, match="0"):
        sys.exit(main(["export", f"{folder}/result", f"{folder}/labels.parquet"]) or 0)
    return np.asarray(sc.load(f"{folder}/result").predict(source)).tolist()


def kept_blocks(runtime, nbytes):
    bounds = np.array([0, 100, 300])
    blocks = runtime.keep(np.negative, Blocks.split(X[:, 0], bounds), nbytes=nbytes)
    return lazy(BlockArray(blocks, bounds, X.dtype))


def every_engine():
    zarr.create_array("rows.zarr", data=X)
    Path("parts").mkdir()
    parquet.write_table(pa.table({f"x{i}": x for i, x in enumerate(X.T)}), "parts/0.parquet")
    jobs = [(engine, "rows.zarr") for engine in ENGINES] + [("forest", "parts"), ("forest", X)]
    expected = [whole_job(*job) for job in jobs]
    with FORK.Pool(1) as pool:
        assert pool.starmap_async(whole_job, jobs).get(PATIENCE) == expected
    with ProcessPoolExecutor(1, FORK) as pool:
        assert pool.submit(whole_job, *jobs[0]).result(PATIENCE) == expected[0]


def scratch_and_lazy_outputs():
    with sc.resources(scratch="scratch"), Runtime.start("test") as runtime:
        values = kept_blocks(runtime, 1e15)
    del runtime
    assert_equal(values, -X[:, 0])
    files = set(Path("scratch").rglob("*"))
    for drops in (False, True):
        if (pid := os.fork()) == 0:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            assert_equal(values, -X[:, 0])
            if drops:
                values = None
                gc.collect()
            space.new_folder(Location.parse("scratch"))
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        assert set(Path("scratch").rglob("*")) == files
    assert_equal(values, -X[:, 0])


def temporary_cache():
    from scaleclust.kernels import kmeans  # noqa: F401 - its kernels need a cache

    (cache,) = Path().glob("scaleclust-jit-*")
    if (pid := os.fork()) == 0:
        sys.exit()
    os.waitpid(pid, 0)
    assert cache.exists()


def descend():
    from scaleclust.neighbors import descent

    return descent.descend(X, "euclidean", descent.Descent(10, 5, 10), None, 0).nodes


def parallel_kernels():
    def keep_searching():
        while not done.is_set():
            descend()

    expected, done = descend(), threading.Event()
    in_child(lambda: assert_equal(descend(), expected))
    threading.Thread(target=keep_searching, daemon=True).start()
    for _ in range(3):
        in_child(lambda: assert_equal(descend(), expected))
    done.set()


def openmp_of_scikit_learn():
    from sklearn.cluster import KMeans

    def job():
        with Runtime.start("test"):
            KMeans(3).fit(np.tile(X, (10, 1)))

    KMeans(3).fit(np.tile(X, (10, 1)))
    in_child(job)


def refused(remedy, function, *arguments):
    with pytest.raises(sc.ResourceError, match=remedy):
        function(*arguments)


def chosen_openmp():
    import numba

    from scaleclust.kernels.jit import start_parallel_layer

    start_parallel_layer()
    numba.get_num_threads()  # as the first parallel kernel does
    assert numba.threading_layer() == "omp"
    in_child(refused, "forksafe", start_parallel_layer)


def object_store(bucket):
    from scaleclust.storage.zarr_arrays import write_matrix

    in_child(write_matrix, Location.parse(f"{bucket}/rows"), X)
    source = sc.open_rows(f"{bucket}/rows")
    in_child(refused, "spawn", sc.load, f"{bucket}/result")
    in_child(refused, "spawn", source.read, slice(0, 9))
    in_child(write_matrix, Location.parse("rows.zarr"), X)


def open_client():
    from distributed import Client

    def job():
        with Runtime.start("test") as runtime:
            assert not runtime.scheduler.is_remote
            assert_equal(kept_blocks(runtime, 1), -X[:, 0])
        assert_equal(in_scratch, -X[:, 0])
        refused("Save the result", np.asarray, on_workers)

    quiet = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", protocol="tcp", **quiet), Runtime.start("test") as runtime:
        in_scratch, on_workers = kept_blocks(runtime, 1e15), kept_blocks(runtime, 1)
        in_child(job)
        assert_equal(in_scratch, -X[:, 0])
