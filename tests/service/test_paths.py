import numpy as np
import pytest

import scaleclust as sc
from scaleclust.jobs.job import PATHS, Job
from scaleclust.jobs.paths import Roots
from scaleclust.jobs.run import run_job
from scaleclust.storage.location import confined, without_secrets


@pytest.fixture
def roots(tmp_path):
    for name in ("team/lake", "team/state", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    for name, target in {"out": "elsewhere", "in": "team/lake", "self": "team"}.items():
        (tmp_path / "team" / name).symlink_to(tmp_path / target)
    read_only = [f"lake={tmp_path}/team/lake", "cloud=s3://bucket/prefix/"]
    return Roots.parse([f"team={tmp_path}/team"], read_only, [tmp_path / "team/state"])


def test_paths_under_the_roots(roots, tmp_path):
    assert (
        roots.to_write("./runs//a.zarr/")
        == roots.to_write("team:runs/a.zarr")
        == f"{tmp_path}/team/runs/a.zarr"
    )
    assert roots.to_read("in/x") == roots.to_read("lake:x") == f"{tmp_path}/team/lake/x"
    assert roots.to_read("cloud:a/b") == "s3://bucket/prefix/a/b"


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "a/../../b",
        "/etc",
        "~/x",
        "team:/etc",
        "cloud:../x",
        "file:///etc",
        "s3://bucket/x",
        "zip::rows",
        "a/b::c",
        "other:x",
        "out/x",
        "state/jobs.sqlite",
        "a\0b",
        "cloud:a?b",
        "x" * 2000,
        ".",
        "",
        " ",
    ],
)
def test_no_path_gets_out(roots, path):
    for use in (roots.to_read, roots.to_write):
        with pytest.raises(sc.InputError):
            use(path)


@pytest.mark.parametrize("path", ["lake:x", "lake/x", "in/x", "cloud:x", "self"])
def test_some_can_only_be_read(roots, path):
    roots.resolve(path)
    with pytest.raises(sc.InputError):
        roots.to_write(path)


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.parametrize("path", ["", "../elsewhere/x.npy", "out/x.npy", "{tmp}/elsewhere/x.npy"])
def test_no_field_of_a_job_reaches_storage_unchecked(roots, tmp_path, monkeypatch, name, path):
    monkeypatch.chdir(tmp_path / "elsewhere")
    np.save(tmp_path / "team/rows.npy", np.random.default_rng(0).normal(size=(50, 2)))
    np.save("x.npy", np.arange(50))
    engine = {"labels": "local-structure", "graph": "forest"}.get(name, "mixture")
    keys = {"engine": engine, "input": "rows.npy", "output": "result"}
    job = Job(**keys | {name: path.format(tmp=tmp_path)})
    with confined(roots), pytest.raises(sc.InputError, match=r"empty|relative|outside"):
        run_job(job)


def test_a_confinement_binds_paths_that_no_job_lists(roots, tmp_path):
    np.save(tmp_path / "elsewhere/x.npy", np.eye(3))
    with confined(roots), pytest.raises(sc.InputError, match="relative"):
        sc.open_rows(tmp_path / "elsewhere/x.npy")


def test_errors_are_stripped_of_credentials(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cr3t/key")
    assert (
        without_secrets("bad s3cr3t/key at http://me:pw@host/x") == "bad *** at http://***@host/x"
    )
