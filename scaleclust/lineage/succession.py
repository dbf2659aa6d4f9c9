"""A run's place in a series: the ids of its clusters, and what they were like when founded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, stack
from scaleclust.lineage.carrying import Carried, Inheritance, carry_over, stirred
from scaleclust.lineage.cells import UNKNOWN
from scaleclust.lineage.changes import Clusters, changes, heirs
from scaleclust.lineage.matching import Identities, positions, shared_rows
from scaleclust.quality.agreement import Overlaps, distinct
from scaleclust.quality.survey import Probe, Shapes, row_hashes, shapes_of
from scaleclust.runtime import Rows, Runtime
from scaleclust.runtime.outputs import BlockArray, gathered

_FAMILIAR = 0.5
_REDRAWN_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class Lineage:
    series: str
    """Shared by the runs in which equal ids are the same cluster."""
    label_ids: Array
    """The id of each of the engine's labels."""
    highest_id: int
    probe: Probe
    founded: Shapes | None = None
    is_founder: Array | BlockArray | None = None
    """None if every row is one."""
    dissent: Array | BlockArray | None = None
    changes: dict[str, Any] | None = None

    def named(self, labels: Array) -> Array:
        return np.append(self.label_ids, np.int32(-1))[labels]

    def clusters(self, labelled: Clusters) -> Clusters:
        return labelled._replace(labels=self.named(labelled.labels), ids=self.named(labelled.ids))

    def label_of(self, ids: Array) -> Array:
        """Undo `named`."""
        known = np.append(self.label_ids, np.int32(-1))
        if (known[:-1] == np.arange(len(self.label_ids))).all():
            return ids
        used, position = distinct(ids)
        order = np.argsort(known)
        labels = order[np.searchsorted(known, used, sorter=order)]
        return np.where(used == -1, -1, labels).astype(np.int32)[position]


class Earlier(NamedTuple):
    """What a run needs of the one before it. Labels are the engine's, not ids."""

    clusters: Clusters
    confidence: Array
    identities: Identities
    lineage: Lineage
    predict: Callable[[Runtime, Rows], tuple[Any, Any]] | None
    """None unless its labels follow from a row's values, and the columns are still the same."""


@dataclass(frozen=True)
class Succession:
    """Relates the rows of a run to the run before it."""

    runtime: Runtime
    earlier: Earlier
    rows: Rows | None
    n_rows: int
    ids: Array | None
    is_pointwise: bool
    """Whether equal values mean the same row. They do not for the nodes of a real graph."""

    @cached_property
    def _hashes(self) -> Array:
        assert self.rows
        return stack(self.runtime.map(row_hashes, self.rows.blocks))

    @cached_property
    def _shared(self) -> tuple[Array, str]:
        hashes = (lambda: self._hashes) if self.rows else None
        now = Identities(self.n_rows, self.ids, hashes, self.is_pointwise)
        return shared_rows(self.earlier.identities, now, by_position=False)

    @cached_property
    def inherited(self) -> Inheritance:
        """Unchanged rows have their earlier labels, and others those that its model predicts."""
        earlier, (source, matched_by) = self.earlier, self._shared
        hashes = earlier.identities.hashes
        if earlier.predict and hashes and self.rows and matched_by != "values":
            source = positions(hashes(), self._hashes)
        is_new = source < 0
        labels, confidence = earlier.clusters.labels[source], earlier.confidence[source]
        labels[is_new], confidence[is_new] = UNKNOWN, 0
        if earlier.predict and self.rows and is_new.any():
            predicted = earlier.predict(self.runtime, self.rows.where(is_new))
            labels[is_new], confidence[is_new] = map(gathered, predicted)
        founders = earlier.lineage.is_founder
        is_founder = ~is_new if founders is None else ~is_new & gathered(founders)[source]
        dissent = earlier.lineage.dissent
        dissent = (
            np.zeros(len(labels), np.uint8)
            if dissent is None
            else gathered(dissent)[source] * ~is_new
        )
        return Inheritance(labels, confidence, is_founder, dissent, float(is_new.mean()))

    def carry(self, fresh: Array, n_clusters: int | None) -> Carried:
        lineage = self.earlier.lineage
        count = len(lineage.label_ids)

        def find_stirred(labels: Array) -> Array:
            if not (self.rows and self.is_pointwise and lineage.founded):
                return np.zeros(count + 1, bool)
            labels = np.where(labels == UNKNOWN, np.int32(count), labels)
            now = shapes_of(self.runtime, self.rows, labels, count + 1, lineage.probe)
            return stirred(lineage.founded, Shapes(*(part[:-1] for part in now)))

        return carry_over(self.inherited, fresh, find_stirred, n_clusters)

    def continued(self, first: Lineage, now: Clusters, carried: Carried | None) -> Lineage:
        """Turn the lineage of a first run into this one's: pass ids on, and make new ones."""
        old, count = self.earlier.lineage, len(first.label_ids)
        settled = np.full(count, -1)
        if carried:
            settled[: len(carried.earlier)] = carried.earlier
        heir_of = heirs(self._evidence(now.labels), self.earlier.clusters, now, settled)
        ids = np.append(old.label_ids, np.int32(-1))[heir_of]
        ids[heir_of < 0] = old.highest_id + 1 + np.arange(np.count_nonzero(heir_of < 0))
        highest = max(old.highest_id, int(ids.max(initial=-1)))
        lineage = replace(first, series=old.series, label_ids=ids, highest_id=highest)
        if carried is None:
            return lineage
        is_founder = self.inherited.is_founder | ~carried.is_kept
        founded = self._founded(first.founded, carried, settled) if first.founded else None
        return replace(lineage, founded=founded, is_founder=is_founder, dissent=carried.dissent)

    def _founded(self, now: Shapes, carried: Carried, settled: Array) -> Shapes:
        """A cluster that stands keeps the shape that it was founded with."""
        old, inherited = self.earlier.lineage, self.inherited.labels
        if old.founded is None:
            return now
        source = np.append(-1, settled) + 1
        stands = np.append(carried.is_kept[carried.labels == -1].any(), settled >= 0)
        # Rows that were moved change a cluster's shape, though the data have not changed.
        is_moved = ~carried.is_kept & (inherited != UNKNOWN)
        gained = np.bincount(carried.labels[is_moved] + 1, minlength=len(source))
        lost = np.bincount(inherited[is_moved] + 1, minlength=len(old.label_ids) + 1)
        stands &= gained + lost[source] <= _REDRAWN_SHARE * now.counts
        founded = Shapes(*(part.copy() for part in now))
        for part, original in zip(founded, old.founded, strict=True):
            part[stands] = original[source[stands]]
        return founded

    def with_changes(self, lineage: Lineage, now: Clusters) -> Lineage:
        before, (earlier_row, matched_by) = self.earlier.clusters, self._shared
        runs = (self.earlier.lineage.clusters(before), lineage.clusters(now))
        found = changes(*runs, earlier_row, keeps_ids=True)
        return replace(lineage, changes={"matched_by": matched_by} | found)

    def _evidence(self, labels: Array) -> Overlaps:
        """Count a row for the cluster that it was in, or if new, for one that it resembles."""
        inherited, (earlier_row, _) = self.inherited, self._shared
        before = np.where(inherited.confidence >= _FAMILIAR, inherited.labels, np.int32(UNKNOWN))
        before = np.where(earlier_row >= 0, self.earlier.clusters.labels[earlier_row], before)
        return Overlaps.of(before[before != UNKNOWN], labels[before != UNKNOWN])
