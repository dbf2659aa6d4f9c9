import dask
import numpy as np
import pytest
from distributed import Client

import scaleclust as sc
from scaleclust.core import events
from scaleclust.runtime.connect import loopback_cluster
from tests.faults.injected import DieOnceInEachStage
from tests.processes import (
    eventually,
    free_port,
    kill_tree,
    running,
    scheduler_command,
    worker_command,
)


@pytest.fixture(scope="module")
def mortal_cluster():
    forking = dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    with forking, loopback_cluster(2, 3 * 10**9) as cluster:
        yield cluster


def test_a_worker_is_killed_in_each_stage(case, mortal_cluster, tmp_path):
    (deaths := tmp_path / "deaths").mkdir()
    with (
        Client(mortal_cluster) as client,
        sc.resources(scratch=tmp_path / "scratch", checkpoint_seconds=0),
    ):
        client.register_plugin(DieOnceInEachStage(deaths), name="die")
        try:
            case.make().fit(case.path).save(tmp_path / "result")
        finally:
            client.unregister_worker_plugin("die")
        eventually(lambda: len(client.nthreads()) == 2)
    assert {"read", "exemplars", "write"} < {path.name for path in deaths.iterdir()}
    loaded = sc.load(tmp_path / "result")
    np.testing.assert_array_equal(loaded.labels_, case.expected.labels_)
    np.testing.assert_array_equal(loaded.confidence_, case.expected.confidence_)


def test_workers_leave_and_join(case, mortal_cluster):
    counts, stages = iter([1, 3, 2]), []

    def rescale(event):
        if event.finished and (count := next(counts, None)):
            mortal_cluster.scale(count)
            eventually(lambda: len(client.nthreads()) == count)
            stages.append(event.stage)

    with Client(mortal_cluster) as client, events.listening(rescale):
        labels = np.asarray(case.make().fit(case.path).labels_)
    assert len(stages) == 3
    np.testing.assert_array_equal(labels, case.expected.labels_)


def test_a_lost_scheduler_is_a_clear_error(blobs, to_zarr, cli, tmp_path):
    port = free_port()
    command = ("fit", "forest", to_zarr(blobs[0]), tmp_path / "result")

    def strike(event):
        if event.stage == "search":
            kill_tree(scheduler)

    with (
        running(*scheduler_command(port)) as scheduler,
        running(*worker_command(port)),
        events.listening(strike),
        dask.config.set({"distributed.comm.timeouts.connect": "8s"}),
    ):
        status, _, errors = cli(*command, "--scheduler", f"tcp://127.0.0.1:{port}")
    assert (status, "scheduler was lost" in errors) == (3, True)
    assert not (tmp_path / "result").exists()
