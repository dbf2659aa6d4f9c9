"""Where the outputs of a pass go: to the driver, to the workers' memory, or to scratch."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array, nbytes_of, spans
from scaleclust.runtime.blocks import Blocks, Lease
from scaleclust.runtime.refs import Call, DriverCall, Ref
from scaleclust.storage import scratch
from scaleclust.storage.location import Location

_CONCURRENT_READS = 8


class Gather(NamedTuple):
    """Bring this output to the driver, as a list with one value per block."""


class Keep(NamedTuple):
    """Leave this output with the workers, as `Blocks`."""

    nbytes: float
    """About how large all its blocks are together."""


class Shuffle(NamedTuple):
    """Regroup this output, a list with one piece (or None) for each of `n_parts` new blocks.

    A new block is an iterable, to be read once, of its pieces in the order of their senders.
    """

    n_parts: int
    nbytes: float


class Parcel:
    """Values that stay in a worker's memory, with a size that Dask can account for."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def __sizeof__(self) -> int:
        return sum(v.__sizeof__() if isinstance(v, Parcel) else nbytes_of(v) for v in self.values)


class Sink:
    """Returns an output to the driver. Subclasses send it elsewhere."""

    n_parcels = 0

    def store(self, value: Any, block: int) -> Any:
        """In a task: dispose of one block's value, and return what the task must still hold."""
        return value

    def parcels(self, stored: list[Any]) -> list[Parcel]:
        """In a task: pack all that it holds into the `n_parcels` that stay on the worker."""
        return []

    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Any:
        """On the driver: assemble each batch's stored values, or its references to parcels."""
        return list(chain.from_iterable(batches))


class KeepHere(Sink):
    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Blocks:
        return Blocks(chain.from_iterable(batches), None, leases)


class ShuffleHere(Sink):
    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Blocks:
        parts = zip(*chain.from_iterable(batches), strict=True)
        return Blocks(([p for p in pieces if p is not None] for pieces in parts), None, leases)


class KeepOnWorkers(Sink):
    n_parcels = 1

    def parcels(self, stored: list[Any]) -> list[Parcel]:
        return [Parcel(stored)]

    def collect(self, batches: list[list[Ref]], cuts: list[int], leases: set[Lease]) -> Blocks:
        refs = [
            Call(_unpack, (parcel, index))
            for (parcel,), span in zip(batches, spans(cuts), strict=True)
            for index in range(span.stop - span.start)
        ]
        return Blocks(refs, cuts, leases)


class ShuffleOnWorkers(Sink):
    """Each sending task makes one parcel for each receiving task, not one for each block."""

    def __init__(self, part_cuts: list[int]) -> None:
        self.part_cuts = part_cuts
        self.n_parcels = len(part_cuts) - 1

    def parcels(self, stored: list[Any]) -> list[Parcel]:
        parts = list(zip(*stored, strict=True))
        return [Parcel(parts[span]) for span in spans(self.part_cuts)]

    def collect(self, batches: list[list[Ref]], cuts: list[int], leases: set[Lease]) -> Blocks:
        refs = [
            Call(_unpack_pieces, (index, *(parcels[receiver] for parcels in batches)))
            for receiver, span in enumerate(spans(self.part_cuts))
            for index in range(span.stop - span.start)
        ]
        return Blocks(refs, self.part_cuts, leases)


@dataclass
class KeepInScratch(Sink):
    folder: Location

    def store(self, value: Any, block: int) -> int:
        return int(scratch.write_values(self.folder / str(block), [(value,)])[-1])

    def collect(self, batches: list[list[int]], cuts: list[int], leases: set[Lease]) -> Blocks:
        sizes = enumerate(chain.from_iterable(batches))
        refs = (Call(_read_block, (self.folder / str(block), size)) for block, size in sizes)
        return Blocks(refs, None, leases)


@dataclass
class ShuffleInScratch(Sink):
    folder: Location

    def store(self, value: Sequence[Any], block: int) -> Array:
        return scratch.write_values(self.folder / str(block), value)

    def collect(self, batches: list[list[Array]], cuts: list[int], leases: set[Lease]) -> Blocks:
        bounds = np.stack(list(chain.from_iterable(batches)))
        refs = (
            Call(_read_pieces, (self.folder, DriverCall(_byte_ranges, (bounds, part))))
            for part in range(bounds.shape[1] - 1)
        )
        return Blocks(refs, None, leases)


def _unpack(parcel: Parcel, index: int) -> Any:
    return parcel.values[index]


def _unpack_pieces(index: int, *parcels: Parcel) -> list[Any]:
    return [piece for parcel in parcels for piece in parcel.values[index] if piece is not None]


def _read_block(location: Location, size: int) -> Any:
    return scratch.read_value(location, 0, size)[0]


def _byte_ranges(bounds: Array, part: int) -> list[list[int]]:
    (senders,) = np.nonzero(bounds[:, part + 1] > bounds[:, part])
    return np.column_stack([senders, bounds[senders, part : part + 2]]).tolist()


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
