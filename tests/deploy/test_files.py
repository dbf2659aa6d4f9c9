import json
import os
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

import scaleclust as sc
from scaleclust.jobs.job import read_job
from tests.deploy.conftest import CHART, ROOT, output_of

DEPLOY = ROOT / "deploy"


def test_the_alert_rules():
    output_of("promtool", "check", "config", "prometheus.yaml", cwd=DEPLOY)
    output_of("promtool", "test", "rules", "alerts.test.yaml", cwd=DEPLOY)


def test_the_compose_file_is_valid_and_publishes_only_on_loopback(tmp_path):
    environment = os.environ | {"SCALECLUST_TOKEN": "x", "DATA": str(tmp_path)}
    config = json.loads(
        output_of("docker-compose", "config", "--format=json", cwd=DEPLOY, env=environment)
    )
    ports = [port for service in config["services"].values() for port in service.get("ports", ())]
    assert {(port["host_ip"], port["target"]) for port in ports} == {
        ("127.0.0.1", 8780),
        ("127.0.0.1", 3000),
    }


@pytest.mark.parametrize("path", sorted(DEPLOY.glob("jobs/*.yaml")), ids=lambda path: path.name)
def test_the_example_jobs_are_valid(path):
    assert read_job(path).estimator().engine_name == yaml.safe_load(path.read_text())["engine"]


def test_the_pins_and_the_chart_follow_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (DEPLOY / "requirements.txt").read_text().split())
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["service"]
    ):
        assert pins[needed.name] in needed.specifier
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == sc.__version__
