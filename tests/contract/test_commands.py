"""What every engine promises from the command line and job files."""

import dataclasses
import json

import numpy as np
import yaml
import zarr


def test_fit_run_and_predict_agree_with_python(engine, fitted, blobs, to_zarr, cli, tmp_path):
    source, by_flags, by_file, predicted = to_zarr(blobs[0]), *(tmp_path / name for name in "abc")
    job = {"engine": engine, "input": source, "output": str(by_file)}
    (tmp_path / "job.yaml").write_text(yaml.dump(job | {"parameters": {"n_clusters": 3}}))

    assert cli("fit", engine, source, by_flags, "--n-clusters", 3)[0] == 0
    assert cli("run", tmp_path / "job.yaml")[0] == 0
    assert cli("predict", by_flags, source, predicted)[0] == 0

    for result in (by_flags, by_file):
        np.testing.assert_array_equal(zarr.open_group(result)["labels"][:], fitted.labels_)
    np.testing.assert_array_equal(zarr.open_group(predicted)["labels"][:], fitted.predict(blobs[0]))
    shown = json.loads(cli("show", by_flags, "--json")[1])
    assert shown["cluster_sizes"] == fitted.cluster_sizes_.tolist()


def test_every_parameter_is_a_flag(engine, make, cli):
    status, text, _ = cli("fit", engine, "--help")
    assert status == 0
    for field in dataclasses.fields(make()):
        assert f"--{field.name.replace('_', '-')}" in text
