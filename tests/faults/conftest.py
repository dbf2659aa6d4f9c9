"""Each fault must end in the labels of an undisturbed run, or in a clear error."""

from multiprocessing import forkserver
from types import SimpleNamespace

import pytest
import zarr

from scaleclust.engines import ENGINES


@pytest.fixture(scope="session", autouse=True)
def quick_forks():
    """Processes that are started again and again should not each import everything."""
    modules = [entry.module for entry in ENGINES.values()]
    forkserver.set_forkserver_preload(
        [*modules, "distributed", "scaleclust.cli.fit", "tests.faults.injected"]
    )
    forkserver.ensure_running()


@pytest.fixture(params=ENGINES, scope="module")
def case(request, blobs, tmp_path_factory):
    """An engine, an input of two blocks, and the undisturbed fit."""
    X, path = blobs[0][:4200], str(tmp_path_factory.mktemp("input") / "rows.zarr")
    zarr.create_array(path, data=X)

    def make():
        return ENGINES[request.param].estimator()(n_clusters=3)

    def command(output, *flags, source=path):
        return list(map(str, ["fit", request.param, source, output, "--n-clusters", 3, *flags]))

    return SimpleNamespace(X=X, path=path, make=make, command=command, expected=make().fit(X))
