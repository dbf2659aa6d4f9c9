"""A series of nights from one job file."""

import json
import shutil

import numpy as np
import pytest
import yaml
import zarr

import scaleclust as sc


@pytest.fixture
def run_night(blobs, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(day, X=blobs[0][:900], *flags, **changes):
        np.save(f"rows-202701{day:02}.npy", X)
        np.save("ids.npy", np.arange(len(X)))
        job = {"engine": "forest", "input": "rows-{date:%Y%m%d}.npy", "ids": "ids.npy"}
        job |= {"output": "runs/{date}.zarr", "previous": "runs", "gates": {"max_churn": 0.05}}
        (tmp_path / "job.yaml").write_text(yaml.dump(job | changes))
        return cli("run", "job.yaml", "--date", f"2027-01-{day:02}", *flags)

    return run


def test_a_failed_gate_is_never_the_previous_run(run_night, blobs, cli, tmp_path):
    assert run_night(1)[0] == 0
    status, shown, errors = run_night(2, blobs[0][900:1800], "--metrics-file", "night.prom")
    assert (status, "churn is 0.6" in errors, "failed a gate" in shown) == (4, True, True)
    assert (
        'scaleclust_quality{engine="forest",measure="churn"} 0.6'
        in (tmp_path / "night.prom").read_text()
    )
    status, _, errors = run_night(3)
    assert (status, "going on from" in errors, "2027-01-01.zarr" in errors) == (0, True, True)
    assert "failed a gate" in run_night(4, previous="runs/2027-01-02.zarr")[2]

    compared = json.loads(
        cli("compare", "runs/2027-01-01.zarr", "runs/2027-01-03.zarr", "--json")[1]
    )
    assert (compared["ari"], compared["churn"], compared["born"]) == (1, 0, [])


def test_the_newest_whole_result_is_taken(run_night, tmp_path):
    for day in (3, 2, 1, 4, 5):
        assert run_night(day)[0] == 0
    shutil.copytree("runs/2027-01-05.zarr", "runs/2027-01-06.zarr.staging-0")
    (tmp_path / "runs/2027-01-05.zarr/zarr.json").unlink()
    (tmp_path / "runs/2027-01-04.zarr/labels/c/0").unlink()
    errors = run_night(9)[2]
    assert "has lost 1 chunk" in errors
    assert f"going on from {tmp_path}/runs/2027-01-03.zarr" in errors


def test_a_late_night_and_a_cut_cause_no_reuse_of_ids(run_night, blobs, cli):
    def with_new_clusters(*offsets):
        X, y = blobs[0][:900], blobs[1][:900]
        return np.concatenate([X, *(X[y == 0] + offset for offset in offsets)])

    assert run_night(1)[0] == run_night(3, with_new_clusters(50))[0] == 0
    assert "2027-01-01.zarr" in run_night(2, with_new_clusters(-50))[2]
    assert cli("cut", "runs/2027-01-03.zarr", "runs/2027-01-03-coarse", "--n-clusters", 2)[0] == 0
    assert "2027-01-03.zarr" in run_night(4, with_new_clusters(50, 200))[2]
    born = [sc.load(f"runs/2027-01-0{day}.zarr").changes_["born"] for day in (3, 2, 4)]
    assert born == [[3], [4], [5]]


def test_a_failed_gate_replaces_no_good_result(run_night, blobs):
    rolling = {"output": "latest.zarr", "previous": "latest.zarr", "overwrite": True}
    assert run_night(1, **rolling)[0] == run_night(2, **rolling)[0] == 0
    good = zarr.open_group("latest.zarr").attrs["id"]
    assert run_night(3, blobs[0][900:1800], **rolling)[0] == 4
    assert zarr.open_group("latest.zarr").attrs["id"] == good
    assert zarr.open_group("latest.zarr.rejected").attrs["failed_gates"]


def test_a_mistyped_previous_does_not_restart_the_ids(run_night):
    status, _, errors = run_night(1, previous="rnus")
    assert (status, "no result, nor a folder of results" in errors) == (2, True)


def test_a_folder_of_results_on_s3(run_night, bucket):
    places = {"output": bucket + "/runs/{date}.zarr", "previous": f"{bucket}/runs"}
    assert run_night(1, **places)[0] == run_night(2, **places)[0] == 0
    assert sc.load(f"{bucket}/runs/2027-01-02.zarr").changes_["shared_rows"] == 900


def test_predictions_carry_their_ids(run_night, cli):
    run_night(1)
    assert (
        cli("predict", "runs/2027-01-01.zarr", "rows-20270101.npy", "new", "--ids", "ids.npy")[0]
        == 0
    )
    compared = json.loads(cli("compare", "runs/2027-01-01.zarr", "new", "--json")[1])
    assert (compared["matched_by"], compared["churn"]) == ("ids", 0)
    assert cli("report", "new", "new.html")[0] == cli("report", "new", "new.html")[0] == 0
    assert "is no report" in cli("report", "new", "job.yaml")[2]
