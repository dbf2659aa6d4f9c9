"""The installed chart's containers as processes, from an S3 bucket to a result and its metrics."""

import json
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs
import pytest
import yaml
from distributed import Client
from distributed.security import Security

import scaleclust as sc
from scaleclust.storage.location import Location
from scaleclust.storage.zarr_arrays import write_matrix
from tests.deploy.conftest import CHART, ROOT, S3_KEYS, output_of
from tests.deploy.kubelet import Pod
from tests.processes import eventually, running

PROMETHEUS = "127.0.0.1:19090"


def fetch(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return response.read().decode() or True


def series(expression):
    answer = fetch(
        f"http://{PROMETHEUS}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    )
    return json.loads(answer)["data"]["result"]


@pytest.fixture(scope="module")
def stack(kubernetes, object_store, blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    kubernetes.restricted_namespace("stack")
    keys = (f"--from-literal={name}={value}" for name, value in S3_KEYS.items())
    kubernetes.run("kubectl", "create", "secret", "generic", "s3-keys", "-n", "stack", *keys)
    kubernetes.run(
        "helm", "install", "r", CHART, "-n", "stack", "-f", CHART / "ci/s3-nightly-values.yaml"
    )
    objects = {
        kind: kubernetes.get("stack", kind) for kind in ("secrets", "configmaps", "services")
    }
    specs = {
        name.rpartition("-")[2]: each["spec"]["template"]["spec"]
        for name, each in kubernetes.get("stack", "deployments").items()
    }
    (cronjob,) = kubernetes.get("stack", "cronjobs").values()
    nightly = Pod(
        cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"],
        folder / "nightly",
        None,
        objects,
    )
    places = (
        ("api", "127.0.0.1"),
        ("scheduler", "127.0.0.1"),
        ("worker", "127.0.0.2"),
        ("worker", "127.0.0.3"),
    )
    pods = [
        Pod(specs[role], folder / f"{role}-{address}", address, objects) for role, address in places
    ]
    write_matrix(Location.parse("s3://team/lake/embeddings.zarr"), blobs[0])

    targets = [
        pod.url("http" if pod is pods[0] else "metrics").removeprefix("http://") for pod in pods
    ]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy/alerts.yaml")],
        "scrape_configs": [{"job_name": "scaleclust", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yaml").write_text(yaml.dump(config))
    prometheus = (
        "prometheus",
        "--config.file=prometheus.yaml",
        "--storage.tsdb.path=series",
        f"--web.listen-address={PROMETHEUS}",
    )
    with ExitStack() as processes:
        processes.enter_context(running(*prometheus, cwd=folder, log=folder / "prometheus.log"))
        for pod in pods:
            # The image's compiled code, which an init container would copy.
            (compiled := Path(pod.environment["NUMBA_CACHE_DIR"])).mkdir()
            (compiled / "scaleclust").symlink_to(
                platformdirs.user_cache_path("scaleclust", ensure_exists=True)
            )
            processes.enter_context(
                running(*pod.command, env=pod.environment, log=pod.log, cwd=folder)
            )
        for probe in (url for pod in pods for url in pod.probes()):
            eventually(lambda probe=probe: fetch(probe))
        eventually(lambda: len(series("up == 1")) == len(pods))

        def fire(*flags):
            return output_of(*nightly.command, *flags, env=nightly.environment)

        yield SimpleNamespace(
            pods=pods,
            nightly=nightly,
            fire=fire,
            folder=folder,
            first=fire("--date=2020-01-01"),
            second=fire(),
        )


def test_the_nightly_job_runs_and_can_fire_twice(stack, blobs):
    assert stack.fire() == stack.second != stack.first
    (_, name) = sorted(Location.parse("s3://team/clustering/runs").children())
    model = sc.load(f"s3://team/clustering/runs/{name}")
    expected = sc.BayesianSpanningForest(metric="cosine").fit(blobs[0])
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.changes_["churn"] == 0
    eventually(lambda: series("sum(dask_scheduler_tasks_compute_seconds_total) > 0"))
    assert not list(Location.parse("s3://team/scratch").names())


def test_no_secret_reaches_a_log_or_a_result(stack):
    token = (stack.folder / "nightly/token/token").read_text()
    results = Location.parse("s3://team/clustering")
    texts = [pod.log.read_text() for pod in stack.pods] + [stack.first]
    texts += [
        (results / name).read().decode() for name in results.names() if name.endswith(".json")
    ]
    assert not [secret for secret in (token, *S3_KEYS.values()) if secret in "".join(texts)]


def test_only_a_client_with_the_certificate_connects(stack, tmp_path):
    example = re.search(
        r"```py\n(.*?Security.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL
    )[1]
    example = example.replace("s3://bucket/", "s3://team/lake/")
    printed = output_of(sys.executable, "-c", example, cwd=stack.folder / "api-127.0.0.1/tls")
    assert printed.strip() == "3"

    output_of(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=other",
        "-keyout",
        "key",
        "-out",
        "cert",
        cwd=tmp_path,
    )
    authority = str(stack.folder / "api-127.0.0.1/tls/ca.crt")
    foreign = Security(
        tls_ca_file=authority,
        tls_client_cert=str(tmp_path / "cert"),
        tls_client_key=str(tmp_path / "key"),
    )
    for address, security in (("tcp://127.0.0.1:8786", None), ("tls://127.0.0.1:8786", foreign)):
        with pytest.raises(OSError, match=r"connect|closed"):
            Client(address, security=security, timeout=1)


def test_every_query_and_alert_refers_to_series_that_exist(stack):
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = target["expr"].replace("$__rate_interval", "1m")
        eventually(lambda query=query: series(query), 20)
    (group,) = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        selectors = re.findall(r"scaleclust_\w+(?:\{.*?\})?", rule["expr"])
        assert selectors
        assert all(map(series, selectors)), rule
    assert not series("ALERTS{alertstate='firing'}")


def test_a_failed_night_fires_its_alert(stack):
    Location.parse("s3://team/lake/embeddings.zarr").remove()
    failed = subprocess.run(
        [*stack.nightly.command, "--date=2020-01-02"],
        env=stack.nightly.environment,
        capture_output=True,
        check=False,
    )
    assert failed.returncode == 2
    eventually(lambda: series("ALERTS{alertname='ScaleclustNightlyFailed', schedule='embeddings'}"))
    ours = "".join(
        line
        for line in fetch(stack.pods[0].url("http", "/metrics")).splitlines(True)
        if "scaleclust_" in line
    )
    output_of("promtool", "check", "metrics", text=ours)
