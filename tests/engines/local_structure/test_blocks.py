"""Inference over blocks, on threads and on workers."""

import numpy as np
import pytest
import zarr
from scipy import sparse
from scipy.spatial import KDTree

import scaleclust as sc
from scaleclust.engines.local_structure import labelling, layout, sweeps
from scaleclust.engines.local_structure.kernels import Coupling
from scaleclust.engines.local_structure.propagation import Prior, Schedule, infer
from scaleclust.engines.local_structure.structure import Calibration, Structure
from scaleclust.runtime import Blocks, Runtime


def diagnostics_of(model, X, path):
    model.save_prediction(X, path)
    return zarr.open_group(path).attrs["diagnostics"]


@pytest.mark.parametrize(("largest", "least_blocks"), [(10**6, 2), (1200, 8), (130, 60)])
def test_blocks_agree_with_one_block(trained, scene, monkeypatch, tmp_path, largest, least_blocks):
    X, stored = scene[0], trained._clustering
    structure = Structure.restore(stored.arrays, stored.model["structure"])
    members = KDTree(X).query(X, 10)[1].astype(np.int32)
    table = structure.table(structure.descriptor.squared_distances(X, members), 1.0)
    schedule = Schedule(
        Coupling(structure.descriptor.left_out, structure.mismatch, 0.045), 100, 1e-4
    )
    beliefs, whole = infer(members, table, Prior.given(np.full(len(X), -1)), schedule)
    power = stored.model["structure"]["calibration_power"]
    expected = Calibration(power, stored.arrays["calibration_bias"])(beliefs)
    monkeypatch.setattr(labelling, "block_size", lambda *_: largest)

    np.testing.assert_allclose(trained.predict_proba(X), expected, atol=2e-3)

    report = diagnostics_of(trained, X, tmp_path / "labels")
    assert report["blocks"] >= least_blocks
    assert report["sweeps"] == whole.sweeps
    assert report["residual"] == pytest.approx(whole.residual, rel=0.01)


def test_only_a_thin_halo_moves_whatever_the_input_order(trained, scene, tmp_path):
    assert diagnostics_of(trained, scene[0], tmp_path / "labels")["halo_share"] < 0.3


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_fetch_returns_the_rows_asked_for(convert):
    rng = np.random.default_rng(0)
    values, bounds = rng.random((50, 3)), np.array([0, 7, 30, 50])
    wanted = [rng.integers(50, size=size) for size in (1, 80, 9, 20)]
    with Runtime.start("test") as runtime:
        found = layout.fetch(
            runtime, Blocks.split(convert(values), bounds), bounds, Blocks(wanted), 1
        )
        for block, numbers in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(sparse.csr_array(block).toarray(), values[numbers])


def test_scratch_gives_the_bits_of_memory(trained, scene, to_zarr, tmp_path, monkeypatch):
    expected = trained.predict_proba(scene[0])
    monkeypatch.setattr("scaleclust.runtime.space.holding_budget", lambda *_: 0)
    with sc.resources(scratch=tmp_path / "scratch"):
        np.testing.assert_array_equal(trained.predict_proba(to_zarr(scene[0])), expected)


def test_a_lost_worker_replays_only_to_the_checkpoint(trained, scene, on_workers, monkeypatch):
    expected, lineage, run = trained.predict_proba(scene[0]), [], Runtime.run
    monkeypatch.setattr(sweeps, "CHECKPOINT_SWEEPS", 2)

    def watched(runtime, function, *arguments, into):
        if function is sweeps._update:
            lineage.append(
                client.run_on_scheduler(
                    lambda dask_scheduler: sum(
                        str(key).startswith("sweeps-") for key in dask_scheduler.tasks
                    )
                )
            )
            if len(lineage) == 6:
                client.restart_workers(list(client.nthreads())[:1])
        return run(runtime, function, *arguments, into=into)

    monkeypatch.setattr(Runtime, "run", watched)
    with on_workers() as client:
        found = trained.predict_proba(scene[0])

    np.testing.assert_array_equal(found, expected)
    # Dask can replay only the tasks that it remembers. With no checkpoints they would pile up.
    assert len(lineage) >= 6
    assert lineage[4] < lineage[1]


def test_a_job_too_large_is_refused_with_its_need(scene):
    with sc.resources(memory_limit="1GB"), pytest.raises(sc.ResourceError, match=r"GB.*n_outliers"):
        sc.LocalStructure(n_neighbors=30, n_outliers=4).fit(*scene)


def test_blocks_shrink_as_classes_grow():
    descriptor = sc.LocalStructure().descriptor(10**6, 3)
    with Runtime.start("test") as runtime:
        sizes = {count: layout.block_size(runtime, descriptor, count, 12) for count in (3, 100)}
    assert sizes[3] >= 2**17
    # Each neighbourhood has 45 table entries and 10 messages, old and new, for every class.
    assert 50e6 < sizes[100] * 100 * (45 * 2 + 10 * 4 * 2) < 250e6
