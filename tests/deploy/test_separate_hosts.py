"""A scheduler and workers that each have their own network and disk, and share an object store."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client

import scaleclust as sc
from scaleclust.engines import ENGINES
from scaleclust.storage.location import Location
from scaleclust.storage.zarr_arrays import write_matrix
from tests.deploy.conftest import S3_PORT, output_of
from tests.processes import DASK, eventually, running

BRIDGE, SCHEDULER, WORKERS = "10.77.0.1", "10.77.0.2", ("10.77.0.3", "10.77.0.4")
# Hide the driver's files, wait for the network cable, and then become the command.
HOST = """
mount -t tmpfs own "$TMPDIR" && ip link set lo up
until ip link set cable up 2>/dev/null; do sleep 0.05; done
ip address add "$0/24" dev cable && exec "$@"
"""


@pytest.fixture(scope="module")
def hosts(object_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    for words in (
        "link add switch type bridge",
        f"address add {BRIDGE}/24 dev switch",
        "link set switch up",
    ):
        output_of("ip", *words.split())
    environment = os.environ | {
        "TMPDIR": str(folder),
        "AWS_ENDPOINT_URL": f"http://{BRIDGE}:{S3_PORT}",
    }
    worker = (
        "worker",
        f"tcp://{SCHEDULER}:8786",
        "--nthreads=1",
        "--memory-limit=2GB",
        "--no-nanny",
    )
    with ExitStack() as stack:
        for number, address in enumerate((SCHEDULER, *WORKERS)):
            role = ("scheduler",) if address == SCHEDULER else worker
            command = (
                "unshare",
                "--net",
                "--mount",
                "sh",
                "-c",
                HOST,
                address,
                *DASK,
                *role,
                f"--host={address}",
            )
            host = stack.enter_context(running(*command, env=environment))
            eventually(lambda host=host: host.name() == "sh")
            output_of(
                "ip",
                "link",
                "add",
                f"port{number}",
                "type",
                "veth",
                "peer",
                "name",
                "cable",
                "netns",
                host.pid,
            )
            output_of("ip", "link", "set", f"port{number}", "master", "switch", "up")
        with Client(f"tcp://{SCHEDULER}:8786", timeout=60) as client:
            client.wait_for_workers(len(WORKERS), timeout=60)
        yield folder


@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_relies_on_a_shared_disk(hosts, engine, blobs, monkeypatch):
    place, make = f"s3://team/{engine}", ENGINES[engine].estimator()
    write_matrix(Location.parse(f"{place}/rows"), blobs[0])
    expected = make(n_clusters=3).fit(blobs[0])
    monkeypatch.setattr("tempfile.tempdir", str(hosts))
    if engine in ("forest", "linkage"):
        monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    with (
        Client(f"tcp://{SCHEDULER}:8786"),
        sc.resources(scratch=f"{place}/scratch", checkpoint_seconds=0),
    ):
        model = make(n_clusters=3).fit(f"{place}/rows")
        model.save(f"{place}/result")
        model.save(hosts / engine)
    for path in (f"{place}/result", hosts / engine):
        np.testing.assert_array_equal(sc.load(path).labels_, expected.labels_)


def test_a_file_that_only_the_driver_has_is_never_read_as_zeros(hosts, blobs):
    write_matrix(Location.parse(hosts / "rows"), blobs[0])
    with Client(f"tcp://{SCHEDULER}:8786"), pytest.raises(sc.InputError, match="not visible"):
        sc.BayesianSpanningForest().fit(hosts / "rows")
