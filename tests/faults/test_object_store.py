import itertools
import threading

import numpy as np
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import scaleclust as sc
from scaleclust.storage.location import Location
from scaleclust.storage.zarr_arrays import write_matrix


@pytest.fixture
def faults(bucket, monkeypatch):
    """Serve the same buckets through a filter. Append to it a function that gives a status."""
    rules, store = [], DomainDispatcherApplication(create_backend_app)

    def application(request, respond):
        for status in filter(
            None, (rule(request["REQUEST_METHOD"], request["PATH_INFO"]) for rule in rules)
        ):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond(f"{status} Fault", [("Content-Length", "0")])
            return []
        return store(request, respond)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    yield rules
    server.shutdown()


def test_passing_errors_change_nothing(case, bucket, faults, cli):
    write_matrix(Location.parse(f"{bucket}/rows"), case.X)
    requests = itertools.count()
    faults.append(lambda *_: {5: 500, 35: 503}.get(next(requests) % 60))
    flags = ("--scratch", f"{bucket}/scratch", "--checkpoint-seconds", 0)
    assert cli(*case.command(f"{bucket}/result", *flags, source=f"{bucket}/rows"))[0] == 0
    assert next(requests) > 120
    faults.clear()
    np.testing.assert_array_equal(sc.load(f"{bucket}/result").labels_, case.expected.labels_)
    assert not list(Location.parse(f"{bucket}/scratch").names())


@pytest.mark.parametrize(("method", "part"), [("GET", "/rows/c/"), ("PUT", "/confidence/c/")])
def test_a_lasting_refusal_is_a_clear_error(case, bucket, faults, cli, method, part):
    write_matrix(Location.parse(f"{bucket}/rows"), case.X)
    faults.append(lambda verb, path: verb == method and part in path and 403)
    status, _, errors = cli(*case.command(f"{bucket}/result", source=f"{bucket}/rows"))
    assert (status, "error: Cannot" in errors) == (2, True)
    with pytest.raises(sc.InputError, match="no whole result"):
        sc.load(f"{bucket}/result")
