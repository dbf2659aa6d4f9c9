import json
import os
import socket
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
import zarr

import scaleclust as sc
from scaleclust.core import events
from scaleclust.storage.location import Location


@pytest.fixture
def source(blobs, to_zarr):
    return to_zarr(blobs[0][:1000], "rows.zarr")


def labels_of(result):
    return np.asarray(sc.load(result).labels_)


def assert_refused(outcome, words, status=2):
    assert outcome[0] == status
    assert outcome[2].count("error: ") == 1
    assert words in outcome[2]


def test_demo(cli):
    status, output, _ = cli("demo")
    assert status == 0
    assert float(output.split()[-1]) > 0.85


def test_help_imports_nothing_heavy():
    code = "from scaleclust.cli import main; import sys; main(['--help']); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "demo" in imported
    assert not {"numba", "dask", "zarr", "sklearn", "scipy"} & set(imported)


def test_progress_goes_to_standard_error(cli, source, tmp_path):
    _, output, errors = cli("fit", "forest", source, tmp_path / "a")
    assert "3 clusters in 1,000 rows" in output
    assert "forest: read done" in errors
    assert cli("fit", "forest", source, tmp_path / "b", "--quiet")[2] == ""


def test_a_graph_is_built_once_and_reused(cli, source, tmp_path):
    graph, reused, fresh = (tmp_path / name for name in ("graph", "reused", "fresh"))
    assert cli("graph", source, graph, "--metric", "cosine")[0] == 0
    assert cli("fit", "forest", source, reused, "--graph", graph)[0] == 0
    assert cli("fit", "forest", source, fresh, "--metric", "cosine")[0] == 0
    np.testing.assert_array_equal(labels_of(reused), labels_of(fresh))
    assert "search" not in json.loads(cli("show", reused, "--json")[1])["timings"]


def test_from_s3_to_s3_on_a_cluster(cli, cluster, bucket, blobs):
    group = zarr.open_group(Location.parse(f"{bucket}/cells").zarr_store(read_only=False))
    group.create_array("obsm/X_pca", data=blobs[0])
    where = ["--scheduler", cluster.scheduler_address, "--key", "obsm/X_pca"]
    assert cli("fit", "forest", f"{bucket}/cells", f"{bucket}/out", *where)[0] == 0
    expected = sc.BayesianSpanningForest().fit(blobs[0]).labels_
    np.testing.assert_array_equal(labels_of(f"{bucket}/out"), expected)


def test_a_local_cluster_with_no_home_folder(source, tmp_path):
    """A file where the home folder should be stops even root from writing there."""
    (tmp_path / "home").touch()
    environment = os.environ | {"HOME": str(tmp_path / "home")}
    for name in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        environment.pop(name, None)
    arguments = ["graph", source, tmp_path / "out", "--workers", "1", "--memory-limit", "1GB"]
    subprocess.run([sys.executable, "-m", "scaleclust", *arguments], env=environment, check=True)
    np.testing.assert_array_equal(sc.load(tmp_path / "out").indices, sc.knn_graph(source).indices)


def test_metrics_are_served_while_a_job_runs(cli, source, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    pages = []

    def scrape(event):
        if event.stage == "write" and event.finished:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
                pages.append(response.read().decode())

    with events.listening(scrape):
        cli("fit", "forest", source, tmp_path / "out", "--metrics-port", port)
    for quantity in ("rows", "edges", "seconds"):
        assert f'scaleclust_{quantity}_total{{engine="forest",stage="leaves"}}' in pages[0]


@pytest.mark.parametrize("output", ["rows.zarr", "rows.zarr/inside", ".", "link", "notes"])
def test_an_output_that_would_harm_data_is_refused(cli, source, tmp_path, output):
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "notes").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    assert_refused(cli("fit", "forest", source, tmp_path / output, "--overwrite"), "elsewhere")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--n-clusters", "0"], "--n-clusters is 0"),
        (["--n-clusters", "many"], "many"),
        (["--n-clusters", "5000"], "at most"),
        (["--no-such-flag"], "--no-such-flag"),
        (["--memory-limit", "lots"], "not a memory size"),
        (["--labels", "y.zarr"], "takes no labels"),
        (["--key", "X"], "needs no key"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(cli, source, tmp_path, flags, words):
    assert_refused(cli("fit", "forest", source, tmp_path / "out", *flags), words)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.zarr"]


def test_too_little_memory_is_refused(cli, source, tmp_path):
    outcome = cli("fit", "forest", source, tmp_path / "out", "--memory-limit", "100MB")
    assert_refused(outcome, "would need about", status=3)


JOB = "engine: forest\ninput: rows.zarr\noutput: out\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (JOB + "paramters: {}", "paramters is not a known setting"),
        (JOB + "parameters: {n_cluster: 3}", "n_cluster is not a known setting"),
        (JOB + "output: other", "set twice, on line 4"),
        (JOB + "parameters: {a: &a [1], b: *a}", "aliases"),
        (JOB.replace("forest", "kmeans"), "choose from forest"),
        ("engine: forest", "input is required"),
        ("engine: [", "Cannot read"),
        ("[" * 5000, "Cannot read"),
        ("", "the settings"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_job_file(cli, tmp_path, text, words):
    (tmp_path / "job.yaml").write_text(text)
    assert_refused(cli("run", tmp_path / "job.yaml"), words)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_file_from_windows(cli, source, tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(JOB, encoding, newline="\r\n")
    assert cli("run", "job.yaml")[0] == 0
    assert_refused(cli("run", "job.yaml"), "--overwrite")
    assert cli("run", "job.yaml", "--overwrite")[0] == 0
