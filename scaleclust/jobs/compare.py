"""Comparing two results."""

import os
from typing import Any

import numpy as np

from scaleclust.core.errors import InputError
from scaleclust.engines.run import Run
from scaleclust.engines.sequel import clusters_of
from scaleclust.lineage.changes import changes
from scaleclust.lineage.matching import shared_rows
from scaleclust.storage.location import Location
from scaleclust.storage.results import StoredResult


def compare(first: Any, second: Any) -> dict[str, Any]:
    """Return how two fitted estimators or stored results agree on the rows that they share.

    The keys are those of `changes_`, and for two linkage trees `merge_distortion`, as a radius.
    Rows are matched by ids if both have them, else by their values, else by position.
    """
    before, after = _run(first), _run(second)
    earlier_row, matched_by = shared_rows(before.identities(), after.identities(), by_position=True)
    if (earlier_row < 0).all():
        raise InputError(
            f"The two results share no row, by {matched_by}. Fit both with the same kind of ids."
        )
    series = [run.record.lineage for run in (before, after)]
    runs = [
        lineage.clusters(clusters_of(run))
        for lineage, run in zip(series, (before, after), strict=True)
    ]
    found = changes(*runs, earlier_row, keeps_ids=series[0].series == series[1].series)
    distortion = None
    if all("tree" in run.clustering.model for run in (before, after)):
        from scaleclust.engines.linkage.distortion import merge_distortion
        from scaleclust.engines.linkage.tree import ClusterTree

        trees = (
            ClusterTree.restore(r.clustering.arrays, r.clustering.model) for r in (before, after)
        )
        (later,) = np.nonzero(earlier_row >= 0)
        distortion = merge_distortion(*trees, units="radius", rows=(earlier_row[later], later))
    return {"matched_by": matched_by} | found | {"merge_distortion": distortion}


def _run(given: Any) -> Run:
    if hasattr(type(given), "_run"):
        given._require_unedited()
        return given._run
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A {type(given).__name__} is no result. Give an estimator or a path.")
    result = StoredResult.open(Location.parse(given))
    if not result.has("labels"):
        raise InputError(f"{result.location} holds no labels. Compare fits or predictions.")
    return Run.load(result)
