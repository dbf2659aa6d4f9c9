"""Finding the rows that two runs share."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import xxhash

from scaleclust.core.arrays import Array, even_bounds, spans
from scaleclust.neighbors.duplicates import first_copies
from scaleclust.storage.columns import TEXT

_ODD = np.uint64(0x9E3779B97F4A7C15)
_DECIMAL = re.compile(r"-?\d{1,40}[.,]\d{0,40}([eE]\+?\d{1,2})?", re.ASCII)


class Identities(NamedTuple):
    """What tells a run's rows apart."""

    n_rows: int
    ids: Array | None
    hashes: Callable[[], Array] | None
    is_pointwise: bool
    """If not, as for the nodes of a real graph, different rows may well have equal values."""


def shared_rows(before: Identities, after: Identities, *, by_position: bool) -> tuple[Array, str]:
    """Return each later row's number in the earlier run, or -1, and what they were matched by.

    Rows whose id is repeated in either run must agree in their values too.
    """
    if before.ids is not None and after.ids is not None:
        as_text = before.ids.dtype != after.ids.dtype
        keys = [_keys(_without_zero_fractions(ids), as_text) for ids in (before.ids, after.ids)]
        repeated = np.concatenate([each[_repeats(each)] for each in keys])
        if len(repeated) and before.hashes and after.hashes:
            for each, hashes in zip(keys, (before.hashes, after.hashes), strict=True):
                np.bitwise_xor(each, hashes(), out=each, where=np.isin(each, repeated))
        return positions(*keys), "ids"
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


def _repeats(keys: Array) -> Array:
    return _first_of(keys) != np.arange(len(keys), dtype=np.int32)


def _without_zero_fractions(ids: Array) -> Array:
    """Spell 101.0 and 1.01e+02 as 101: whole ids become floats on the way through many tools."""
    if ids.dtype.kind == "i":
        return ids
    text = ids.astype(TEXT, copy=False)
    (marked,) = np.nonzero((np.strings.find(text, ".") > 0) | (np.strings.find(text, ",") > 0))
    if len(marked):
        text = text.copy()
        text[marked] = [_as_whole_number(each) for each in text[marked].tolist()]
    return text


def _as_whole_number(text: str) -> str:
    if not _DECIMAL.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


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
