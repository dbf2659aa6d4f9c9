"""Regrouping rows among blocks.

Each sender sorts its rows into pigeonholes, and each receiver empties one hole of every sender. If
there are more receivers than a sender may have holes, the rows travel in hops, like the digits of a
radix sort. So the pieces grow with the number of blocks, and never with its square.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import (
    Array,
    block_of,
    group_by,
    nbytes_of,
    spans,
    stack_rows,
    take_rows,
)
from scaleclust.runtime.blocks import Blocks, Lease
from scaleclust.runtime.refs import Call, DriverCall
from scaleclust.runtime.sinks import Parcel, Sink
from scaleclust.storage import scratch
from scaleclust.storage.location import Location

MOST_HOLES = 512
MOST_HOLES_ON_WORKERS = 64
"""Fewer, because every parcel on a worker is a Dask task."""
_RELAYED_BYTES = 32e6
_CONCURRENT_READS = 8


class Shuffle(NamedTuple):
    """Regroup this output, a `Mail` or None, into `n_parts` new blocks.

    A new block is an iterable, to be read once, of pieces of the contents. Its rows come in the
    order of their senders. Where one piece ends and the next begins is not defined.
    """

    n_parts: int
    nbytes: float


class Mail(NamedTuple):
    addresses: Array
    """The new block of each row."""
    contents: Any
    """An array or CSR matrix, or tuples of those, with equally many rows."""
    chosen: Array | None = None
    """If set, the rows of the contents that are sent. A row may be sent more than once."""


class Hop(NamedTuple):
    n_holes: int
    parts_per_hole: int

    @classmethod
    def first(cls, n_parts: int, most_holes: int) -> "Hop":
        n_hops = next(count for count in range(1, 64) if most_holes**count >= n_parts)
        n_holes = next(count for count in range(1, n_parts + 1) if count**n_hops >= n_parts)
        return cls(n_holes, n_holes ** (n_hops - 1))

    def next(self) -> "Hop":
        return Hop(self.n_holes, self.parts_per_hole // self.n_holes)

    def sort(self, mail: Mail | None) -> list[Any]:
        """Return each hole's piece, or None. Pieces keep their addresses until the last hop."""
        if mail is None:
            return [None] * self.n_holes
        addresses, is_last = mail.addresses, self.parts_per_hole == 1
        is_only = is_last and addresses.max(initial=0) < self.n_holes
        holes = addresses if is_only else addresses // self.parts_per_hole % self.n_holes
        if mail.chosen is None and (holes[1:] >= holes[:-1]).all():
            groups: list[Any] = spans(
                np.searchsorted(holes, np.arange(self.n_holes + 1, dtype=holes.dtype))
            )
        else:
            groups = group_by(holes, self.n_holes)
        pieces = []
        for group in groups:
            if not len(wanted := addresses[group]):
                pieces.append(None)
                continue
            rows = take_rows(mail.contents, group if mail.chosen is None else mail.chosen[group])
            pieces.append(rows if is_last else (wanted.astype(np.int32), rows))
        return pieces


@dataclass(frozen=True)
class Pigeonholes:
    """What the senders of one hop have sorted."""

    sizes: Array
    """The bytes in each hole: (senders, holes)."""
    emptied: Callable[[Array, int], Any]
    """Return a reference to the pieces that some senders have in one hole."""
    cuts: list[int] | None
    leases: set[Lease]


@dataclass
class SortHere(Sink):
    hop: Hop

    def store(self, value: Mail | None, block: int) -> Any:
        return self.hop.sort(value)

    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Pigeonholes:
        table = list(chain.from_iterable(batches))

        def emptied(senders: Array, hole: int) -> list[Any]:
            return [table[sender][hole] for sender in senders]

        return Pigeonholes(np.stack([_sizes(pieces) for pieces in table]), emptied, None, leases)


@dataclass
class SortOnWorkers(SortHere):
    """Each sending task makes one parcel for each receiving task, not one for each block."""

    hole_cuts: list[int]

    def __post_init__(self) -> None:
        self.n_parcels = len(self.hole_cuts) - 1

    def parcels(self, stored: list[Any]) -> list[Parcel]:
        holes = list(zip(*stored, strict=True))
        return [Parcel(holes[span]) for span in spans(self.hole_cuts)]

    def receipts(self, stored: list[Any]) -> list[Any]:
        return [_sizes(pieces) for pieces in stored]

    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Pigeonholes:
        def emptied(senders: Array, hole: int) -> Call:
            parcel = int(block_of(np.array(self.hole_cuts), hole))
            tasks = block_of(np.array(cuts), senders)
            places = (senders - np.take(cuts, tasks)).tolist()
            parcels = (batches[task][parcel] for task in tasks)
            return Call(_unpack_pieces, (hole - self.hole_cuts[parcel], places, *parcels))

        sizes = np.stack([each for batch in batches for each in batch[self.n_parcels :]])
        return Pigeonholes(sizes, emptied, self.hole_cuts, leases)


@dataclass
class SortInScratch(Sink):
    hop: Hop
    folder: Location

    def store(self, value: Mail | None, block: int) -> Array:
        return scratch.write_values(self.folder / str(block), self.hop.sort(value))

    def collect(
        self, batches: list[list[Array]], cuts: list[int], leases: set[Lease]
    ) -> Pigeonholes:
        bounds = np.stack(list(chain.from_iterable(batches)))

        def emptied(senders: Array, hole: int) -> Call:
            return Call(_read_pieces, (self.folder, DriverCall(_ranges, (bounds, senders, hole))))

        return Pigeonholes(np.diff(bounds), emptied, None, leases)


def deliver_mail(
    holes: Pigeonholes, hop: Hop, n_parts: int, relay: Callable[[Blocks, Hop], Pigeonholes]
) -> Blocks:
    """Return the new blocks. `relay` runs one pass of `joined_mail` into the next hop's holes."""
    # A lane is the first part that some senders' rows may be for, and those senders.
    lanes, cuts = [(0, np.arange(len(holes.sizes)))], holes.cuts
    while True:
        lanes = [
            (part, senders[holes.sizes[senders, hole] > 0])
            for first, senders in lanes
            for hole in range(hop.n_holes)
            if (part := first + hole * hop.parts_per_hole) < n_parts
        ]
        numbers = [part // hop.parts_per_hole % hop.n_holes for part, _ in lanes]
        if hop.parts_per_hole == 1:
            refs = map(holes.emptied, (senders for _, senders in lanes), numbers)
            return Blocks(refs, cuts, holes.leases)
        relayed: list[Any] = []
        for index, ((part, senders), hole) in enumerate(zip(lanes, numbers, strict=True)):
            # Each relay takes about a block's worth, however unevenly the rows are addressed.
            loads = np.cumsum(holes.sizes[senders, hole]) // _RELAYED_BYTES
            loads += np.arange(len(senders)) // MOST_HOLES
            runs = np.split(senders, np.flatnonzero(np.diff(loads)) + 1)
            lanes[index] = (part, len(relayed) + np.arange(len(runs)))
            relayed += [holes.emptied(run, hole) for run in runs]
        hop, cuts = hop.next(), None
        holes = relay(Blocks(relayed, None, holes.leases), hop)


def joined_mail(pieces: Iterable[tuple[Array, Any]]) -> Mail | None:
    return Mail(*stack_rows(arrived)) if (arrived := list(pieces)) else None


def _sizes(pieces: list[Any]) -> Array:
    return np.array([0 if piece is None else nbytes_of(piece) + 1 for piece in pieces])


def _unpack_pieces(hole: int, places: list[int], *parcels: Parcel) -> list[Any]:
    return [parcel.values[hole][place] for place, parcel in zip(places, parcels, strict=True)]


def _ranges(bounds: Array, senders: Array, hole: int) -> list[list[int]]:
    return np.column_stack([senders, bounds[senders, hole : hole + 2]]).tolist()


def _read_pieces(folder: Location, ranges: list[list[int]]) -> Iterator[Any]:
    def read(sender_and_range: Iterable[int]) -> Any:
        sender, start, stop = sender_and_range
        return scratch.read_value(folder / str(sender), start, stop)

    if folder.is_local:
        yield from map(read, ranges)
        return
    with ThreadPoolExecutor(_CONCURRENT_READS) as pool:
        for first in range(0, len(ranges), _CONCURRENT_READS):
            yield from pool.map(read, ranges[first : first + _CONCURRENT_READS])
