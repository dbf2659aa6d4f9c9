import shutil
import uuid

import numpy as np
import pytest
import zarr
from hypothesis import settings
from sklearn.datasets import make_blobs

from scaleclust.cli import main

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def s3_server():
    """A moto server on loopback, which this process and its workers are pointed at."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        yield endpoint
    server.stop()


@pytest.fixture
def bucket(s3_server):
    import boto3

    name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3", endpoint_url=s3_server, region_name="us-east-1").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def cluster(s3_server):
    """Two real worker processes. No client is current unless a test asks for `client`."""
    import dask

    from scaleclust.runtime.connect import loopback_cluster

    with loopback_cluster(2, 3 * 10**9) as cluster:
        # With these, a client needs only the address, as under `--scheduler`.
        credentials = {
            "distributed.comm.tls.ca-file": cluster.security.tls_ca_file,
            "distributed.comm.tls.client.cert": cluster.security.tls_client_cert,
            "distributed.comm.tls.client.key": cluster.security.tls_client_key,
        }
        with dask.config.set(credentials):
            yield cluster


@pytest.fixture
def on_workers(cluster):
    """Call this for a context in which jobs run on the worker processes."""
    from distributed import Client

    return lambda: Client(cluster.scheduler_address)


@pytest.fixture
def client(on_workers):
    with on_workers() as client:
        yield client


@pytest.fixture
def to_zarr(tmp_path):
    def write(values, name=None, **layout):
        path = str(tmp_path / (name or f"{uuid.uuid4().hex[:8]}.zarr"))
        zarr.create_array(path, data=values, **layout)
        return path

    return write


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, and return its status, output and errors."""

    def run(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return (status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def blobs():
    """Three well-separated clusters: enough rows for several blocks and shards."""
    X, y = make_blobs(9000, 6, centers=3, random_state=1)
    X = X.astype(np.float32)
    X.flags.writeable = False
    return X, y


@pytest.fixture
def browser_page():
    """A page in the Chromium on the PATH."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        quiet = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
