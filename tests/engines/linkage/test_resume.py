"""A fit that is killed and run again."""

from contextlib import suppress

import numpy as np
import pytest
from sklearn.datasets import make_blobs

import scaleclust as sc
from scaleclust.runtime.checkpoints import Checkpoints


class KilledError(Exception):
    pass


@pytest.mark.parametrize(
    ("n_columns", "parameters", "stages"),
    [
        (2, {}, {"subtrees", "tree"}),
        (12, {"exact": False}, {"graph", "outliers", "forest", "repair"}),
        (12, {"exact": True}, {"graph", "forest", "all"}),
        (12, {"method": "split"}, {"graph", "outliers", "forest", "bridges"}),
    ],
)
def test_a_fit_killed_after_every_checkpoint_ends_the_same(
    n_columns, parameters, stages, tmp_path, monkeypatch
):
    monkeypatch.setattr("scaleclust.neighbors.build.EXACT_NODES", 100)
    X = make_blobs(1500, n_columns, centers=8, random_state=0)[0]
    X[:20] *= 3
    model = sc.RobustSingleLinkage(**parameters)
    whole, save, saved = sc.RobustSingleLinkage(**parameters).fit(X), Checkpoints.save, []

    def save_and_die(self, runtime, slot, value):
        save(self, runtime, slot, value)
        saved.append(slot.partition("-")[0])
        raise KilledError

    monkeypatch.setattr(Checkpoints, "save", save_and_die)
    with sc.resources(scratch=tmp_path, checkpoint_seconds=0):
        for _ in range(20):
            with suppress(KilledError):
                model.fit(X)
                break
    assert stages <= set(saved)
    assert model.diagnostics_ == whole.diagnostics_
    np.testing.assert_array_equal(model.labels_, whole.labels_)
    for name, values in whole.tree_.arrays().items():
        np.testing.assert_array_equal(model.tree_.arrays()[name], values)
