"""What became of one run's clusters in another: born, gone, split and merged."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.quality.agreement import Overlaps, distinct


class Clusters(NamedTuple):
    labels: Array
    ids: Array
    sizes: Array
    classes: list[Any] | None = None
    """The class that each id stands for, where ids are only positions among the user's classes."""


def links(overlaps: Overlaps, before: Clusters, after: Clusters) -> tuple[Array, Array]:
    """Return the cells that hold most of their earlier cluster, and most of their later one."""
    is_cluster = (overlaps.left != -1) & (overlaps.right != -1)

    def holds_most(ids: Array, shared: Array, run: Clusters) -> Array:
        sizes = dict(zip(run.ids.tolist(), run.sizes.tolist(), strict=True))
        usual = (
            np.array([sizes.get(each, 0) for each in ids.tolist()])
            * overlaps.counts.sum()
            / len(run.labels)
        )
        # A few shared rows cannot speak for a cluster whose other rows all came or went.
        return is_cluster & (2 * overlaps.counts > np.maximum(shared, usual / 2))

    left, right = overlaps.margins()
    return holds_most(overlaps.left, left, before), holds_most(overlaps.right, right, after)


def changes(
    before: Clusters, after: Clusters, earlier_row: Array, *, keeps_ids: bool
) -> dict[str, Any]:
    """Compare the shared rows. If the later run `keeps_ids`, equal ids are the same cluster.

    Classes are compared by value and named by it, since a new one shifts the others' positions.
    """
    if before.classes is None and after.classes is None:
        return _changes(before, after, earlier_row, keeps_ids=keeps_ids)
    earlier, later = _values(before), _values(after)
    # A column of numbers is read as text once one of its classes is a word.
    common = sorted({str(value): value for value in earlier + later}.items())
    code_of = {text: code for code, (text, _) in enumerate(common)}

    def recoded(run: Clusters, values: list[Any]) -> Clusters:
        codes = np.array([code_of[str(value)] for value in values], np.int32)
        used, position = distinct(run.labels)
        of_id = dict(zip(run.ids.tolist(), codes.tolist(), strict=True))
        labels = np.array([of_id.get(each, -1) for each in used.tolist()], np.int32)[position]
        return Clusters(labels, codes, run.sizes)

    def named(codes: Any) -> Any:
        if isinstance(codes, dict):
            return {end: named(each) for end, each in codes.items()}
        return list(map(named, codes)) if isinstance(codes, list) else common[codes][1]

    found = _changes(recoded(before, earlier), recoded(after, later), earlier_row, keeps_ids=True)
    return found | {event: named(found[event]) for event in ("born", "gone", "split", "merged")}


def _values(run: Clusters) -> list[Any]:
    """Return what the user calls each of a run's clusters."""
    ids = run.ids.tolist()
    return ids if run.classes is None else [run.classes[each] for each in ids]


def _changes(
    before: Clusters, after: Clusters, earlier_row: Array, *, keeps_ids: bool
) -> dict[str, Any]:
    is_shared = earlier_row >= 0
    overlaps = Overlaps.of(before.labels[earlier_row[is_shared]], after.labels[is_shared])
    goes_to, comes_from = links(overlaps, before, after)
    same = np.intersect1d(before.ids, after.ids).tolist() if keeps_ids else []
    parts = _grouped(overlaps.left[comes_from], overlaps.right[comes_from], same)
    sources = _grouped(overlaps.right[goes_to], overlaps.left[goes_to], same)
    n_shared = int(overlaps.counts.sum())
    moved = overlaps.counts[overlaps.left != overlaps.right].sum()
    return {
        "shared_rows": n_shared,
        "added_rows": len(after.labels) - n_shared,
        "removed_rows": len(before.labels)
        - int(np.count_nonzero(np.bincount(earlier_row[is_shared]))),
        "churn": float(moved / n_shared) if n_shared else None,
        **(overlaps.scores() if n_shared else {"ari": None, "nmi": None}),
        "born": _unlinked(after.ids, sources, parts),
        "gone": _unlinked(before.ids, parts, sources),
        "split": [
            {"from": one, "into": sorted(many)}
            for one, many in sorted(parts.items())
            if len(many) > 1
        ],
        "merged": [
            {"from": sorted(many), "into": one}
            for one, many in sorted(sources.items())
            if len(many) > 1
        ],
    }


def _grouped(keys: Array, members: Array, same: list[int]) -> dict[int, set[int]]:
    groups = defaultdict(set, {each: {each} for each in same})
    for key, member in zip(keys.tolist(), members.tolist(), strict=True):
        groups[key].add(member)
    return groups


def _unlinked(ids: Array, own: dict[int, set[int]], others: dict[int, set[int]]) -> list[int]:
    return sorted(set(ids.tolist()).difference(own, *others.values()))


def heirs(overlaps: Overlaps, before: Clusters, after: Clusters, settled: Array) -> Array:
    """Return the earlier cluster whose id each later one takes, or -1. `settled` is a start."""
    heir_of, taken = settled.copy(), set(settled.tolist())
    (cells,) = np.nonzero(np.logical_or(*links(overlaps, before, after)))
    for cell in cells[np.argsort(-overlaps.counts[cells], kind="stable")]:
        earlier, later = int(overlaps.left[cell]), int(overlaps.right[cell])
        if heir_of[later] < 0 and earlier not in taken:
            heir_of[later] = earlier
            taken.add(earlier)
    return heir_of
