"""Results written in each released format keep opening, whole.

Each archive holds one result for every engine, and a graph, of the rows stored beside them.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import scaleclust as sc
from scaleclust.jobs.report import report_html
from scaleclust.storage.results import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_results_open_and_predict(version, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{version}.zip"), tmp_path)
    X = np.load(tmp_path / "rows.npy")
    results = sorted(tmp_path.glob("clusters-*"))
    assert len(results) == 5
    for path in results:
        model, stored = sc.load(path), zarr.open_group(path, mode="r")["labels"][:]
        np.testing.assert_array_equal(model.labels_, stored)
        np.testing.assert_array_equal(model.predict(X), stored)
        assert sorted(model.cluster_ids_) == sorted(set(stored) - {-1})
        assert "clusters in" in report_html(str(path))
        again = type(model)(**model.get_params()).fit(X, previous=path)
        assert again.changes_["churn"] in (None, 0)
        if hasattr(model, "cut"):
            assert model.cut(2).n_clusters_ == 2
    np.testing.assert_array_equal(sc.load(tmp_path / "graph").indices, sc.knn_graph(X).indices)
