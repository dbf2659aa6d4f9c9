"""A forked child works, or says at once why it cannot, and it leaves its parent's files alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path):
    def run(program, *arguments, **environment):
        code = f"from tests.faults import forking; forking.{program}(*{arguments})"
        paths = {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(tmp_path)}
        ended = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            env=os.environ | paths | environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert ended.returncode == 0, ended.stderr

    return run


@pytest.mark.parametrize(
    "program",
    [
        "every_engine",
        "scratch_and_lazy_outputs",
        "parallel_kernels",
        "openmp_of_scikit_learn",
        "open_client",
    ],
)
def test_a_forked_child_works(run, program):
    run(program)


def test_a_child_spares_the_temporary_cache(run, tmp_path):
    (tmp_path / "file").touch()
    run("temporary_cache", NUMBA_CACHE_DIR=str(tmp_path / "file"))


@pytest.mark.skipif(sys.platform != "linux", reason="Only GNU OpenMP fails after a fork.")
def test_the_users_threading_layer_stands(run):
    run("chosen_openmp", NUMBA_THREADING_LAYER="omp")


def test_s3_is_refused_in_a_child_once_its_parent_has_used_it(run, bucket):
    run("object_store", bucket)
