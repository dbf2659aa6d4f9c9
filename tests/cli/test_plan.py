import re

import numpy as np
import pandas as pd
import pytest
import zarr

import scaleclust as sc
from scaleclust.core import events
from scaleclust.engines import ENGINES
from scaleclust.runtime.forecast import Pace, Phase, Resources, forecast


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """100M x 768, of which no chunk is stored."""
    path = tmp_path_factory.mktemp("huge") / "rows.zarr"
    zarr.create_array(path, shape=(10**8, 768), chunks=(4096, 768), dtype="float32")
    return path


def gigabytes(text, name):
    return float(re.search(rf"{name} +([\d,.]+) GB", text)[1].replace(",", ""))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_huge_job_is_forecast_and_nothing_is_written(engine, huge, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("scaleclust.runtime.runtime.available_memory", lambda: 64e9)
    monkeypatch.setattr("scaleclust.runtime.threads.available_memory", lambda: 64e9)
    flags = ("--plan", "--workers", 100, "--memory-limit", "8GB")
    status, text, _ = cli("fit", engine, huge, tmp_path / "result", *flags)
    assert (status, list(tmp_path.iterdir())) == (0, [])
    assert 0.4 < gigabytes(text, "worker memory") < 8
    assert 0.8 < gigabytes(text, "driver memory") < 16


@pytest.mark.parametrize("flags", [("--plan",), ("--missing-as-fill",)])
def test_a_job_that_cannot_fit_is_refused_before_it_reads(huge, flags, cli, tmp_path):
    seen = []
    with events.listening(seen.append):
        status, _, errors = cli(
            "fit", "forest", huge, tmp_path / "result", "--memory-limit", "2GB", *flags
        )
    assert status == 3
    assert re.search(r"would need about 1\d\.\d\d GB of memory, and has 2.00 GB", errors)
    assert {event.engine for event in seen} <= {"plan"}


def test_one_huge_chunk_is_refused(tmp_path):
    zarr.create_array(tmp_path / "rows", shape=(10**6, 768), chunks=(10**6, 768), dtype="float32")
    with sc.resources(memory_limit="2GB"), pytest.raises(sc.ResourceError, match="smaller chunks"):
        sc.GaussianMixture().fit(sc.open_rows(tmp_path / "rows", missing_as_fill=True))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_table_is_forecast_from_its_start(form, blobs, tmp_path, monkeypatch):
    monkeypatch.setattr("scaleclust.storage.tables.PART_BYTES", 50_000)
    getattr(pd.DataFrame(blobs[0], columns=list("abcdef")), f"to_{form}")(tmp_path / f"rows.{form}")
    of_table, of_array = (
        sc.BayesianSpanningForest().plan(X) for X in (tmp_path / f"rows.{form}", blobs[0])
    )
    np.testing.assert_allclose(of_table.worker_memory - 4e8, of_array.worker_memory - 4e8, rtol=0.3)


def test_blocks_go_to_scratch_and_threads_drop_when_memory_is_short():
    phases = [Phase(held=(1e9, 3e9), task=2e8, driver=1e8)]
    roomy, short = (Resources(0, 8, memory, memory, None) for memory in (64e9, 1.2e9))
    assert forecast(phases, 0, roomy, Pace()).worker_memory == 4e8 + 8 * 2e8 + 4e9 + 1e8
    tight = forecast(phases, 0, short, Pace())
    assert (short.threads_that_fit(phases), tight.scratch, tight.worker_memory) == (3, 4e9, 1.1e9)
