"""The chart on a real API server, with strict validation and restricted admission."""

import pytest
import yaml

from scaleclust.jobs.job import Job
from tests.deploy.conftest import CHART
from tests.processes import eventually

STRICT = ("--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")
NIGHTLY = (
    "nightly[0].name=a,nightly[0].job.engine=forest,nightly[0].job.output=x,nightly[0].schedule="
)
VALUES = {"defaults": CHART / "values.yaml"} | {
    path.stem: path for path in sorted(CHART.glob("ci/*.yaml"))
}


@pytest.mark.parametrize("name", VALUES)
def test_installs_and_upgrades(kubernetes, name):
    kubernetes.restricted_namespace(name)
    release = ("a-release-with-quite-a-long-name", CHART, "-n", name, "-f", VALUES[name])
    kubernetes.run(
        "kubectl", "apply", "-n", name, *STRICT, text=kubernetes.run("helm", "template", *release)
    )
    kubernetes.run("helm", "install", *release)

    nightly = kubernetes.get(name, "cronjobs")
    for cronjob in nightly:
        kubernetes.run("kubectl", "create", "job", cronjob, f"--from=cronjob/{cronjob}", "-n", name)
        stored = kubernetes.get(name, "configmaps")[f"{cronjob}-job"]["data"]["job.yaml"]
        Job.parse(yaml.safe_load(stored)).estimator()
    deployments = kubernetes.get(name, "deployments")
    wanted = sum(each["spec"]["replicas"] for each in deployments.values()) + len(nightly)
    eventually(lambda: len(kubernetes.get(name, "pods")) == wanted)
    assert len(deployments) == (1 if "external" in name else 3)

    def secrets():
        return {n: s["data"] for n, s in kubernetes.get(name, "secrets").items() if "helm" not in n}

    before = secrets()
    kubernetes.run("helm", "upgrade", *release, "--set", "image.tag=next")
    assert secrets() == before
    assert len(before) == (0 if "external" in name else 2)
    for each in kubernetes.get(name, "deployments").values():
        assert each["spec"]["template"]["spec"]["containers"][0]["image"].endswith(":next")
    for policy in kubernetes.get(name, "networkpolicies").values():
        assert all(rule["from"] for rule in policy["spec"]["ingress"])


@pytest.mark.parametrize(
    ("sound", "faulty"),
    [("runAsNonRoot: true", "runAsNonRoot: false"), ("enableServiceLinks", "enableServiceLink")],
)
def test_the_server_would_notice_a_fault(kubernetes, sound, faulty):
    kubernetes.restricted_namespace("faults")
    rendered = kubernetes.run("helm", "template", "r", CHART).replace(sound, faulty)
    with pytest.raises(AssertionError, match=faulty.partition(":")[0]):
        kubernetes.run("kubectl", "apply", "-n", "faults", *STRICT, text=rendered)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("workers.replica=3", "replica"),
        ("scheduler.external=tls://other:8786", "tls.existingSecret"),
        ("ingress.enabled=true", "ingress.host"),
        (NIGHTLY + "@weekly", "staleAfterHours"),
        (
            NIGHTLY + "@hourly",
            "schedule",
        ),
    ],
)
def test_bad_values_are_refused(kubernetes, setting, message):
    with pytest.raises(AssertionError, match=message):
        kubernetes.run("helm", "template", "r", CHART, "--set", setting)
