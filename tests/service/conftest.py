import http.client
import json
import os
import uuid
from contextlib import ExitStack, contextmanager

import pytest
import zarr

import scaleclust as sc
from tests.processes import SCALECLUST, eventually, free_port, running


class Served:
    """`scaleclust serve` in a folder of its own, which can be killed and started again."""

    def __init__(self, folder, stack, flags, token):
        self.folder, self.port, self.token = folder, free_port(), token
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder.parent / f"{folder.name}.log"
        self.client = sc.ServiceClient(self.url, token, patience=60)
        self._stack, self._flags = stack, flags

    def start(self):
        command = (*SCALECLUST, "serve", "--port", self.port, *self._flags)
        environment = os.environ | {"SCALECLUST_TOKEN": self.token or ""}
        self.process = self._stack.enter_context(
            running(*command, log=self.log, cwd=self.folder, env=environment)
        )
        eventually(lambda: self.request("GET", "/readyz")[0] == 200)

    def request(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    def until(self, job_id, condition):
        return eventually(lambda: condition(status := self.client.status(job_id)) and status)

    def in_em(self, job_id, attempt=1):
        return self.until(
            job_id,
            lambda s: s["attempts"] == attempt and (s["progress"] or {}).get("stage") == "em",
        )

    def child(self):
        (process,) = (c for forker in self.process.children() for c in forker.children())
        return process


@pytest.fixture(scope="session")
def serving(tmp_path_factory, blobs):
    @contextmanager
    def serve(*flags, token=None):
        folder = tmp_path_factory.mktemp("root")
        zarr.create_array(folder / "rows.zarr", data=blobs[0][:900])
        with ExitStack() as stack:
            served = Served(folder, stack, flags, token)
            served.start()
            yield served

    return serve


@pytest.fixture
def job():
    """Return a job with a new output. Its EM runs for as many iterations as are asked for."""

    def make(iterations=5, **changes):
        parameters = {"n_clusters": 3, "covariance_type": "EII", "tol": 0, "max_iter": iterations}
        fields = {"engine": "mixture", "input": "rows.zarr", "parameters": parameters}
        return fields | {"output": f"runs/{uuid.uuid4().hex}"} | changes

    return make
