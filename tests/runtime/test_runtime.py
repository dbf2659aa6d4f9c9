import asyncio
import gc
import json
import os
import ssl
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Security, rpc
from distributed.comm.core import FatalCommClosedError
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

import scaleclust as sc
from scaleclust.runtime import Blocks, Gather, Runtime, Shuffle
from scaleclust.runtime.connect import local_cluster
from scaleclust.runtime.outputs import BlockArray, deliver
from tests.runtime import passes

VALUES = np.arange(1000)
BOUNDS = np.arange(0, 1001, 50)
FITS, DOES_NOT_FIT = 8e3, 1e15


@pytest.fixture(params=["threads", "workers", "workers and S3"])
def runtime(request, tmp_path):
    with ExitStack() as stack:
        scratch = tmp_path / "scratch"
        if "workers" in request.param:
            request.getfixturevalue("client")
        if "S3" in request.param:
            scratch = request.getfixturevalue("bucket") + "/scratch"
        stack.enter_context(sc.resources(scratch=scratch))
        yield stack.enter_context(Runtime.start("test"))


def test_sums_add_in_block_order(runtime):
    values = np.random.default_rng(0).standard_normal((1000, 3)).astype(np.float32)
    with runtime.stage("adding"):
        total = runtime.sum(passes.moments, Blocks.split(values, BOUNDS))
    assert total.count == 1000
    np.testing.assert_array_equal(total.total, sum(b.sum(axis=0) for b in np.split(values, 20)))
    assert (runtime.timings["adding"]["rows"], runtime.timings["adding"]["edges"]) == (1000, 40)


@pytest.mark.parametrize("nbytes", [FITS, DOES_NOT_FIT])
def test_keep_then_shuffle(runtime, nbytes):
    kept = runtime.keep(passes.doubled, Blocks.split(VALUES, BOUNDS), nbytes=nbytes)
    parts, sizes = runtime.run(passes.by_remainder, kept, 6, into=(Shuffle(6, nbytes), Gather()))
    assert sizes == [50] * 20
    assert any(lease.on_scratch for lease in parts.leases) == (nbytes == DOES_NOT_FIT)
    for remainder, part in enumerate(runtime.map(passes.joined, parts)):
        np.testing.assert_array_equal(part, 2 * VALUES[remainder == 2 * VALUES % 6])


@pytest.mark.parametrize("nbytes", [FITS, DOES_NOT_FIT])
def test_a_wide_shuffle_goes_in_hops(runtime, nbytes, monkeypatch):
    for limit in ("MOST_HOLES", "MOST_HOLES_ON_WORKERS"):
        monkeypatch.setattr(f"scaleclust.runtime.shuffles.{limit}", 3)
    blocks = Blocks.split(VALUES, BOUNDS[::2])
    parts, _ = runtime.run(passes.by_remainder, blocks, 11, into=(Shuffle(13, nbytes), Gather()))
    for remainder, part in enumerate(runtime.map(passes.joined, parts)):
        np.testing.assert_array_equal(part, VALUES[remainder == VALUES % 11])
    assert len(parts) == 13
    assert max(len(list(pieces)) for pieces in parts) <= 3


def test_a_tasks_error_reaches_the_caller(runtime):
    with pytest.raises(sc.InputError, match="no good"):
        runtime.map(passes.refuse, Blocks.split(VALUES, BOUNDS))


def test_scratch_lasts_as_long_as_what_reads_it(tmp_path):
    with sc.resources(scratch=tmp_path), Runtime.start("test") as runtime:
        kept = runtime.keep(passes.doubled, Blocks.split(VALUES, BOUNDS), nbytes=DOES_NOT_FIT)
        lazy = deliver(runtime, BlockArray(kept, BOUNDS, VALUES.dtype), in_memory=False)[10:]
    del runtime, kept
    np.testing.assert_array_equal(lazy, 2 * VALUES[10:])
    del lazy
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_damaged_scratch_is_noticed(tmp_path):
    with sc.resources(scratch=tmp_path), Runtime.start("test") as runtime:
        kept = runtime.keep(passes.doubled, Blocks.split(VALUES, BOUNDS), nbytes=DOES_NOT_FIT)
        (path,) = tmp_path.glob("*/*/7")
        content = bytearray(path.read_bytes())
        content[200] ^= 1
        path.write_bytes(content)
        with pytest.raises(sc.CorruptDataError):
            runtime.map(passes.doubled, kept)


@pytest.mark.parametrize("nbytes", [FITS, DOES_NOT_FIT])
def test_a_loops_checkpoint_keeps_only_its_latest_blocks(nbytes, tmp_path):
    def attempt(n_rounds, fails):
        with sc.resources(scratch=tmp_path, checkpoint_seconds=0), Runtime.start("test") as runtime:
            runtime.identify("input", {})
            saved, save = runtime.progress("loop")
            blocks = saved[0] if saved else Blocks.split(VALUES, BOUNDS)
            for _ in range(n_rounds):
                save(blocks := runtime.keep(passes.doubled, blocks, nbytes=nbytes))
            if fails:
                raise KeyboardInterrupt
            return np.concatenate(list(blocks))

    with pytest.raises(KeyboardInterrupt):
        attempt(3, fails=True)
    assert len(list(tmp_path.glob("*/blocks-*"))) == 1
    np.testing.assert_array_equal(attempt(1, fails=False), 16 * VALUES)
    assert not list(tmp_path.glob("*checkpoints*"))


def test_a_task_too_large_is_refused():
    with (
        sc.resources(memory_limit="1GB"),
        Runtime.start("test") as runtime,
        pytest.raises(sc.ResourceError, match=r"about 2\.40 GB"),
    ):
        runtime.require(2e9, "This")


def test_a_killed_worker_loses_nothing_and_all_ports_are_loopback(tmp_path):
    with local_cluster(2), Runtime.start("test") as runtime:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [s for process in family for s in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}

        kept = runtime.keep(passes.doubled, Blocks.split(VALUES, BOUNDS), nbytes=FITS)
        assert runtime.sum(passes.die_once, kept, str(tmp_path / "died")) == 2 * VALUES.sum()
    assert (tmp_path / "died").exists()


def test_only_the_holder_of_the_certificate_reaches_the_cluster(cluster, client):
    async def identify(address, security):
        async with rpc(address, connection_args=security, timeout=0.2) as server:
            return await server.identity()

    workers = client.scheduler_info()["workers"]
    addresses = [cluster.scheduler_address, *workers, *(w["nanny"] for w in workers.values())]
    trusting = ssl.create_default_context(cadata=cluster.security.tls_ca_file)
    trusting.check_hostname = False
    stranger = Security.temporary().get_connection_args("client")
    stranger["ssl_context"].load_verify_locations(cadata=cluster.security.tls_ca_file)
    for address in addresses:
        assert asyncio.run(identify(address, cluster.security.get_connection_args("client")))
        for refused in (
            identify(address.replace("tls:", "tcp:"), {}),
            identify(address, {"ssl_context": trusting}),
            identify(address, stranger),
        ):
            with pytest.raises((OSError, FatalCommClosedError)):
                asyncio.run(refused)


def test_the_cluster_shows_other_users_only_its_metrics(cluster, client):
    info = client.scheduler_info()
    for server in (info, *info["workers"].values()):
        url = f"http://127.0.0.1:{server['services']['dashboard']}/sitemap.json"
        with urllib.request.urlopen(url) as response:
            assert set(json.load(response)["paths"]) == {"/health", "/metrics", "/sitemap.json"}
    key = cluster.security.tls_worker_key.splitlines()[1]
    for pid in client.run(os.getpid).values():
        process = psutil.Process(pid)
        assert key not in str([process.cmdline(), process.environ()])
    for worker in info["workers"].values():
        assert Path(worker["local_directory"]).parents[1].stat().st_mode & 0o777 == 0o700


def test_the_scheduler_and_the_workers_serve_our_metrics(client):
    def rows_at(port):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == "scaleclust_rows_total" and sample.labels == labels
        )

    labels = {"engine": "metered", "stage": "adding"}
    with Runtime.start("metered") as runtime, runtime.stage("adding"):
        runtime.sum(passes.moments, Blocks.split(VALUES, BOUNDS))
    info = client.scheduler_info()
    assert REGISTRY.get_sample_value("scaleclust_rows_total", labels) == 1000
    assert rows_at(info["services"]["dashboard"]) == 1000
    assert sum(rows_at(w["services"]["dashboard"]) for w in info["workers"].values()) == 1000
