import subprocess
from base64 import b64encode

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import scaleclust as sc
from tests.processes import SCALECLUST, free_port

ENDLESS = 10**9


@pytest.fixture(scope="module")
def served(serving):
    with serving("--queue-limit", 3, "--expect", "cells=26") as served:
        yield served


def test_a_job_gives_what_python_does(served, job, blobs):
    fields = job(engine="forest", parameters={})
    status, created = served.request("POST", "/v1/jobs", fields)
    assert (status, created["state"]) == (201, "queued")
    assert served.client.wait(created["id"])["state"] == "succeeded"
    expected = sc.BayesianSpanningForest().fit(blobs[0][:900])
    np.testing.assert_array_equal(
        sc.load(served.folder / fields["output"]).labels_, expected.labels_
    )
    assert served.client.result(created["id"])["cluster_sizes"] == expected.cluster_sizes_.tolist()
    assert served.request("POST", f"/v1/jobs/{created['id']}/cancel")[0] == 409


def test_one_key_makes_one_job(served, job):
    fields = job()
    answers = [
        served.request("POST", "/v1/jobs", each, Idempotency_Key="k")
        for each in (fields, fields, job())
    ]
    assert [status for status, _ in answers] == [201, 200, 409]
    assert answers[0][1]["id"] == answers[1][1]["id"]
    assert served.client.wait(answers[0][1]["id"])["attempts"] == 1


def test_the_queue_its_pages_and_cancelling(served, job):
    first = served.client.submit(job(ENDLESS))["id"]
    served.in_em(first)
    served.until(first, lambda status: status["progress"]["rows"] > 0)
    waiting = [served.client.submit(job())["id"] for _ in range(3)]
    status, refusal = served.request("POST", "/v1/jobs", job())
    assert (status, "limit of 3" in refusal["detail"]) == (429, True)
    assert served.request("GET", f"/v1/jobs/{first}/result")[0] == 409

    page = served.request("GET", "/v1/jobs?limit=2&state=queued")[1]
    rest = served.request("GET", f"/v1/jobs?limit=2&state=queued&before={page['next']}")[1]
    assert [each["id"] for each in page["jobs"] + rest["jobs"]] == waiting[::-1]
    assert rest["next"] is None

    assert served.client.cancel(waiting[0])["state"] == "cancelled"
    served.client.cancel(first)
    states = [served.client.wait(each)["state"] for each in (first, *waiting)]
    assert states == ["cancelled", "cancelled", "succeeded", "succeeded"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"engine": "kmeans"}, "choose from"),
        ({"parameters": {"n_clusters": 0}}, "n_clusters is 0"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "scheduler is not a known setting"),
        ({"gates": {"max_churn": 2}}, "max_churn is 2"),
        ({"input": "../rows.zarr"}, "must be relative"),
        ({"previous": "/tmp"}, "must be relative"),
        ({"output": "s3://name:hunter2@bucket/key"}, "must be relative"),
        ({"output": ".scaleclust/x"}, "outside the allowed roots"),
        ({"key": "\ud800"}, "cannot be printed|valid string"),
        ({"output": "a\ud800"}, "must be relative|valid string"),
    ],
)
def test_a_bad_job_is_refused_at_once(served, job, changes, message):
    with pytest.raises(sc.ScaleclustError, match=message):
        served.client.submit(job(**changes))
    status, refusal = served.request("POST", "/v1/jobs", job(**changes))
    assert (status, "hunter2" in refusal["detail"]) == (422, False)


def test_bad_requests(served, job):
    as_json = {"Content_Type": "application/json"}
    assert served.request("POST", "/v1/jobs", "{", **as_json)[0] == 400
    assert served.request("POST", "/v1/jobs", "[" * 60_000, **as_json)[0] == 400
    assert served.request("POST", "/v1/jobs", job(key="x" * 70_000))[0] == 413
    assert served.request("POST", "/v1/jobs", iter([b" " * 70_000]), **as_json)[0] == 413
    assert served.request("GET", "/v1/jobs/unknown")[0] == 404
    assert served.request("GET", "/v1/jobs?limit=0")[0] == 422
    assert (
        "engine"
        in served.request("GET", "/openapi.json")[1]["components"]["schemas"]["Job"]["required"]
    )


def test_the_commands_and_the_schedules_metrics(served, job, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALECLUST_URL", served.url)

    def submit(fields, *flags):
        (tmp_path / "job.yaml").write_text(yaml.dump(fields))
        return cli("submit", tmp_path / "job.yaml", *flags)

    def metric(name, **labels):
        families = text_string_to_metric_families(served.request("GET", "/metrics")[1])
        return next(
            s.value for f in families for s in f.samples if (s.name, s.labels) == (name, labels)
        )

    nightly = job(output="cells/{date}")
    first, again = (submit(nightly, "--wait", "--schedule", "cells") for _ in range(2))
    assert (first[0], "3 clusters in 900 rows" in first[1], again) == (0, True, first)
    success = metric("scaleclust_schedule_last_success_timestamp_seconds", schedule="cells")
    assert metric(
        "scaleclust_schedule_deadline_timestamp_seconds", schedule="cells"
    ) == pytest.approx(success + 26 * 3600, abs=1)
    assert metric("scaleclust_rows_total", engine="mixture", stage="read") >= 900

    gated = submit(
        nightly | {"gates": {"max_clusters": 2}},
        "--wait",
        "--schedule",
        "cells",
        "--date",
        "2020-01-01",
    )
    assert (gated[0], metric("scaleclust_schedule_failed", schedule="cells")) == (4, 1)
    late = job(input="late.zarr")
    status, _, errors = submit(late, "--wait", "--schedule", "late")
    assert (status, "no Zarr array" in errors) == (2, True)
    (served.folder / "late.zarr").symlink_to("rows.zarr")
    assert submit(late, "--wait", "--schedule", "late")[0] == 0

    job_id = submit(job(ENDLESS))[1].strip()
    assert cli("cancel", job_id)[:2] == (0, "cancelled\n")
    assert cli("jobs", "--state", "cancelled", "--limit", 1)[1].startswith(job_id)
    assert cli("jobs", "--url", f"http://127.0.0.1:{free_port()}", "--patience", 0)[0] == 3


def test_the_page_in_a_browser(served, job, browser_page):
    markup = "<img src=x onerror=alert(1)>"
    served.client.wait(served.client.submit(job(output=markup))["id"])
    endless = served.in_em(served.client.submit(job(ENDLESS))["id"])["id"]
    browser_page.goto(served.url)
    rows = browser_page.locator("tr").all_inner_texts()
    assert ("running" in rows[1], "em, " in rows[1], markup in rows[2]) == (True, True, True)
    assert browser_page.locator("img").count() == 0
    served.client.cancel(endless)
    browser_page.locator("td", has_text="cancelled").first.wait_for()
    browser_page.locator("meta[content='30']").wait_for(state="attached")
    browser_page.get_by_role("link", name="report").first.click(timeout=100_000)
    assert browser_page.locator("h1").inner_text() == "3 clusters in 900 rows"


def test_another_origin_cannot_submit(served, job):
    assert served.request("POST", "/v1/jobs", job(), Origin="http://other.example")[0] == 403
    assert served.request("POST", "/v1/jobs", job(), Origin="null")[0] == 403
    assert served.request("POST", "/v1/jobs", job(), Content_Type="text/plain")[0] == 400
    assert served.request("GET", "/v1/jobs", Host="other.example")[0] == 403


def test_a_link_inside_an_input_cannot_lead_out(served, job, blobs, tmp_path):
    np.save(tmp_path / "outside.npy", blobs[0])
    (served.folder / "parts").mkdir()
    (served.folder / "parts/a.parquet").symlink_to(tmp_path / "outside.npy")
    ended = served.client.wait(served.client.submit(job(input="parts"))["id"])
    assert "outside the allowed roots" in ended["error"]


def test_a_token_guards_all_but_the_probes(serving, job):
    token = "correct-horse-battery-staple"
    with serving(token=token) as served:
        for path in ("/", "/v1/jobs", "/v1/jobs/x/report", f"/v1/jobs?token={token}"):
            assert served.request("GET", path)[0] == 401
        assert served.request("POST", "/v1/jobs", job(), Authorization="Bearer wrong")[0] == 401
        assert served.request("GET", "/metrics")[0] == served.request("GET", "/healthz")[0] == 200
        as_password = {"Authorization": "Basic " + b64encode(f"me:{token}".encode()).decode()}
        assert served.request("GET", "/", **as_password)[0] == 200
        assert served.request("POST", "/v1/jobs", job(), **as_password)[0] == 401
        assert served.client.wait(served.client.submit(job())["id"])["state"] == "succeeded"
    assert token not in served.log.read_text()


def test_no_token_no_listening_beyond_loopback(cli, monkeypatch):
    monkeypatch.delenv("SCALECLUST_TOKEN", raising=False)
    monkeypatch.setattr("scaleclust.service.server.Service", None)
    status, _, errors = cli("serve", "--host", "0.0.0.0")
    assert (status, "needs a token" in errors) == (2, True)


def test_one_service_for_each_database(served):
    command = [*SCALECLUST, "serve", "--port", str(free_port())]
    second = subprocess.run(
        command, cwd=served.folder, capture_output=True, text=True, check=False, timeout=60
    )
    assert (second.returncode, "Another service" in second.stderr) == (3, True)
