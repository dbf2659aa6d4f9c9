"""These tests listen on every interface, as pods do, so they run in a network of their own."""

import json
import os
import secrets
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.processes import SCALECLUST, eventually, is_listening, running

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/scaleclust"
S3_PORT = 15000
S3_KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}


def output_of(*command, text=None, **options):
    done = subprocess.run(
        list(map(str, command)), input=text, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session", autouse=True)
def private_network():
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.exit("These tests need a private network. Run them with: make test-deploy")
    output_of("ip", "link", "set", "lo", "up")


@pytest.fixture(scope="session")
def object_store():
    """Start moto, point this process at it, and return the endpoint."""
    import boto3

    endpoint = f"http://127.0.0.1:{S3_PORT}"
    settings = S3_KEYS | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
    }
    command = (SCALECLUST[0], "-m", "moto.server", "-H", "0.0.0.0", "-p", S3_PORT)
    with pytest.MonkeyPatch.context() as patch, running(*command):
        for name, value in (settings | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        eventually(lambda: is_listening(S3_PORT))
        boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1").create_bucket(
            Bucket="team"
        )
        yield endpoint


class Kubernetes:
    def __init__(self, kubeconfig):
        self.environment = os.environ | {"KUBECONFIG": str(kubeconfig)}

    def run(self, *command, text=None):
        return output_of(*command, text=text, env=self.environment)

    def get(self, namespace, kind):
        listed = json.loads(self.run("kubectl", "get", kind, "-n", namespace, "-o", "json"))
        return {item["metadata"]["name"]: item for item in listed["items"]}

    def restricted_namespace(self, name):
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )

    def apply(self, document):
        self.run("kubectl", "apply", "-f", "-", text=yaml.dump(document))


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    """A real etcd, API server and controller manager. With no kubelet, pods stay pending."""
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    server, etcd, key = "https://127.0.0.1:16443", "http://127.0.0.1:23790", folder / "accounts.key"
    output_of("openssl", "genrsa", "-out", key, "2048")
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    config = {
        "clusters": [
            {
                "name": "c",
                "cluster": {"server": server, "certificate-authority": "certs/apiserver.crt"},
            }
        ],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (folder / "kubeconfig").write_text(yaml.dump(config))
    cluster = Kubernetes(folder / "kubeconfig")
    with ExitStack() as stack:

        def start(program, **flags):
            options = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
            stack.enter_context(
                running(program, *options, log=folder / f"{program}.log", cwd=folder)
            )

        start(
            "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls="http://127.0.0.1:23800",
        )
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=16443,
            endpoint_reconciler_type="none",
            cert_dir="certs",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_cluster_ip_range="10.96.0.0/24",
            service_account_issuer=server,
            service_account_key_file=key,
            service_account_signing_key_file=key,
        )
        ready = ["kubectl", "get", "--raw", "/readyz"]
        eventually(
            lambda: (
                is_listening(16443)
                and not subprocess.run(
                    ready, env=cluster.environment, capture_output=True, check=False
                ).returncode
            )
        )
        start(
            "kube-controller-manager",
            kubeconfig="kubeconfig",
            secure_port=0,
            leader_elect="false",
            controllers="deployment,replicaset,job,serviceaccount",
        )
        for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule"):
            cluster.apply(_definition(kind))
        cluster.run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
        yield cluster


def _definition(kind):
    """Stands in for one of the Prometheus Operator's kinds, whose fields it does not check."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
