"""Each fault must end in the labels of an undisturbed run, or in a clear error."""

import io
import threading
from multiprocessing import forkserver
from types import SimpleNamespace

import pytest
import zarr
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from scaleclust.engines import ENGINES


@pytest.fixture(scope="session", autouse=True)
def quick_forks():
    """Processes that are started again and again should not each import everything."""
    modules = [entry.module for entry in ENGINES.values()]
    forkserver.set_forkserver_preload(
        [*modules, "distributed", "scaleclust.cli.fit", "tests.faults.injected"]
    )
    forkserver.ensure_running()


@pytest.fixture
def s3_filter(bucket, monkeypatch):
    """Serve the same buckets through `rule(request, carry_out)`.

    It returns a status, or what `carry_out()` gave it, or None to let the request pass.
    """
    store = DomainDispatcherApplication(create_backend_app)
    front = SimpleNamespace(rule=lambda *_: None)

    @Request.application
    def application(request):
        body = request.get_data()

        def carry_out():
            environ = request.environ | {"wsgi.input": io.BytesIO(body)}
            return Response.from_app(store, environ, buffered=True)

        answer = front.rule(request, carry_out) or carry_out()
        return Response(status=answer) if isinstance(answer, int) else answer

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    yield front
    server.shutdown()


@pytest.fixture(params=ENGINES, scope="module")
def case(request, blobs, tmp_path_factory):
    """An engine, an input of two blocks, and the undisturbed fit."""
    X, path = blobs[0][:4200], str(tmp_path_factory.mktemp("input") / "rows.zarr")
    zarr.create_array(path, data=X)

    def make():
        return ENGINES[request.param].estimator()(n_clusters=3)

    def command(output, *flags, source=path):
        return list(map(str, ["fit", request.param, source, output, "--n-clusters", 3, *flags]))

    return SimpleNamespace(X=X, path=path, make=make, command=command, expected=make().fit(X))
