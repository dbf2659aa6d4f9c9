"""Where the outputs of a pass go: to the driver, to the workers' memory, or to scratch."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from scaleclust.core.arrays import nbytes_of, spans
from scaleclust.runtime.blocks import Blocks, Lease
from scaleclust.runtime.refs import Call, Ref
from scaleclust.storage import scratch
from scaleclust.storage.location import Location


class Gather(NamedTuple):
    """Bring this output to the driver, as a list with one value per block."""


class Keep(NamedTuple):
    """Leave this output with the workers, as `Blocks`."""

    nbytes: float
    """About how large all its blocks are together."""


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
        """In a task: pack what it holds into the `n_parcels` that stay on the worker."""
        return []

    def receipts(self, stored: list[Any]) -> list[Any]:
        """In a task on a worker: return what the driver gets."""
        return stored

    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Any:
        """On the driver: assemble each batch's references to parcels, followed by its receipts."""
        return list(chain.from_iterable(batches))


class KeepHere(Sink):
    def collect(self, batches: list[list[Any]], cuts: list[int], leases: set[Lease]) -> Blocks:
        return Blocks(chain.from_iterable(batches), None, leases)


class KeepOnWorkers(Sink):
    n_parcels = 1

    def parcels(self, stored: list[Any]) -> list[Parcel]:
        return [Parcel(stored)]

    def receipts(self, stored: list[Any]) -> list[Any]:
        return []

    def collect(self, batches: list[list[Ref]], cuts: list[int], leases: set[Lease]) -> Blocks:
        refs = [
            Call(_unpack, (parcel, index))
            for (parcel,), span in zip(batches, spans(cuts), strict=True)
            for index in range(span.stop - span.start)
        ]
        return Blocks(refs, cuts, leases)


@dataclass
class KeepInScratch(Sink):
    folder: Location

    def store(self, value: Any, block: int) -> int:
        return write_block(value, block, self.folder)

    def collect(self, batches: list[list[int]], cuts: list[int], leases: set[Lease]) -> Blocks:
        return Blocks(
            stored_blocks(self.folder, list(chain.from_iterable(batches))).refs, None, leases
        )


def same(block: Any) -> Any:
    return block


def write_block(value: Any, block: int, folder: Location) -> int:
    """Store one block, and return its size."""
    return int(scratch.write_values(folder / str(block), [(value,)])[-1])


def stored_blocks(folder: Location, sizes: list[int]) -> Blocks:
    return Blocks(Call(_read_block, (folder / str(i), size)) for i, size in enumerate(sizes))


def places_of(blocks: Blocks) -> list[tuple[Location, int]] | None:
    """Return where each block is stored and its size, if all are plain blocks in scratch."""
    is_stored = all(isinstance(ref, Call) and ref.function is _read_block for ref in blocks.refs)
    return [ref.arguments for ref in blocks.refs] if is_stored else None


def _unpack(parcel: Parcel, index: int) -> Any:
    return parcel.values[index]


def _read_block(location: Location, size: int) -> Any:
    return scratch.read_value(location, 0, size)[0]
