"""Finding the rows that two runs share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xxhash

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.neighbors.duplicates import first_copies
from scaleclust.storage.columns import TEXT

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Identities(NamedTuple):
    """What tells a run's rows apart."""

    n_rows: int
    ids: Array | None
    hashes: Callable[[], Array] | None
    is_pointwise: bool
    """If not, as for the nodes of a real graph, different rows may well have equal values."""


def shared_rows(before: Identities, after: Identities, *, by_position: bool) -> tuple[Array, str]:
    """Return each later row's number in the earlier run, or -1, and what they were matched by."""
    if before.ids is not None and after.ids is not None:
        as_text = before.ids.dtype != after.ids.dtype
        return positions(*(_keys(ids, as_text) for ids in (before.ids, after.ids))), "ids"
    found, in_place = np.full(after.n_rows, -1, np.int32), np.arange(after.n_rows, dtype=np.int32)
    is_pointwise = before.is_pointwise and after.is_pointwise
    if before.hashes and after.hashes:
        known = before.hashes()
        if is_pointwise or np.mean(_first_of(known) == np.arange(len(known))) > 0.5:
            found = positions(known, after.hashes())
    has_moved = (found >= 0) & (True if is_pointwise else found != in_place)
    if (by_position or not is_pointwise) and before.n_rows == after.n_rows and not has_moved.any():
        return in_place, "position"
    return found, "values"


def positions(known: Array, wanted: Array) -> Array:
    """Return where each wanted 64-bit key is among the known ones, or -1."""
    found = _first_of(np.concatenate([known, wanted]))[len(known) :]
    found[found >= len(known)] = -1
    if len(known) == len(wanted):
        # Of several copies, one that has stayed in its place is matched with itself.
        np.copyto(found, np.arange(len(found), dtype=np.int32), where=known == wanted)
    return found


def repeated_id(ids: Array) -> tuple[int, int] | None:
    """Return two rows that have the same id, if there are such."""
    first = _first_of(_keys(ids, as_text=False))
    (later,) = np.nonzero(first != np.arange(len(ids), dtype=np.int32))
    later = later[ids[later] == ids[first[later]]]
    return (int(first[later[0]]), int(later[0])) if len(later) else None


def _first_of(keys: Array) -> Array:
    return first_copies(np.broadcast_to(keys[:, None], (len(keys), 2)))


def _keys(ids: Array, as_text: bool) -> Array:
    if ids.dtype.kind == "i" and not as_text:
        return ids.view(np.uint64) * _ODD
    keys = np.empty(len(ids), np.uint64)
    for span in spans(even_bounds(len(ids), 2**16)):
        encoded = map(str.encode, ids[span].astype(TEXT).tolist())
        keys[span] = np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64)
    return keys
