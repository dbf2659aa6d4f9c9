"""A real disk that is too small, for each engine."""

import numpy as np
import pytest

import scaleclust as sc
from scaleclust.engines import ENGINES
from tests.deploy.conftest import output_of


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    output_of("mount", "-t", "tmpfs", "-o", "size=8k", "small", folder)
    yield folder
    output_of("umount", folder)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_full_disk(engine, small_disk, blobs, to_zarr, cli, tmp_path, monkeypatch):
    def fit(output, *flags):
        return cli("fit", engine, source, output, "--n-clusters", 3, *flags)

    source = to_zarr(blobs[0][:4200])
    status, _, errors = fit(small_disk / "result")
    assert (status, "No space left" in errors, list(small_disk.iterdir())) == (3, True, [])

    status, _, errors = fit(tmp_path / "result", "--scratch", small_disk, "--checkpoint-seconds", 0)
    assert (status, "going on with no checkpoint" in errors) == (0, True)
    expected = ENGINES[engine].estimator()(n_clusters=3).fit(source).labels_
    np.testing.assert_array_equal(sc.load(tmp_path / "result").labels_, expected)

    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    status, _, errors = fit(tmp_path / "streamed", "--scratch", small_disk)
    assert (status, "scratch" in errors, (tmp_path / "streamed").exists()) == (3, True, False)
